"""What a portfolio script makes of its money, beside the baselines. A learning curve would show only the fallback."""

import statistics
from pathlib import Path

from ..report.plots import COLORS, new_figure
from ..tasks import Task

HOLDERS = {"policy_final_value": "The learned policy", "final_value": "With the fallback",
           "buy_and_hold_final_value": "Buy and hold", "uniform_final_value": "Equal weights"}


def plot_final_values(tasks: list[Task], file: Path) -> None:
    """A panel for each market, with a bar for the median seed and a dot for each."""
    figure, panels = new_figure(len(tasks), height=2.4)
    for axes, task in zip(panels, tasks, strict=True):
        for row, metric in enumerate(HOLDERS):
            values = [seed["metrics"][metric] for seed in task.recorded()["seeds"]]
            axes.barh(row, statistics.median(values), color=COLORS[row])
            axes.plot(values, [row] * len(values), "o", color="black", markersize=3)
        axes.axvline(1, color="0.4", linewidth=0.9, linestyle="--")
        axes.set_yticks(range(len(HOLDERS)), HOLDERS.values())
        axes.set(title=task.env_id, xlabel="Final value")
        axes.invert_yaxis()
        axes.label_outer()
    figure.savefig(file, dpi=150)
