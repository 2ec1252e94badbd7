"""Known-answer PettingZoo environments. The values are for γ = 0.9."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from . import probe_envs
from .probe_envs import ActionOutsideSpace


class Solo(ParallelEnv):
    """A single-agent probe as a team of one."""

    possible_agents = ["solo"]  # noqa: RUF012

    def __init__(self, probe: str, **options: Any) -> None:
        self.env = getattr(probe_envs, probe)(**options)

    def observation_space(self, agent: str) -> Any:
        return self.env.observation_space

    def action_space(self, agent: str) -> Any:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        self.agents = ["solo"]
        return [{"solo": part} for part in self.env.reset(seed=seed)]

    def step(self, actions: dict[str, Any]) -> Any:
        outcome = self.env.step(actions["solo"])
        self.agents = [] if outcome[2] or outcome[3] else ["solo"]
        return [{"solo": part} for part in outcome]

    def close(self) -> None:
        self.env.close()


class Pair(ParallelEnv):
    """Agents "a" and "b", with observations and actions of unequal sizes. Each sees a number, one-hot."""

    possible_agents = ["a", "b"]  # noqa: RUF012

    def __init__(self, actions: str = "discrete") -> None:
        sizes = {"a": 1, "b": 2}
        self.observation_spaces = {name: spaces.Discrete(2 + size) for name, size in sizes.items()}
        self.action_spaces = {name: spaces.Discrete(1 + size) if actions == "discrete" else spaces.Box(-1, 1, (size,))
                              for name, size in sizes.items()}

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def first_observations(self) -> dict[str, int]:
        return {"a": 0, "b": 0}

    def move(self, actions: dict[str, Any]) -> tuple[dict[str, float], set[str]]:
        """Rewards, and who terminates."""
        raise NotImplementedError

    def reset(self, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents, self.seen = ["a", "b"], self.first_observations()
        return dict(self.seen), {name: {} for name in self.agents}

    def step(self, actions: dict[str, Any]) -> Any:
        if set(actions) != set(self.agents) or any(actions[name] not in self.action_space(name) for name in actions):
            raise ActionOutsideSpace(f"the environment received {actions!r}, while {self.agents} were playing")
        rewards, ending = self.move(actions)
        self.agents = [name for name in self.agents if name not in ending]
        return ({name: self.seen[name] for name in actions}, rewards, {name: name in ending for name in actions},
                dict.fromkeys(actions, False), {name: {} for name in actions})


class Rivals(Pair):
    """One step. Each is paid for nearness to its own target, and twice as much for the other's distance from its own.

    A learner that follows its own reward reaches its target. One that follows the sum, or the other's, flees it.
    """

    POINTS = {"a": [0.5], "b": [-0.5, 0.25]}  # noqa: RUF012
    ARMS = {"a": 1, "b": 2}  # noqa: RUF012

    def move(self, actions: dict[str, Any]) -> tuple[dict[str, float], set[str]]:
        a, b = (float(action != self.ARMS[name]) if np.ndim(action) == 0
                else float(np.square(action - self.POINTS[name]).mean()) for name, action in sorted(actions.items()))
        return {"a": 2 * b - a, "b": 2 * a - b}, {"a", "b"}


class Secret(Pair):
    """One step. b sees a coin, and a is paid its value: only a critic that sees b's observation can know it."""

    def first_observations(self) -> dict[str, int]:
        return {"a": 0, "b": int(self.random.integers(2))}

    def move(self, actions: dict[str, Any]) -> tuple[dict[str, float], set[str]]:
        return {"a": float(self.seen["b"]), "b": 0.0}, {"a", "b"}


class EarlyExit(Pair):
    """Each step pays 1. a terminates after one step and b after three, so at the start V = (1, 2.71)."""

    def move(self, actions: dict[str, Any]) -> tuple[dict[str, float], set[str]]:
        self.seen["b"] += 1
        return dict.fromkeys(actions, 1.0), {"a", "b"} if self.seen["b"] == 3 else {"a"}
