"""Training on a batched simulator, whose batch stays a batch."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from .errors import require


class Transitions(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor


def with_rows(x: Tensor, rows: np.ndarray, source: Tensor) -> Tensor:
    """A copy of x, with the rows of `source` where `rows` is true."""
    return torch.where(torch.from_numpy(rows).to(x.device).view(-1, *[1] * (x.ndim - 1)), source, x)


class VectorEnvs:
    """Does for the slots of a vector environment what a script's `Envs` does for a list of environments.

    With next-step autoreset, the call after an episode's end only resets the slot, and is no transition. Its row
    holds a real one instead: the first step of the episode that has ended, as an episode of its own that is
    truncated. So every batch keeps its size, and no algorithm needs a mask. Each episode gives one such row, however it
    went, so no value is biased; only the starts weigh a little more. An agent with a memory sees a true start there.
    """

    def __init__(self, slots: Any, agent: Any, on_step: Callable) -> None:
        slots.restart(random.getrandbits(32))
        self.envs, self.agent, self.on_step, self.first_obs = slots, agent, on_step, list(slots.obs)
        self.obs, self.is_starting = agent.encode(slots.obs), np.ones(len(slots), bool)
        self.first_steps: Transitions | None = None
        self.first_infos = dict[int, tuple[dict, dict]]()  # before each slot's first step, and after it

    @property
    def infos(self) -> Any:
        """Those that came with `obs`. There are none if the simulator gives none."""
        return self.envs.infos if self.envs.infos.batch or any(self.envs.infos.chosen.values()) else []

    def step(self, action: Tensor, cut: Any = False) -> Transitions:
        require(not np.any(cut), "A part of a vector environment cannot restart in mid-episode.")
        slots, obs, infos = self.envs, self.obs, self.envs.infos
        outcome = slots.step(self.agent.env_actions(action))
        next_obs, self.step_infos = self.agent.encode(outcome.next_obs), outcome.infos
        numbers = torch.from_numpy(np.array([outcome.reward, outcome.terminated, outcome.truncated], "f"))
        reward, *ends = numbers.to(obs.device).unbind()
        steps = Transitions(obs, action, reward, next_obs, *ends)
        ended = np.flatnonzero(outcome.terminated + outcome.truncated)
        self.on_step(outcome.reward, ended, outcome.infos, outcome.is_step)
        if slots.mode != AutoresetMode.NEXT_STEP:
            self.obs = self.agent.encode(slots.obs) if len(ended) else next_obs.clone()
            return steps

        first = self.first_steps or steps
        if self.is_starting.any():
            first = self.first_steps = Transitions(*map(with_rows, first, [self.is_starting] * len(steps), steps))
            has_infos = infos.batch or outcome.infos.batch
            self.first_infos |= {i: (infos[i], outcome.infos[i]) if has_infos else ({}, {})
                                 for i in np.flatnonzero(self.is_starting).tolist()}
        self.obs, self.is_starting = with_rows(next_obs, slots.is_waiting, first.obs), ~outcome.is_step
        slots.infos.chosen |= {i: self.first_infos[i][0] for i in ended.tolist()}
        if self.is_starting.any():
            outcome.infos.chosen |= {i: self.first_infos[i][1] for i in np.flatnonzero(self.is_starting).tolist()}
            repeated = first._replace(truncated=1 - first.terminated)
            steps = Transitions(*map(with_rows, steps, [self.is_starting] * len(steps), repeated))
        return steps
