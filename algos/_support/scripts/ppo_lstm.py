"""This script's own"""

from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv

from ..errors import require
from ..flags import Args, require_one_rollout
from ..spaces import require_actions


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Discrete, spaces.Box)
    require_one_rollout(args)
    require(args.num_minibatches <= args.num_envs,
            "--num-minibatches cannot exceed --num-envs: a minibatch holds whole sequences.")


class CartPoleNoVelocity(CartPoleEnv):
    """The default task: CartPole-v1, showing only the cart's position and the pole's angle."""

    max_episode_steps = 500

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(render_mode=render_mode)
        full = cast(spaces.Box, self.observation_space)
        self.observation_space = spaces.Box(full.low[::2], full.high[::2])

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        obs, info = super().reset(seed=seed, options=options)
        return obs[::2], info

    def step(self, action: Any) -> tuple[Any, ...]:
        obs, *outcome = super().step(action)
        return obs[::2], *outcome
