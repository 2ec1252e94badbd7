"""The picture of a search: each trial's return by its number, and by each flag."""

import math
from pathlib import Path

from matplotlib.figure import Figure
from optuna.trial import FrozenTrial, TrialState

from ..report.plots import COLORS, literal
from .space import Space


def plot_search(trials: list[FrozenTrial], space: Space, file: Path) -> None:
    """A pruned trial is drawn at its last evaluation, and a failed one along the bottom."""
    scores = {trial.number: -math.inf if trial.value is None else trial.value for trial in trials}
    floor, names = min(filter(math.isfinite, scores.values()), default=0), ["Trial", *space]
    columns = min(len(names), 3)
    rows = math.ceil(len(names) / columns)
    figure = Figure(figsize=(4 * columns, 3.2 * rows), layout="constrained")
    kinds = ["failed" if scores[trial.number] == -math.inf else "pruned" if trial.state == TrialState.PRUNED
             else "finished" for trial in trials]
    for place, name in enumerate(names, start=1):
        axes, choices = figure.add_subplot(rows, columns, place), getattr(space.get(name), "choices", ())
        for kind, marker, color in zip(("finished", "pruned", "failed"), "o.x", COLORS[::2], strict=False):
            values = [(trial.params.get(name, trial.number), max(scores[trial.number], floor))
                      for trial, its in zip(trials, kinds, strict=True) if its == kind]
            axes.plot([choices.index(x) if choices else x for x, _ in values], [y for _, y in values], marker,
                      color=color, label=kind)
        axes.set(xlabel=literal(name), ylabel="Return")
        axes.spines[["top", "right"]].set_visible(False)
        if choices:
            axes.set_xticks(range(len(choices)), map(literal, choices))
        elif getattr(space.get(name), "log", False):
            axes.set_xscale("log")
    figure.axes[0].legend(frameon=False, fontsize=8)
    figure.savefig(file, dpi=150)
