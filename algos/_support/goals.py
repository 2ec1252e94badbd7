"""Goals"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from .environments import make_env as env_from_id
from .errors import UsageError, require
from .flags import Args
from .spaces import holds_pixels


class Goals:
    """Where a goal environment's goals lie in a flat observation, and what it says of them. Its `info` is not kept."""

    def __init__(self, env: gym.Env) -> None:
        space: Any = env.observation_space
        require(isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space)
                and env.has_wrapper_attr("compute_reward"), "Hindsight needs Dict observations with achieved_goal and "
                "desired_goal, and a method compute_reward. For other tasks, use td3.py.")
        self.env, self.space = env, space["desired_goal"]
        require(isinstance(self.space, spaces.Box | spaces.MultiBinary) and not holds_pixels(self.space)
                and self.space.shape == space["achieved_goal"].shape, "The two goals must be arrays of one shape.")
        ends = dict(zip(space, np.cumsum([spaces.flatdim(part) for part in space.values()]), strict=True))
        self.achieved, self.desired = (slice(ends[key] - spaces.flatdim(self.space), ends[key])
                                       for key in ("achieved_goal", "desired_goal"))

    def ask(self, method: str, achieved: Tensor, goal: Tensor) -> Tensor:
        """For a whole batch if the method takes one, and otherwise row by row."""
        answer, count = self.env.get_wrapper_attr(method), len(goal)
        goals = [x.cpu().numpy().reshape(count, *self.space.shape).astype(self.space.dtype) for x in (achieved, goal)]
        infos = np.full(count, {})
        try:
            answers = answer(*goals, infos)
        except (TypeError, ValueError, LookupError):
            answers = None
        try:
            answers = answers if np.shape(answers) == (count,) != self.space.shape else list(map(answer, *goals, infos))
        except KeyError as error:
            raise UsageError(f"{method} reads info[{error}], but in hindsight it gets an empty info.") from error
        return torch.from_numpy(np.array(answers, np.float32).reshape(count)).to(goal.device)

    def reward(self, achieved: Tensor, goal: Tensor) -> Tensor:
        return self.ask("compute_reward", achieved, goal)

    def terminated(self, achieved: Tensor, desired: Tensor, goal: Tensor, terminated: Tensor) -> Tensor:
        """With `goal` in the place of `desired`. An end that the goal did not cause stays."""
        if not self.env.has_wrapper_attr("compute_terminated"):
            return terminated
        before, after = (self.ask("compute_terminated", achieved, x) for x in (desired, goal))
        return (terminated * (1 - before)).maximum(after)


class SuccessRate(gym.Wrapper):
    """Makes a metric of the last step's info["is_success"] or info["success"]."""

    def step(self, action: Any) -> tuple[Any, ...]:
        *outcome, info = self.env.step(action)
        if (success := info.get("is_success", info.get("success"))) is not None:
            info = info | {"episode_metrics": {"success_rate": float(success)} | info.get("episode_metrics", {})}
        return *outcome, info


def make_env(args: Args, **options: Any) -> gym.Env:
    return SuccessRate(env_from_id(args, **options))


class SparseReach(gym.Env):
    """The default task. A point moves in a cube, and each step costs 1 unless it ends within 0.1 of the goal."""

    max_episode_steps = 50
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space = spaces.Dict({key: spaces.Box(-1, 1, (3,))
                                              for key in ("observation", "achieved_goal", "desired_goal")})
        self.action_space, self.render_mode = spaces.Box(-1, 1, (3,)), render_mode

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return -1.0 * (np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1)

    def observe(self) -> dict[str, np.ndarray]:
        return {"observation": self.point.copy(), "achieved_goal": self.point.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.point, self.goal = self.np_random.uniform(-0.9, 0.9, (2, 3)).astype(np.float32)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        self.point = np.clip(self.point + 0.1 * action, -1, 1, dtype=np.float32)
        reward = float(self.compute_reward(self.point, self.goal, {}))
        return self.observe(), reward, False, False, {"is_success": reward == 0}

    def render(self) -> Any:
        """From above, and from the side."""
        views, grid = np.full((2, 256, 256, 3), 245, np.uint8), np.mgrid[-1:1:256j, -1:1:256j].T
        for view, axes in zip(views, ([0, 1], [0, 2]), strict=True):
            for place, radius, color in ((self.goal, 0.1, (0, 158, 115)), (self.point, 0.04, (213, 94, 0))):
                view[np.linalg.norm(grid - place[axes], axis=-1) < radius] = color
        return np.hstack(list(views))
