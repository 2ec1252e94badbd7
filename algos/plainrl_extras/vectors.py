"""A vector environment as a list of ordinary ones."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from .errors import require


class Slots(list):
    """The slots of a vector environment with same-step autoreset. Give each its action, in order, and then read."""

    def __init__(self, vector: Any) -> None:
        mode = AutoresetMode(vector.metadata.get("autoreset_mode", "NextStep"))
        require(mode == AutoresetMode.SAME_STEP, f"The vector environment has {mode.name} autoreset, and needs "
                "same-step: autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP, in its metadata too.")
        if isinstance(vector.unwrapped, gym.vector.SyncVectorEnv):
            inner = vector.unwrapped.envs
            require(len({id(env.unwrapped) for env in inner}) == len(inner), "The vector holds the same object twice.")
            inner[:] = map(CopiedObservations, inner)
        self.vector, self.batch_space = vector, batch_space(vector.single_observation_space, vector.num_envs)
        self.actions, self.results, self.ended = list[Any](), list[list](), np.ones(vector.num_envs, bool)
        super().__init__(Slot(self, i) for i in range(vector.num_envs))

    def restart(self, seed: int) -> None:
        self.vector.single_observation_space.seed(seed)
        self.show(*self.vector.reset(seed=seed % 2**30))
        self.ended = np.ones(len(self), bool)

    def advance(self) -> None:
        """Steps all the slots at once, and fills in the results that they have handed out."""
        obs, *outcome, info = self.vector.step(np.array(self.actions, self.vector.single_action_space.dtype))
        reward, terminated, truncated = (np.reshape(column, len(self)) for column in outcome)
        self.show(obs, info)
        self.ended = np.logical_or(terminated, truncated)
        last_obs, last_infos = self.obs.copy(), self.infos.copy()
        for i in np.flatnonzero(self.ended).tolist():
            require(has(info, "final_obs", i), 'An episode of the vector environment ended without info["final_obs"].')
            last_obs[i], last_infos[i] = own(info["final_obs"], i), own(info.get("final_info", info), i)
        rows = zip(last_obs, reward.tolist(), terminated.tolist(), truncated.tolist(), last_infos, strict=True)
        for result, row in zip(self.results, rows, strict=True):
            result += row
        self.actions, self.results = [], []

    def show(self, obs: Any, info: dict[str, Any]) -> None:
        current = {key: column for key, column in info.items() if not key.endswith(("final_obs", "final_info"))}
        self.obs = list(iterate(self.batch_space, obs))
        self.infos = [own(current, i) for i in range(len(self))] if current else [{}] * len(self)


class Slot:
    def __init__(self, slots: Slots, index: int) -> None:
        self.slots, self.index = slots, index
        self.observation_space = slots.vector.single_observation_space
        self.action_space = slots.vector.single_action_space

    def reset(self, *, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        """The first slot's seed restarts them all. Otherwise the episode has begun already."""
        if seed is not None and self.index == 0:
            self.slots.restart(seed)
        require(self.slots.ended[self.index], "A part of a vector environment cannot restart in mid-episode.")
        return self.slots.obs[self.index], self.slots.infos[self.index]

    def step(self, action: Any) -> list[Any]:
        """The result stays empty until the last slot has its action."""
        slots, result = self.slots, list[Any]()
        slots.actions.append(action)
        slots.results.append(result)
        if len(slots.actions) == len(slots):
            slots.advance()
        return result

    def __str__(self) -> str:
        vector = self.slots.vector.unwrapped
        return f"<Slot{vector.envs[self.index] if isinstance(vector, gym.vector.SyncVectorEnv) else vector}>"


def has(info: dict[str, Any], key: str, i: int) -> bool:
    """In a vector's info, a mask "_x" may say which slots have an "x"."""
    return key in info and (f"_{key}" not in info or bool(info[f"_{key}"][i]))


def own(column: Any, i: int) -> Any:
    """A copy of one slot's part of a vector's info. What has no row for each slot belongs to all."""
    if isinstance(column, dict):
        return {key: own(part, i) for key, part in column.items()
                if has(column, key, i) and not (str(key).startswith("_") and key[1:] in column)}
    has_rows = isinstance(column, list | tuple) or getattr(column, "ndim", 0) > 0
    return copy.copy(column[i]) if has_rows and i < len(column) else column


class CopiedObservations(gym.Wrapper):
    """For the inside of a SyncVectorEnv, whose reset would overwrite a last observation in a reused array."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:  # an environment may sample its spaces
            gym.spaces.Tuple([self.unwrapped.observation_space, self.unwrapped.action_space]).seed(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs, info = copy.deepcopy((obs, info)) if terminated or truncated else (obs, info)
        return obs, reward, terminated, truncated, info
