"""Comparing algorithms over several tasks, as in Agarwal et al. 2021, https://arxiv.org/abs/2108.13264"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from ..run.files import cleared
from .plots import plot_profiles
from .stats import improvement, pooled_iqm, profile, stratified_interval
from .tables import figure, markdown_table, markdown_text, write_csv

Ranges = dict[str, tuple[float, float]]  # for a task, the returns that score 0 and 1
Finals = dict[str, dict[str, list[float]]]  # by task, then by label

FILES = ("aggregate.md", "aggregate.csv", "profiles.png")
MOST_PAIRED = 8  # with more labels, only the best is set against the others


def normalized(finals: Finals, given: Ranges) -> tuple[dict[str, list[np.ndarray]], Ranges]:
    """Each label's scores on the tasks that all of them have. A label with a single task takes no part."""
    labels = [label for label in dict.fromkeys(label for task in finals.values() for label in task)
              if sum(bool(task.get(label)) for task in finals.values()) > 1]
    shared = {name: [np.array(task[label]) for label in labels] for name, task in finals.items()
              if labels and all(task.get(label) for label in labels)}
    if len(shared) < 2:
        return {}, {}
    left_out = {*finals, *(label for task in finals.values() for label in task)} - {*shared, *labels}
    if left_out:
        warnings.warn(f"The comparison over tasks leaves out: {', '.join(sorted(left_out))}.", stacklevel=1)
    ranges = {name: given.get(name, (min(map(min, runs)), max(map(max, runs)))) for name, runs in shared.items()}
    return {label: [(shared[name][i] - low) / (high - low) if high > low else np.ones_like(shared[name][i])
                    for name, (low, high) in ranges.items()] for i, label in enumerate(labels)}, ranges


def estimate(statistic: Callable[..., np.ndarray], strata: list[np.ndarray]) -> tuple[Any, ...]:
    return statistic(*strata), *stratified_interval(strata, statistic)


def cell(value: float, low: float, high: float) -> str:
    return f"{value:.2f}" + ("" if np.isnan(low) else f" [{low:.2f}, {high:.2f}]")


def aggregate(finals: Finals, given: Ranges, out: Path) -> tuple[str, ...]:
    """Returns the names of the files that it wrote: none, unless the algorithms share several tasks."""
    text_file, csv_file, plot_file = (cleared(out / name) for name in FILES)
    scores, ranges = normalized(finals, given)
    if not scores:
        return ()
    iqms = dict(sorted(((label, estimate(pooled_iqm, tasks)) for label, tasks in scores.items()),
                       key=lambda entry: -entry[1][0]))
    pairs = list(combinations(iqms, 2))[:None if len(iqms) <= MOST_PAIRED else len(iqms) - 1]
    chances = {(x, y): estimate(improvement, scores[x] + scores[y]) for x, y in pairs}
    tables: list[list[dict[str, object]]] = [
        [{"Script": markdown_text(label), "Runs": sum(map(len, scores[label])), "Normalised IQM [95%]": cell(*iqm)}
         for label, iqm in iqms.items()],
        [{"X": markdown_text(x), "Y": markdown_text(y), "P(X > Y) [95%]": cell(*chance)}
         for (x, y), chance in chances.items()],
        [{"Task": markdown_text(task), "Scores 0": figure(low), "Scores 1": figure(high),
          "From": "--score-range" if task in given else "its worst and best run"}
         for task, (low, high) in ranges.items()]]
    text_file.write_text(text := "\n\n".join(markdown_table(rows) for rows in tables if rows) + "\n", encoding="utf-8")
    print(f"\n{text}", end="")
    rows = [("iqm", label, "", *iqm) for label, iqm in iqms.items()] + [
        ("improvement", *pair, *chance) for pair, chance in chances.items()]
    write_csv(csv_file, [dict(zip(("statistic", "script", "over", "value", "low", "high"), row, strict=True))
                         for row in rows])
    every = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(min(0, every.min()) - 0.01, max(1, every.max()), 102)
    plot_profiles(thresholds, {label: estimate(partial(profile, thresholds), tasks) for label, tasks in scores.items()},
                  plot_file)
    return FILES
