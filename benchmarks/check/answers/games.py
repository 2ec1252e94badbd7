"""The search and the losses of self-play."""

from math import log
from typing import Any

import numpy as np

from ..calls import Function, StandIn
from ..nim import Nim
from .registry import answer


@answer("totals, visits, priors, c")
def puct_scores(f: Function) -> None:
    f((1.5, -4.0, 0.0), (3, 5, 0), (0.2, 0.5, 0.3), 2.0).gives([0.5 + 0.3, -0.8 + 0.5, 1.8])


@answer("priors, concentration, fraction")
def with_dirichlet_noise(f: Function) -> None:
    def moments(_: Any) -> list[float]:
        first = [f.run((0.9, 0.1), 0.5, 0.25)[0] for _ in range(4000)]
        return [float(np.mean(first)), float(np.std(first))]

    # A part of Dirichlet(1/2, 1/2) has the variance 1/8.
    f((0.9, 0.1), 0.5, 0.25).has("sum", sum, 1).has(
        "first part's mean and deviation", moments, [0.8, 0.25 / 8**0.5], 0.01)


@answer("last, length")
def alternating_outcomes(f: Function) -> None:
    f(-1.0, 3).gives([1, -1, 1])
    f(0.5, 4).gives([0.5, -0.5, 0.5, -0.5])


@answer("logits, value, visit_share, outcome")
def search_losses(f: Function) -> None:
    f([[log(3), 0], [5, 5]], [0.5, 0], [[0.25, 0.75], [1, 0]], [-1.0, 1]).gives(
        [-(0.25 * log(3 / 4) + 0.75 * log(1 / 4) + log(1 / 2)) / 2, (2.25 + 1) / 2])


@answer("positions, judge, simulations, c, noise")
def tree_search(f: Function) -> None:
    def blank(nodes: list[Any]) -> list[float]:
        for node in nodes:
            node.priors = [1 / len(node.moves)] * len(node.moves)
        return [0.0] * len(nodes)

    # The winning move leaves a multiple of 3.
    piles = tuple(StandIn(f"Nim with {n} stones", **{name: getattr(Nim(n), name) for name in (
        "legal_moves", "after", "outcome")}) for n in (2, 4, 5))
    f(piles, StandIn("even priors, and values of 0", blank), 100, 1.0).has(
        "most visited moves", lambda roots: [np.argmax(root.visits) for root in roots], [1, 0, 1]).has(
        "sums of the visits", lambda roots: [sum(root.visits) for root in roots], [100] * 3)
