"""Drawing learning curves and performance profiles."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from .runs import Curve
from .stats import mean_band
from .tables import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
MARKERS = ("", "o", "s", "^", "D")


@dataclass
class Panel:
    title: str
    y_label: str
    curves: dict[str, list[Curve]]  # for each label, one curve for each seed
    levels: dict[str, float] = field(default_factory=dict)  # horizontal lines


def new_figure(columns: int = 1, height: float = 2.8) -> tuple[Figure, Any]:
    figure = Figure(figsize=(7, height), layout="constrained")
    panels = figure.subplots(1, columns)
    for axes in np.ravel(panels):
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def literal(text: str) -> str:
    """Matplotlib reads $...$ as mathematics, and keeps a label that starts with _ out of the legend."""
    return " " * text.startswith("_") + printable(text).replace("$", r"\$")


def draw_panel(axes: Axes, panel: Panel, x_label: str, styles: dict[str, int]) -> None:
    for label, curves in panel.curves.items():
        band, style = mean_band(curves), styles[label]
        color, marker = COLORS[style % len(COLORS)], MARKERS[style // len(COLORS) % len(MARKERS)]
        whole = band["count"] == len(curves)
        axes.plot(band["x"][whole], band["mean"][whole], color=color, linewidth=1.8, markersize=4,
                  marker="o" if whole.sum() == 1 else marker, markevery=1 + int(whole.sum()) // 10,
                  label=f"{literal(label)} (n = {len(curves)})")
        axes.plot(band["x"], band["mean"], color=color, linewidth=1.0, linestyle=":")  # shows where runs have ended
        axes.fill_between(band["x"], band["low"], band["high"], color=color, linewidth=0,
                          alpha=0.18 if len(panel.curves) <= 4 else 0.06)
    for i, (label, level) in enumerate(panel.levels.items()):
        axes.axhline(level, color="0.4", linewidth=0.9, linestyle=("--", "-.")[i % 2], label=literal(label))
    axes.set(title=literal(panel.title), xlabel=x_label, ylabel=literal(panel.y_label))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]))
    if axes.get_xlim()[1] > 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    low, high = axes.get_ylim()
    if (missing := 0.1 * max(abs(low), abs(high)) - (high - low)) > 0:  # or noise would look like learning
        axes.set_ylim(low - missing / 2, high + missing / 2)
    axes.legend(frameon=False, fontsize=9, loc="upper center", bbox_to_anchor=(0.5, -0.18))


def plot_profiles(thresholds: np.ndarray, bands: dict[str, tuple[np.ndarray, ...]], file: Path) -> None:
    """For each label, a performance profile with its lower and upper end."""
    figure = Figure(figsize=(4.8, 3.4), layout="constrained")
    axes = figure.subplots()
    for style, (label, (share, low, high)) in enumerate(bands.items()):
        color = COLORS[style % len(COLORS)]
        axes.step(thresholds, share, where="post", color=color, label=literal(label),
                  marker=MARKERS[style // len(COLORS) % len(MARKERS)], markevery=10, markersize=4)
        axes.fill_between(thresholds, low, high, step="post", color=color, alpha=0.18, linewidth=0)
    axes.set(xlabel="Normalised score τ", ylabel="Share of runs above τ")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(file, dpi=200)


def plot_panels(panels: list[Panel], x_label: str, file: Path, dpi: int = 200) -> None:
    """A label keeps its colour from panel to panel."""
    columns = min(len(panels), 2)  # more would be too small on a page
    rows = math.ceil(len(panels) / columns)
    legend = 0.2 * max(len(panel.curves) + len(panel.levels) for panel in panels)
    figure = Figure(figsize=(4.8 * columns, (3.3 + legend) * rows), layout="constrained")
    styles = {label: i for i, label in enumerate(dict.fromkeys(label for panel in panels for label in panel.curves))}
    grid = np.ravel(figure.subplots(rows, columns, squeeze=False))
    for axes, panel in zip(grid, panels, strict=False):
        draw_panel(axes, panel, x_label, styles)
    for axes in grid[len(panels):]:
        axes.remove()
    figure.savefig(file, dpi=dpi)
