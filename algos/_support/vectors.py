"""Vector environments"""

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space, iterate

from .above import Agent
from .environments import checked_step, open_envs, reset_with_seed
from .environments import make_env as env_from_id
from .errors import require, require_finite
from .evaluation import batch_policy
from .evaluation import play_episodes as play_in_instances
from .flags import Args
from .run import Run
from .spaces import flatten_observations
from .stepping import Envs


class Simulator(gym.Env):
    """A VectorEnv with same-step autoreset. Each of its `slots` is used as an environment of its own."""

    def __init__(self, vector: Any) -> None:
        self.vector, self.metadata, self.render_mode = vector, vector.metadata, vector.render_mode
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space
        self.slots, self.actions = [Slot(self, i) for i in range(vector.num_envs)], list[Any]()
        self.batch_space = batch_space(self.observation_space, vector.num_envs)
        self.spec = vector.spec
        mode = gym.vector.AutoresetMode(vector.metadata.get("autoreset_mode", "NextStep"))
        require(mode == gym.vector.AutoresetMode.SAME_STEP, f"The vector environment has {mode.name} autoreset, and "
                "needs same-step: autoreset_mode=gymnasium.vector.AutoresetMode.SAME_STEP, in its metadata too.")
        if isinstance(vector.unwrapped, gym.vector.SyncVectorEnv):
            inner = vector.unwrapped.envs
            require(len({id(env.unwrapped) for env in inner}) == len(inner), "The vector holds the same object twice.")
            inner[:], self.spec = map(CopiedObservations, inner), inner[0].spec

    def restart(self, seed: int) -> None:
        self.observation_space.seed(seed)
        self.show(*reset_with_seed(self.vector, seed % 2**30))

    def advance(self) -> None:
        """Steps all the slots at once, when the first of them is asked for its result."""
        if self.actions:
            obs, *self.outcome, info = self.vector.step(np.array(self.actions, self.action_space.dtype))
            self.actions = []
            self.show(obs, info)

    def show(self, obs: Any, info: dict[str, Any]) -> None:
        self.obs, self.info = list(iterate(self.batch_space, obs)), info

    def render(self) -> Any:
        return self.vector.render()[0]

    def close(self) -> None:
        self.vector.close()

    @property
    def unwrapped(self) -> Any:
        return self.vector.unwrapped


class Slot:
    """One environment of a Simulator. Give every slot its action, in order, and then unpack their results."""

    def __init__(self, simulator: Simulator, index: int) -> None:
        self.simulator, self.index = simulator, index

    def reset(self, seed: int | None = None) -> tuple[Any, dict[str, Any]]:
        """The first slot's seed restarts them all. Otherwise the episode has begun already."""
        if seed is not None and self.index == 0:
            self.simulator.restart(seed)
        return self.simulator.obs[self.index], self.own(self.simulator.info, ["action_mask"])

    def step(self, action: Any) -> Iterator[Any]:
        self.simulator.actions.append(action)
        return self.result()

    def result(self) -> Iterator[Any]:
        self.simulator.advance()
        reward, terminated, truncated = (column[self.index] for column in self.simulator.outcome)
        obs, info = self.reset()
        if terminated or truncated:
            last = self.own(self.simulator.info, ["final_obs"])
            require(last, 'An episode of the vector environment ended without its info["final_obs"].')
            final_info = self.simulator.info.get("final_info", self.simulator.info)
            obs, info = last["final_obs"], self.own(final_info, ["episode_metrics"])
        yield from (obs, reward, terminated, truncated, info)

    def own(self, info: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
        """This slot's entries of a vector's info, where a mask "_x" may say which slots have an "x"."""
        present = [key for key in keys if key in info and (f"_{key}" not in info or info[f"_{key}"][self.index])]
        return {key: self.own(info[key], info[key]) if isinstance(info[key], dict) else info[key][self.index]
                for key in present if not (key.startswith("_") and key[1:] in info)}


class CopiedObservations(gym.Wrapper):
    """For the inside of a SyncVectorEnv, whose reset would overwrite a last observation in a reused array."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> Any:
        return self.env.reset(options=options) if seed is None else reset_with_seed(self.env, seed)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return copy.deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info


def make_env(args: Args, **options: Any) -> gym.Env:
    env = env_from_id(args, (gym.Env, gym.vector.VectorEnv), **options)
    if not isinstance(env, gym.vector.VectorEnv):
        return env
    args.num_envs = env.num_envs
    with contextlib.ExitStack() as refusal:
        refusal.callback(env.close)
        simulator = Simulator(env)
        refusal.pop_all()
    return simulator


class SimulatorEnvs(Envs):
    def results(self, actions: Any) -> Iterable[Any]:
        """Only a slot that has ended, or has a mask, is asked on its own: that would be slow for hundreds."""
        simulator = self.envs[0].simulator
        simulator.actions = list(actions)
        simulator.advance()
        reward, terminated, truncated = (np.reshape(column, len(actions)) for column in simulator.outcome)
        require(reward.dtype.kind in "biuf", f"The reward must be a number, not {reward[0]!r}.")
        obs, infos = simulator.obs.copy(), [dict[str, Any]()] * len(actions)
        for i in np.flatnonzero(np.logical_or(terminated, truncated) | ("action_mask" in simulator.info)):
            obs[i], *_, infos[i] = self.envs[i].result()
        return obs, reward, terminated.tolist(), truncated.tolist(), infos


def start_envs(run: "Run") -> Envs:
    if isinstance(run.envs[0], Simulator):
        return SimulatorEnvs(run, open_envs(run, 1)[0].slots)
    return Envs(run, open_envs(run, run.args.num_envs))


def play_episodes(agent: Agent, args: Args, env: Any, seeds: list[int], at_step: int,
                  on_step: Callable[..., Any]) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each slot owes a fixed share of the episodes: taking the first to end would favour short ones."""
    if not isinstance(env, Simulator):
        yield from play_in_instances(agent, args, env, seeds, at_step, on_step)
        return
    policy, count = batch_policy(agent, [env], args.eval_greedy), len(env.slots)
    seen, owed = [slot.reset(seeds[0]) for slot in env.slots], [len(seeds[i::count]) for i in range(count)]
    cap = args.env_kwargs.get("max_episode_steps") or (env.spec and env.spec.max_episode_steps) or 10_000
    totals, lengths = np.zeros(count), np.zeros(count)
    while any(owed):
        require_finite("evaluation's observation", flatten_observations(env.observation_space, env.obs), at_step)
        results = list(map(Slot.step, env.slots, policy(*zip(*seen, strict=True))))
        env.advance()
        on_step(env, len(seeds[::count]) - owed[0])  # the picture is the first slot's
        for i, result in enumerate(results):
            _, reward, terminated, truncated, info = checked_step(*result)
            totals[i], lengths[i] = totals[i] + reward, lengths[i] + 1
            if terminated or truncated or lengths[i] == cap:
                if not (terminated or truncated):
                    warnings.warn(f"Evaluation cut an episode at its cap of {cap} steps.", stacklevel=1)
                if owed[i]:
                    yield float(totals[i]), info
                owed[i], totals[i], lengths[i] = max(0, owed[i] - 1), 0, 0
        seen = [slot.reset() for slot in env.slots]
