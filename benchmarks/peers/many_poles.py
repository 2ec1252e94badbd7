"""A vectorised simulator for both sides of the comparison."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv


class ManyPoles(CartPoleVectorEnv):
    """Gymnasium's CartPole in NumPy arrays, with same-step autoreset in the place of its next-step one."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP, "render_modes": []}  # noqa: RUF012

    def step(self, action: Any) -> tuple[Any, ...]:
        last_obs, reward, terminated, truncated, _ = super().step(action)
        ended, state = terminated | truncated, self.state
        assert state is not None
        state[:, ended] = self.np_random.uniform(self.low, self.high, (4, ended.sum()))
        self.steps[ended], self.prev_done = 0, np.zeros_like(ended)
        return state.T.astype(np.float32), reward, terminated, truncated, {"final_obs": last_obs, "_final_obs": ended}
