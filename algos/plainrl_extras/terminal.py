"""A person plays a board game against an agent, in the terminal."""

from collections.abc import Callable
from typing import Any


def ask_move(position: Any) -> int | None:
    """None if the person quits."""
    legal = {str(move): move for move in position.legal_moves()}
    try:
        while (answer := input(f"Your move ({', '.join(legal)}, or q to quit): ").strip()) not in (*legal, "q"):
            print(f"{answer!r} is not a legal move.")
    except EOFError:
        return None
    return legal.get(answer)


def play_game(position: Any, choose: Callable[[Any], int], humans_turn: bool) -> None:
    while (outcome := position.outcome()) is None:
        if humans_turn:
            print(f"\n{position}")
            if (move := ask_move(position)) is None:
                return
        else:
            print(f"The agent plays {(move := choose(position))}.")
        position, humans_turn = position.after(move), not humans_turn
    print(f"\n{position}")
    print("A draw." if not outcome else "You win." if (outcome > 0) == humans_turn else "You lose.")
