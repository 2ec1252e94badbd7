"""Draws what the applied scripts have learned, as a file or as the frames of a video."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from .errors import UsageError


class Drawn(gym.Wrapper):
    """Renders an environment whose method `sketch` gives a kind of picture, and what is in it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        is_backtest = isinstance(env.action_space, gym.spaces.Box)  # which has thousands of steps
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 50 if is_backtest else 3}
        self.unwrapped.render_mode, self.stage, self.picture = "rgb_array", -1.0, np.empty(0)

    def render(self) -> Any:
        """A curve of wealth is redrawn only 30 times, as a plot is slow to draw."""
        kind, parts = self.env.get_wrapper_attr("sketch")()
        stage = self.stage + 1 if kind == "graphs" else 30 * len(parts["growths"]["agent"]) // (len(parts["dates"]) - 1)
        if stage != self.stage:
            self.stage, self.picture = stage, pixels(FIGURES[kind](**parts))
        return self.picture


def drawn(env: gym.Env, render_mode: str) -> gym.Env:
    return gym.wrappers.HumanRendering(Drawn(env)) if render_mode == "human" else Drawn(env)


def played(agent: Any, env: gym.Env) -> gym.Env:
    """The environment after a greedy episode."""
    (obs, _), ends = env.reset(seed=0), [False]
    while not any(ends):
        obs, _, *ends, _ = env.step(agent.act(obs))
    return env


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UsageError("Pictures need: pip install matplotlib") from error
    return Figure(figsize=(width, height), dpi=80, layout="constrained")


def pixels(figure: Any) -> np.ndarray:
    """[height, width, 3], as `render` gives them."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save(env: gym.Env, folder: Path) -> None:
    """Writes the environment's sketch. A missing library is no error: the run is done without it."""
    kind, parts = env.get_wrapper_attr("sketch")()
    file = folder / f"{kind}.png"
    try:
        figure = FIGURES[kind](**parts)
    except UsageError as error:
        print(f"There is no {file.name}. {error}")
        return
    file.unlink(missing_ok=True)  # it may be a link
    figure.savefig(file, dpi=120)
    print(f"Wrote {file}")


def wealth_figure(title: str, dates: np.ndarray, growths: Mapping[str, Sequence[float]]) -> Any:
    """A curve for each strategy, from its daily log growths. Rows that have no calendar dates are counted."""
    figure = new_figure(6.4, 4)
    axes, days = figure.subplots(), dates if dates.dtype.kind == "M" else range(len(dates))
    for name, daily in growths.items():
        wealth = np.exp(np.cumsum([0, *daily]))
        axes.plot(days[:len(wealth)], wealth, label=name.replace("_", " "))
    axes.set(title=title.replace("$", r"\$"), ylabel="Wealth", yscale="log")
    decades = np.ptp(np.log10(axes.get_ylim()))
    axes.yaxis.set(major_formatter="{x:g}", minor_formatter="{x:g}" if decades < 1 else "")
    axes.legend(frameon=False, loc="upper left")
    return figure


def graphs_figure(graphs: Sequence[tuple[np.ndarray, np.ndarray]], class_names: Sequence[str],
                  type_names: Sequence[str], scores: Sequence[tuple[float, float]]) -> Any:
    """A panel for each class that has its graph so far, as one-hot node types and an adjacency matrix.

    A finished graph has two scores: its probability, and that of random graphs like it.
    """
    import networkx as nx
    columns = min(len(class_names), 4)
    rows = math.ceil(len(class_names) / columns)
    figure = new_figure(3.2 * columns, 3.2 * rows)
    for i, (name, (nodes, adjacency)) in enumerate(zip(class_names, graphs, strict=False)):
        axes, graph = figure.add_subplot(rows, columns, i + 1), nx.from_numpy_array(adjacency)
        types = nodes.argmax(axis=1)
        nx.draw(graph, nx.spring_layout(graph, iterations=300, seed=0), axes, node_color=types, cmap="Set2", vmin=0,
                vmax=max(7, nodes.shape[1]), labels=dict(enumerate(type_names[kind] for kind in types)))
        caption = "p = {:.2f}; random {:.2f}".format(*scores[i]) if i < len(scores) else ""
        axes.set_title(f"class {name}\n{caption}")
    return figure


FIGURES: dict[str, Callable] = {"wealth": wealth_figure, "graphs": graphs_figure}
