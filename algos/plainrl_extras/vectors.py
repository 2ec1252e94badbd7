"""A batched simulator, with any of Gymnasium's autoreset modes, in arrays or in tensors, behind one interface."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from .errors import require
from .vector_steps import VectorEnvs


def mapped(function: Callable, value: Any) -> Any:
    """The function of each leaf of nested dicts and tuples."""
    if hasattr(value, "items"):
        return {key: mapped(function, part) for key, part in value.items()}
    return tuple(mapped(function, part) for part in value) if isinstance(value, tuple) else function(value)


def copied(value: Any) -> Any:
    """With arrays for tensors. A simulator may write every step into the same memory."""
    return mapped(lambda x: x.numpy(force=True).copy() if torch.is_tensor(x) else copy.copy(x), value)


def single_spaces(vector: Any) -> list[Any]:
    """EnvPool's own spaces are those of one slot."""
    return [getattr(vector, f"single_{name}" if hasattr(vector, f"single_{name}") else name)
            for name in ("observation_space", "action_space")]


def rows_of(space: Any, batch: Any) -> Any:
    """A batch as a sequence of observations. One that is a single array stays that."""
    if isinstance(space, spaces.Dict):
        columns = [rows_of(part, batch[key]) for key, part in space.items()]
        return [dict(zip(space, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        return list(zip(*map(rows_of, space, batch), strict=True))
    return np.asarray(batch)


def batch_of(space: Any, rows: Sequence[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: batch_of(part, [row[key] for row in rows]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(batch_of(part, [row[i] for row in rows]) for i, part in enumerate(space))
    return np.array(rows, space.dtype)


def has(info: dict[str, Any], key: str, i: int) -> bool:
    """In a vector's info, a mask "_x" may say which slots have an "x"."""
    return key in info and (f"_{key}" not in info or bool(info[f"_{key}"][i]))


def own(column: Any, i: int) -> Any:
    """One slot's part of a vector's info. What has no row for each slot belongs to all."""
    if isinstance(column, dict):
        return {key: own(part, i) for key, part in column.items()
                if has(column, key, i) and not (str(key).startswith("_") and key[1:] in column)}
    if isinstance(column, tuple):
        return tuple(own(part, i) for part in column)
    has_rows = isinstance(column, list) or getattr(column, "ndim", 0) > 0
    return column[i] if has_rows and i < len(column) else column


class Infos(Sequence):
    """Each slot's info, which is taken out of the batch only when it is read. `chosen` replaces those of some slots."""

    def __init__(self, batch: dict[str, Any], count: int) -> None:
        self.batch = {key: x for key, x in batch.items() if not str(key).endswith(("final_obs", "final_info"))}
        self.count_of_slots, self.chosen = count, dict[int, dict[str, Any]]()

    def __len__(self) -> int:
        return self.count_of_slots

    def __getitem__(self, i: Any) -> Any:
        i = range(self.count_of_slots)[i]
        return self.chosen[i] if i in self.chosen else own(self.batch, i) if self.batch else {}


class Outcome(NamedTuple):
    next_obs: Any  # where an episode ends, its last observation
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    infos: Infos  # the step's own
    is_step: np.ndarray  # false where the call only reset the slot


def put_last_steps(outcome: Outcome, info: dict[str, Any], ended: np.ndarray) -> None:
    """With same-step autoreset, a slot that has ended shows the next episode. Its own step is in the info."""
    last_obs = info.get("final_obs")
    require(all(has(info, "final_obs", i) for i in ended),
            'An episode of the vector environment has no info["final_obs"].')
    if isinstance(last_obs, np.ndarray) and last_obs.dtype != object and isinstance(outcome.next_obs, np.ndarray):
        outcome.next_obs[ended] = last_obs[ended]
    else:
        for i in ended:
            outcome.next_obs[i] = copied(own(last_obs, i))
    if "final_info" in info:
        outcome.infos.chosen |= {i: own(info["final_info"], i) for i in ended.tolist()}


class Slots(list):
    """A vector environment. `obs` and `infos` are what its slots show now.

    With next-step autoreset, a slot whose episode has ended `is_waiting`: the next call ignores its action.
    """

    def __init__(self, vector: Any) -> None:
        self.vector, inner = vector, vector.unwrapped
        declared = vector.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(inner, "autoreset_mode", declared))  # instances share their class's metadata
        self.observation_space, self.action_space = single_spaces(vector)
        if isinstance(inner, SyncVectorEnv):
            require(len({id(env.unwrapped) for env in inner.envs}) == len(inner.envs),
                    "The vector holds the same object twice.")
            inner.envs[:] = map(CopiedObservations, inner.envs)
        elif isinstance(inner, AsyncVectorEnv) and self.mode == AutoresetMode.SAME_STEP:
            reopen_with_copies(inner)
        super().__init__(Slot(self) for _ in range(vector.num_envs))

    @staticmethod
    def stepper(slots: "Slots", agent: Any, on_step: Callable) -> VectorEnvs:
        """In the place of a script's `Envs`."""
        return VectorEnvs(slots, agent, on_step)

    def restart(self, seed: int) -> None:
        self.observation_space.seed(seed)
        obs, info = self.vector.reset(seed=seed % 2**30)
        devices = list[torch.device]()
        mapped(lambda x: devices.append(x.device) if torch.is_tensor(x) else None, obs)
        self.device = devices[0] if devices else None  # a simulator that gives tensors takes them too
        self.obs, self.infos = rows_of(self.observation_space, copied(obs)), Infos(copied(info), len(self))
        self.is_waiting = np.zeros(len(self), bool)

    def given(self, batch: Any) -> Any:
        return mapped(lambda x: torch.as_tensor(x, device=self.device), batch) if self.device else batch

    def step(self, actions: Sequence[Any]) -> Outcome:
        obs, *numbers, info = copied(tuple(self.vector.step(self.given(batch_of(self.action_space, actions)))))
        require(all(np.size(x) == len(self) and np.asarray(x).dtype.kind in "biuf" for x in numbers),
                "The reward, terminated and truncated must each hold one number for each slot.")
        is_step, obs = ~self.is_waiting, rows_of(self.observation_space, obs)
        reward, terminated, truncated = np.where(is_step, np.array([np.ravel(x) for x in numbers], float), 0)
        if not np.isfinite(reward).all():
            raise FloatingPointError("The reward is not finite.")
        outcome = Outcome(obs, reward, terminated, truncated, Infos(info, len(self)), is_step)
        self.obs, self.infos, ended = copy.copy(obs), Infos(info, len(self)), terminated + truncated > 0
        if self.mode == AutoresetMode.NEXT_STEP:
            self.is_waiting = ended
        elif self.mode == AutoresetMode.SAME_STEP:
            put_last_steps(outcome, info, np.flatnonzero(ended))
        elif ended.any():
            first_obs, first_info = copied(tuple(self.vector.reset(options={"reset_mask": self.given(ended)})))
            first_obs = rows_of(self.observation_space, first_obs)
            for i in np.flatnonzero(ended).tolist():
                self.obs[i], self.infos.chosen[i] = first_obs[i], own(first_info, i)
        return outcome


class Slot:
    """What a script asks of a single environment. Only the slot of a vector of one can be played by itself."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self.observation_space, self.action_space = slots, slots.observation_space, slots.action_space
        self.unwrapped = self

    def reset(self, *, seed: int) -> tuple[Any, dict[str, Any]]:
        self.slots.restart(seed)
        return self.slots.obs[0], self.slots.infos[0]

    def step(self, action: Any) -> list[Any]:
        return [column[0] for column in self.slots.step([action])[:5]]

    def has_wrapper_attr(self, name: str) -> bool:
        inner = self.slots.vector.unwrapped
        return hasattr(inner, name) or (hasattr(inner, "call") and inner.call("has_wrapper_attr", name)[0])

    def get_wrapper_attr(self, name: str) -> Callable:
        """A method of the simulator, or of the first environment in it."""
        inner = self.slots.vector.unwrapped
        if isinstance(inner, SyncVectorEnv):
            return inner.envs[0].get_wrapper_attr(name)
        return getattr(inner, name, lambda *arguments: inner.call(name, *arguments)[0])

    def __str__(self) -> str:
        inner = self.slots.vector.unwrapped
        return f"<Slot{inner.envs[0] if isinstance(inner, SyncVectorEnv) else type(inner).__name__}>"


class CopiedObservations(gym.Wrapper):
    """For the inside of Gymnasium's vectors, whose reset would overwrite a last observation in a reused array."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        if seed is not None:  # an environment may sample its spaces
            spaces.Tuple([self.unwrapped.observation_space, self.unwrapped.action_space]).seed(seed)
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs, info = copy.deepcopy((obs, info)) if terminated or truncated else (obs, info)
        info = {key: float(x) if type(x) in (int, bool) else x for key, x in info.items()}  # or a 0 makes 0.7 whole
        return obs, reward, terminated, truncated, info


def reopen_with_copies(vector: Any) -> None:
    """An environment that is in a subprocess already cannot be wrapped."""
    makers = [partial(lambda make: CopiedObservations(make()), make) for make in vector.env_fns]
    options = ("shared_memory", "copy", "context", "daemon", "worker", "observation_mode", "autoreset_mode")
    vector.close()
    vector.closed = False
    AsyncVectorEnv.__init__(vector, makers, **{name: getattr(vector, name) for name in options})
