"""Tic-tac-toe and Connect Four"""

import functools
from collections.abc import Sequence
from typing import Self

import numpy as np


@functools.cache
def lines_through(rows: int, columns: int, length: int) -> list[list[int]]:
    """For each cell, the winning lines that hold it. A set of cells is a number, with a bit for each."""
    lines = [sum(1 << (row + i * down) * columns + column + i * right for i in range(length))
             for row in range(rows) for column in range(columns) for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
             if row + (length - 1) * down < rows and 0 <= column + (length - 1) * right < columns]
    return [[line for line in lines if line >> cell & 1] for cell in range(rows * columns)]


class TicTacToe:
    """A move is a cell, counted row by row."""

    rows, columns, length, num_moves, opponent_depth = 3, 3, 3, 9, 9
    mine, theirs, lost = 0, 0, False  # the cells of the player to move, the other's, and whether those make a line

    def cell(self, move: int) -> int:
        return move

    def legal_moves(self) -> Sequence[int]:
        taken = self.mine | self.theirs
        return [move for move in range(self.num_moves) if not taken >> move & 1]

    def after(self, move: int) -> Self:
        position, cell = type(self)(), self.cell(move)
        position.mine, position.theirs = self.theirs, (stones := self.mine | 1 << cell)
        position.lost = any(line & stones == line for line in lines_through(self.rows, self.columns, self.length)[cell])
        return position

    def outcome(self) -> float | None:
        return -1.0 if self.lost else 0.0 if (self.mine | self.theirs).bit_count() == self.rows * self.columns else None

    def observation(self) -> np.ndarray:
        cells = self.rows * self.columns
        bits = np.frombuffer((self.theirs << cells | self.mine).to_bytes(cells // 4 + 1, "little"), np.uint8)
        return np.unpackbits(bits, count=2 * cells, bitorder="little").reshape(2, self.rows, self.columns)

    def __str__(self) -> str:
        """X moves first. Where a move can be made, its number stands."""
        mine, theirs = self.observation().reshape(2, -1).astype(bool)
        marks = np.select([mine, theirs], list("XO" if mine.sum() == theirs.sum() else "OX"), ".")
        for move in self.legal_moves() if self.outcome() is None else ():
            marks[self.cell(move)] = str(move)
        return "\n".join(map(" ".join, marks.reshape(self.rows, self.columns)))


class ConnectFour(TicTacToe):
    """A move is a column, in which the stone falls to the lowest free cell."""

    rows, columns, length, num_moves, opponent_depth = 6, 7, 4, 7, 4

    def cell(self, move: int) -> int:
        taken, cell = self.mine | self.theirs, (self.rows - 1) * self.columns + move
        while taken >> cell & 1:
            cell -= self.columns
        return cell
