"""Environments that the benchmark tasks need and no library registers."""

import importlib
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv


class PendulumNoVelocity(PendulumEnv):
    """Pendulum-v1, showing only the angle's cosine and sine."""

    max_episode_steps = 200

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.observation_space = spaces.Box(-1, 1, (2,))

    def _get_obs(self) -> np.ndarray:
        return super()._get_obs()[:2]


def minatar_breakout(**options: Any) -> Any:
    """Breakout on a 10 × 10 grid, with all six actions and sticky ones. MinAtar is under the GPL, and optional."""
    return importlib.import_module("minatar.gym").BaseEnv("breakout", **options)


def cartpoles() -> gym.vector.VectorEnv:
    """Gymnasium's own batched CartPole, which has next-step autoreset."""
    return gym.make_vec("CartPole-v1", 64)
