"""The maze"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class SparseMaze(gym.Env):
    """The default task. The observation is the agent's cell, and only reaching G pays: 1, which ends the episode."""

    PLAN = ("#############",
            "#S..#...#...#",
            "#...#.......#",
            "#.......#...#",
            "###########.#",
            "#...#.......#",
            "#.......#...#",
            "#G..#...#...#",
            "#############")
    CELLS, WIDTH = "".join(PLAN), len(PLAN[0])
    max_episode_steps = 100
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None) -> None:
        self.observation_space, self.action_space = spaces.Discrete(len(self.CELLS)), spaces.Discrete(4)
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell = self.CELLS.index("S")
        return self.cell, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        ahead = self.cell + (-self.WIDTH, 1, self.WIDTH, -1)[action]  # up, right, down, left
        self.cell = self.cell if self.CELLS[ahead] == "#" else ahead
        arrived = self.CELLS[self.cell] == "G"
        return self.cell, float(arrived), arrived, False, {}

    def render(self) -> Any:
        colors = np.array([{"#": (60, 60, 70), "G": (0, 158, 115)}.get(cell, (245, 245, 245)) for cell in self.CELLS])
        colors[self.cell] = (213, 94, 0)
        return colors.astype(np.uint8).reshape(-1, self.WIDTH, 3).repeat(32, axis=0).repeat(32, axis=1)
