"""Showing episodes in a window, and writing one to a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from .errors import UsageError, require

MOST_FRAMES = 2000


def shown(make: Callable, flags: dict[str, Any]) -> Callable:
    """A `make` whose environment opens a window (`render`), or films its first episode (`video`), or both."""
    file, render = flags.get("video"), flags.get("render")
    require(flags.get("eval_envs", 1) <= 1, "--render and --video show one environment. Leave out --eval-envs.")
    require(not file or Path(file).suffix.lower() in (".gif", ".mp4"), f"--video must name a .gif or .mp4 file: {file}")

    def make_shown() -> Any:
        try:
            env = make(render_mode="rgb_array" if file else "human")
        except TypeError as error:
            require("render_mode" not in str(error), f"The environment has no render mode: {error}")
            raise
        modes, is_vector = env.metadata.get("render_modes") or [], isinstance(env, gym.vector.VectorEnv)
        if not ("rgb_array" in modes if file else modes):
            env.close()
            raise UsageError(f"The environment has no {'rgb_array ' if file else ''}render mode.")
        if not file:
            return env
        env = (FilmedVector if is_vector else Filmed)(env, Film(Path(file), env.metadata.get("render_fps") or 30))
        return (gym.wrappers.vector if is_vector else gym.wrappers).HumanRendering(env) if render else env

    return make_shown


class Film:
    """Gathers the frames of one episode, and writes them when it ends."""

    def __init__(self, file: Path, fps: float) -> None:
        self.file, self.fps, self.frames, self.is_written = file, fps, list[np.ndarray](), False

    def add(self, render: Callable[[], Any], is_last: bool) -> None:
        if not self.is_written:
            self.frames.append(np.array(render()))
            if is_last or len(self.frames) == MOST_FRAMES:
                self.write()

    def write(self) -> None:
        is_gif = self.file.suffix.lower() == ".gif"
        timing: Any = {"duration": max(20, 1000 / self.fps), "loop": 0} if is_gif else {"fps": self.fps}
        try:
            import imageio.v3
            self.file.parent.mkdir(parents=True, exist_ok=True)
            imageio.v3.imwrite(self.file, self.frames, **timing)
        except (ImportError, OSError) as error:
            raise UsageError(f"Cannot write {self.file}: {str(error).splitlines()[0]}. "
                             'Videos need a writable path and: pip install "imageio[ffmpeg]"') from error
        print(f"Wrote {len(self.frames)} frames to {self.file}")
        self.frames, self.is_written = [], True


class Filmed(gym.Wrapper):
    def __init__(self, env: gym.Env, film: Film) -> None:
        super().__init__(env)
        self.film = film

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.film.add(self.env.render, is_last=bool(result[2] or result[3]))
        return result


class FilmedVector(gym.vector.VectorWrapper):
    """The picture is the first slot's."""

    def __init__(self, env: Any, film: Film) -> None:
        super().__init__(env)
        self.film, self.first_picture = film, lambda: env.render()[0]

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.film.add(self.first_picture, is_last=bool(result[2][0] or result[3][0]))
        return result
