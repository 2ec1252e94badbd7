"""Pictures"""

from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np

from .errors import UsageError
from .evaluation import evaluate
from .run import Run


def shown(env: gym.Env, render_mode: str | None) -> gym.Env:
    """An environment whose `render` gives pixels, put in a window if the mode is "human"."""
    env.render_mode = render_mode and "rgb_array"
    return gym.wrappers.HumanRendering(env) if render_mode == "human" else env


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UsageError("Pictures need: pip install matplotlib") from error
    return Figure(figsize=(width, height), dpi=80, layout="constrained")


def figure_pixels(figure: Any) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save_picture(run: "Run", name: str) -> None:
    """Plays one more evaluation episode, and writes its last picture into the run folder."""
    envs = deque[Any](maxlen=1)
    if not run.args.eval_episodes:
        return
    with run.paused():
        evaluate(run.agent, run.args, on_step=lambda env, _: envs.append(env))
    try:
        (run.folder / name).unlink(missing_ok=True)  # it may be a link
        envs[0].figure().savefig(run.folder / name, dpi=120)
        print(f"Wrote {run.folder / name}")
    except UsageError as error:
        print(f"There is no {name}. {error}")
