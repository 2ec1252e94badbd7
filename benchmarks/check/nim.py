"""A game whose values are known. It is also the least that a game for alphazero.py needs."""

import numpy as np


class Nim:
    """Move 0 takes one stone and move 1 two. Whoever takes the last wins, so a multiple of 3 is lost."""

    num_moves = 2

    def __init__(self, stones: int = 7) -> None:
        self.stones = stones

    def legal_moves(self) -> range:
        return range(min(2, self.stones))

    def after(self, move: int) -> "Nim":
        return Nim(self.stones - move - 1)

    def outcome(self) -> float | None:
        return None if self.stones else -1

    def observation(self) -> np.ndarray:
        return np.arange(8) == self.stones
