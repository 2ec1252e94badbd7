"""The training environments"""

import random
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .above import Transitions
from .environments import checked_step, open_envs, reset_with_seed
from .errors import require_finite
from .run import Run
from .spaces import flatten_observations


class Envs:
    """They are stepped together, and reset as they end. `obs` and `infos` are the current ones."""

    def __init__(self, run: Any, envs: list[Any]) -> None:
        self.run, self.envs = run, envs
        self.returns, self.lengths = np.zeros(len(envs)), np.zeros(len(envs), int)
        obs, infos = zip(*[reset_with_seed(env, random.getrandbits(32)) for env in envs], strict=True)
        self.obs, self.infos = self.observe(obs), list(infos)

    def observe(self, batch: Sequence[Any]) -> Tensor:
        obs = flatten_observations(self.run.observation_space, batch)
        require_finite("observation", obs, self.run.steps)
        return torch.from_numpy(obs).to(self.run.device)

    def results(self, actions: Any) -> Iterable[Any]:
        started = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]  # subprocesses overlap
        return zip(*[checked_step(*result) for result in started], strict=True)

    def step(self, action: Tensor) -> Transitions:
        run, obs = self.run, self.obs
        run.obey_signals(patience=2.0)
        if action.is_floating_point():
            require_finite("policy's action", action.cpu().numpy(), run.steps)
        observations, reward, terminated, truncated, infos = self.results(run.agent.env_actions(action))
        run.steps += len(self.envs)
        outcome = np.array([reward, terminated, truncated], np.float32)
        require_finite("reward", outcome, run.steps)
        self.obs = next_obs = self.observe(observations)
        self.infos, self.returns, self.lengths = list(infos), self.returns + reward, self.lengths + 1
        if ended := [i for i in range(len(self.envs)) if terminated[i] or truncated[i]]:
            run.log_episodes([(self.returns[i], self.lengths[i], infos[i].get("episode_metrics", {})) for i in ended])
            self.obs = next_obs.clone()  # next_obs keeps the last observations
        for i in ended:
            first_obs, self.infos[i] = self.envs[i].reset()
            self.obs[i], self.returns[i], self.lengths[i] = self.observe([first_obs])[0], 0, 0
        paid, *end_flags = torch.from_numpy(outcome).to(run.device).unbind()
        return Transitions(obs, action, paid, next_obs, *end_flags)


def start_envs(run: Run) -> Envs:
    return Envs(run, open_envs(run, run.args.num_envs))
