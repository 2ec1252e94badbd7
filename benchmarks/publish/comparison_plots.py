"""Drawing the comparison with the peers: a row for each task, and a dot for each run."""

import statistics
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogFormatter

from ..peers.speed import BFLOAT16, COMPILED, speeds
from ..peers.time_to_solve import median_seconds
from ..peers.trials import OURS
from ..report.plots import COLORS, literal

SIDE_COLORS = {OURS: COLORS[0], COMPILED: COLORS[3], BFLOAT16: COLORS[5], "rl-tools": COLORS[4],
               "SB3": COLORS[1], "SBX": COLORS[2], "SB3, Zoo": COLORS[1], "SBX, Zoo": COLORS[2],
               "SB3, ours": COLORS[4], "SBX, ours": COLORS[3]}


def draw_side(axes: Axes, y: float, side: str, values: list[float], median: float, filled: list[bool]) -> None:
    color = SIDE_COLORS[side]
    axes.scatter(values, [y] * len(values), s=14, edgecolors=color, linewidths=0.9,
                 facecolors=[color if full else "white" for full in filled], alpha=0.8)
    axes.scatter([median], [y], s=90, marker="|", color=color, linewidths=2)


def rows_figure(entries: dict[str, Any], x_label: str) -> tuple[Figure, Axes, dict[str, float]]:
    """Also returns how far from the middle of its row each side is drawn."""
    names = list(entries)
    sides = [side for side in SIDE_COLORS if any(side in entry["sides"] for entry in entries.values())]
    figure = Figure(figsize=(8.5, 1 + len(names) * (0.15 + 0.1 * len(sides))), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, yticks=range(len(names)), yticklabels=list(map(literal, names)),
             ylim=(len(names) - 0.5, -0.5), xscale="log")
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(LogFormatter())
    for row in range(0, len(names), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.3, linewidth=0.6)
    figure.legend([Line2D([], [], marker="o", linestyle="", color=SIDE_COLORS[side]) for side in sides], sides,
                  loc="outside upper center", ncols=len(sides), frameon=False)
    return figure, axes, {side: 0.17 * (i - (len(sides) - 1) / 2) for i, side in enumerate(sides)}


def plot_times(races: dict[str, Any], file: Path) -> None:
    figure, axes, offsets = rows_figure(races, "Training seconds to solve (bar: median; hollow: unsolved)")
    for row, race in enumerate(races.values()):
        for side, ends in race["sides"].items():
            draw_side(axes, row + offsets[side], side,
                      [end["seconds"] for end in ends], median_seconds(race)[side], [end["solved"] for end in ends])
    figure.savefig(file, dpi=110)


def plot_speeds(matches: dict[str, Any], file: Path) -> None:
    figure, axes, offsets = rows_figure(matches, "Steps per second, over SB3's median (bar: median)")
    for row, match in enumerate(matches.values()):
        for side in match["sides"]:
            ratios = [speed / statistics.median(speeds(match, "SB3")) for speed in speeds(match, side)]
            draw_side(axes, row + offsets[side], side, ratios, statistics.median(ratios), [True] * len(ratios))
    figure.savefig(file, dpi=110)


def plot_comparison(record: dict[str, Any], folder: Path) -> None:
    plot_times(record["time"], folder / "time_to_solve.png")
    plot_speeds(record["work"], folder / "equal_work.png")
