"""A small game with the interface of gym-super-mario-bros 9, which needs Python 3.13."""

import gymnasium as gym
import numpy as np


class SuperMarioBrosEnv(gym.Env):
    """Each frame of "right" gains a pixel. The flag is at 10 × world + stage, and a pit must be jumped on the way."""

    metadata = {"render_modes": ["rgb_array", "human"]}  # noqa: RUF012

    def __init__(self, target, render_mode=None, pit=4):
        self.flag, self.render_mode, self.pit = 10 * target[0] + target[1], render_mode, pit
        self.observation_space = gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)
        self.screen = np.zeros((64, 64, 3), np.uint8)  # reused, as the emulator's is

    def render(self):
        self.screen[:] = 0
        self.screen[40:, :self.x + 1] = 255
        return self.screen

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return self.render(), {}

    def step(self, buttons):
        self.x += "right" in buttons
        fell, won = self.x == self.pit and "A" not in buttons, self.x == self.flag
        return self.render(), ("right" in buttons) - 15.0 * fell, fell or won, False, {"x_pos": self.x, "flag_get": won}
