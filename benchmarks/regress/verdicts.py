"""Judging new learning curves by the recorded ones, and by their task's mark."""

from typing import NamedTuple

import numpy as np

from ..report.runs import Curve
from ..report.tables import figure
from ..tasks import Task, finals_of

STAGES = ("first third", "middle third", "last third", "final return")
QUICK_ROUNDS = (1, 2, 3, 5, 7)  # how many seeds the quick tier has after each round
SEEDS_FOR_FLOORS = 3  # a median of fewer is too noisy to fail a task


class Verdict(NamedTuple):
    word: str  # ok, low or FAIL; or ? if it takes more seeds to tell
    reason: str = ""


def stage_means(curve: Curve, budget: int) -> np.ndarray:
    """The mean evaluation in each third of the budget, then the last one."""
    thirds = np.interp(np.linspace(0, budget, 91)[1:], *curve).reshape(3, -1).mean(axis=1)
    return np.append(thirds, curve[1][-1])


def floors(recorded: list[Curve], budget: int, mark: float) -> np.ndarray:
    """For each stage: the worst recorded seed, less the seeds' standard deviation or a tenth of the mark's size.

    While the curve climbs, a small delay costs much return, so the first two margins are also a tenth of its height.
    """
    stages = np.array([stage_means(curve, budget) for curve in recorded])
    height = np.median([np.ptp(returns) for _, returns in recorded])
    least_margin = 0.1 * np.maximum([height, height, 0, 0], abs(mark))
    return stages.min(axis=0) - np.maximum(stages.std(axis=0), least_margin)


def shortfalls(task: Task, curves: list[Curve]) -> list[str]:
    """The stages in which the median new seed is below the floor."""
    medians = np.median([stage_means(curve, task.steps) for curve in curves], axis=0)
    limits = floors(task.recorded_curves(), task.steps, task.mark)
    return [f"{stage} {figure(median)}, below {figure(limit)}"
            for stage, median, limit in zip(STAGES, medians, limits, strict=True) if median < limit]


def missed_mark(task: Task, finals: list[float]) -> str:
    return f"final returns {', '.join(map(figure, finals))} miss the task's mark of {task.mark:g}"


def full_verdict(task: Task, curves: list[Curve]) -> Verdict:
    finals = finals_of(curves)
    problems = shortfalls(task, curves) + ([] if task.meets_mark(finals) else [missed_mark(task, finals)])
    return Verdict("FAIL" if problems else "ok", "; ".join(problems))


def quick_verdict(task: Task, curves: list[Curve]) -> Verdict:
    """The seeds so far must clear the floors, and their median must reach the mark.

    Where some recorded seeds miss the mark, a sound script's median often would too. So it is enough that, of the
    most seeds, half as many reach it as the record leads one to expect: a majority, if every recorded seed did.
    """
    if problems := shortfalls(task, curves):
        return Verdict("FAIL" if len(curves) >= SEEDS_FOR_FLOORS else "?", "; ".join(problems))
    finals, recorded, most = finals_of(curves), task.recorded_finals(), QUICK_ROUNDS[-1]
    is_control = task.reaching and task.reaching[0] == 0  # it is meant to stay below its mark
    if not task.mark or is_control or np.median(finals) >= task.mark:
        return Verdict("ok")
    if not task.meets_mark(recorded):
        return Verdict("low", f"{missed_mark(task, finals)}, as the recorded ones do: it is held to those")
    reached, expected = (sum(final >= task.mark for final in seeds) for seeds in (finals, recorded))
    needed = round(most * expected / len(recorded) / 2)
    if reached >= needed:
        return Verdict("ok", f"{reached} of {len(finals)} seeds reach the mark; {expected} of {len(recorded)} did "
                             "when recorded")
    return Verdict("?" if reached + most - len(finals) >= needed else "FAIL", missed_mark(task, finals))
