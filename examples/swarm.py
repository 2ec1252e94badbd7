"""One simulator that holds 20 agents and opens only once, as a game engine's build might.

    python algos/ppo_continuous.py --env-id examples/swarm.py:Swarm --eval-episodes 0 --stop-return 80 \
        --run-dir runs/swarm
    python algos/ppo_continuous.py --play runs/swarm --env-id examples/swarm.py:Swarm
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

EPISODE_STEPS = 100


class Swarm(VectorEnv):
    """Each agent pushes a puck on a table, and earns 1 for every step that it spends within `radius` of its goal."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012
    has_opened = False

    def __init__(self, agents: int = 20, radius: float = 0.2) -> None:
        if Swarm.has_opened:
            raise RuntimeError("The simulator opens only once in a process.")
        Swarm.has_opened = True
        self.num_envs, self.radius = agents, radius
        self.single_observation_space = spaces.Box(-2, 2, (4,))  # the way to the goal, and the velocity
        self.single_action_space = spaces.Box(-1, 1, (2,))
        self.observation_space = batch_space(self.single_observation_space, agents)
        self.action_space = batch_space(self.single_action_space, agents)
        self.position, self.velocity, self.goal = np.zeros((3, agents, 2))
        self.age = np.zeros(agents, int)

    def observe(self) -> np.ndarray:
        return np.hstack([self.goal - self.position, self.velocity], dtype=np.float32)

    def restart(self, which: np.ndarray) -> None:
        self.position[which], self.goal[which] = self.np_random.uniform(-0.5, 0.5, (2, which.sum(), 2))
        self.velocity[which], self.age[which] = 0, 0

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.restart(np.ones(self.num_envs, bool))
        return self.observe(), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        self.velocity = 0.8 * self.velocity + 0.2 * actions
        self.position += 0.1 * self.velocity
        self.age += 1
        reward = (np.linalg.norm(self.goal - self.position, axis=1) < self.radius).astype(float)
        terminated = np.abs(self.position).max(axis=1) > 1  # it fell off the table
        truncated = self.age == EPISODE_STEPS

        # Same-step autoreset: an agent that ended gets its next episode's first observation, and its last goes in info.
        ended = terminated | truncated
        info = {"final_obs": self.observe(), "_final_obs": ended}
        self.restart(ended)
        return self.observe(), reward, terminated, truncated, info
