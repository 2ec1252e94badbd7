"""Writing trained agents' episodes, as demonstrations or for offline learning."""

import contextlib
import inspect
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from ..errors import HarnessError
from ..scripts import find_script, load_script

ARRAYS = ("observations", "actions", "next_observations", "terminated", "truncated", "rewards")
EPISODE_CAP = 100_000  # for an environment with no time limit


def script_of(run: Path) -> Path:
    """The built-in script that a checkpoint names. A name from a file never chooses another path."""
    file = run / "checkpoint.pt" if run.is_dir() else run
    if not file.is_file():
        raise HarnessError(f"There is no {file}. Give the path of a run folder or of a .pt file.")
    try:
        name = torch.load(file, map_location="cpu", weights_only=True)["script"]
    except Exception as error:
        raise HarnessError(f"{file} is damaged, or is not a PlainRL checkpoint.") from error
    if not str(name).isidentifier():
        raise HarnessError(f"{file} names no built-in script. Give yours with --script.")
    return find_script(name)


def play_episode(env: Any, policy: Callable[[Any, dict], Any], seed: int, cap: int) -> tuple[list[tuple], float]:
    """The steps, each with one entry for each of ARRAYS, and the return."""
    def stored(obs: Any) -> np.ndarray:  # a copy, as an environment may reuse its array
        return np.array(spaces.flatten(env.observation_space, obs) if env.observation_space.shape is None else obs)

    (obs, info), steps, total = env.reset(seed=seed), [], 0.0
    for length in range(1, cap + 1):
        before, action = stored(obs), policy(obs, info)
        obs, reward, terminated, truncated, info = env.step(action)
        total += (reward := np.asarray(reward, float).item())
        steps.append((before, action, stored(obs), bool(terminated), bool(truncated) or length == cap, reward))
        if terminated or truncated:
            break
    return steps, total


def as_arrays(episodes: Iterable[list[tuple]]) -> dict[str, Any]:
    steps = [step for episode in episodes for step in episode]
    return dict(zip(ARRAYS, map(np.array, zip(*steps, strict=True)), strict=True))


def open_env(module: Any, checkpoint: dict[str, Any], given: dict[str, Any]) -> Any:
    """The run's environment, under the --env-id and --env-kwargs that the user gave."""
    if absent := given.keys() - checkpoint["args"].keys():
        raise HarnessError(f"{checkpoint['script']} has no --{min(absent).replace('_', '-')}.")
    try:
        return module.env_maker(module.saved_args(checkpoint["args"], given))()
    except (gym.error.Error, ImportError) as error:
        raise HarnessError(str(error)) from error


def require_fit(env: Any, agent: Any) -> None:
    if isinstance(env, gym.vector.VectorEnv):
        raise HarnessError("The run's environment is a vector environment, and `record` plays one episode at a time. "
                           "Give a single one with --env-id.")
    theirs, ours = (f"{side.observation_space} and {side.action_space}" for side in (env, agent))
    if theirs != ours:  # as text, since == overlooks the order of a Dict's keys
        raise HarnessError(f"The environment has the spaces {theirs}, but the agent has {ours}.")


def greedy_policy(agent: Any) -> Callable[[Any, dict[str, Any]], Any]:
    """For one episode."""
    getattr(agent, "reset", lambda: None)()
    takes_mask = "action_mask" in inspect.signature(agent.act).parameters
    return lambda obs, info: agent.act(obs, True, *[info.get("action_mask")] * takes_mask)


def with_noise(policy: Callable[[Any, dict], Any], space: Any, noise: float) -> Callable[[Any, dict], Any]:
    """For a Box, Gaussian noise of that deviation where the bounds are -1 and 1. Otherwise the chance of any action."""
    def noisy(obs: Any, info: dict[str, Any]) -> Any:
        action = policy(obs, info)
        if isinstance(space, spaces.Box):
            moved = np.random.normal(action, noise * (space.high.astype(float) - space.low) / 2)
            rounded = moved if space.dtype.kind == "f" else np.round(moved)
            return np.clip(rounded, space.low, space.high).astype(space.dtype)
        if np.random.random() >= noise:
            return action
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        legal = np.split(np.hstack([*info.get("action_mask", [np.ones(counts.sum())])]), counts.cumsum()[:-1])
        choices = np.reshape([np.random.choice(np.flatnonzero(part)) for part in legal], space.shape)
        return (space.start + choices).astype(space.dtype)

    if noise > 1 and not isinstance(space, spaces.Box):
        raise HarnessError(f"For discrete actions --noise is a chance, so it cannot be {noise:g}.")
    return noisy if noise else policy


def play_run(run: Path, script: Path | None, noises: Sequence[float], seeds: range,
             given: dict[str, Any]) -> tuple[list[tuple[list[tuple], float]], str]:
    """An episode for each seed, taking the noises in turn; and the agent's spaces."""
    module = load_script(script or script_of(run))
    try:
        checkpoint, agent = module.read_checkpoint(run), module.load_agent(run)
        if "env_kwargs" not in checkpoint["args"] or "simulations" in checkpoint["args"]:
            raise HarnessError(f"{run} is of a script with a problem of its own, which no other script can learn from.")
        if agent.action_space.shape is None:
            raise HarnessError(f"{run} has several agents, or actions of several parts. No script learns from those.")
        with module.seeded(seeds[0]), contextlib.closing(open_env(module, checkpoint, given)) as env:
            require_fit(env, agent)
            cap = 2**62 if "TimeLimit" in str(env) else EPISODE_CAP
            policies = (with_noise(greedy_policy(agent), env.action_space, noise)
                        for noise in itertools.cycle(noises))
            played = []
            for seed, policy in zip(seeds, policies, strict=False):
                played.append(play_episode(env, policy, seed, cap))
                if len(played[-1][0]) == cap:
                    raise HarnessError(f"An episode ran {cap:,} steps. Put max_episode_steps in --env-kwargs.")
    except gym.error.Error as error:
        raise HarnessError(str(error)) from error
    return played, f"{agent.observation_space} and {agent.action_space}"


def record(run: Path, episodes: int, out: Path, script: Path | None = None, seed: int = 0, others: Sequence[Path] = (),
           noises: Sequence[float] = (0.0,), **given: Any) -> None:
    """`episodes` of the run, and as many of each of the `others`. `given` may hold `env_id` and `env_kwargs`."""
    if out.suffix != ".npz":
        raise HarnessError(f"--out must name an .npz file, not {out}.")
    if out.exists():
        raise HarnessError(f"{out} exists already. Move it, or name another file.")
    if not all(0 <= noise < math.inf for noise in noises) or len(noises) > episodes:
        raise HarnessError("--noise takes numbers from 0 up, and no more of them than --episodes.")
    played, kinds = list[tuple[list[tuple], float]](), set[str]()
    for each in (run, *others):
        first = seed + len(played)
        own, kind = play_run(each, script, noises, range(first, first + episodes), given)
        if len(kinds := kinds | {kind}) > 1:
            raise HarnessError(f"{each} has other spaces than {run}: {kind}.")
        played += own
        if others:
            print(f"{each}: mean return {np.mean([total for _, total in own]):.2f}")
    arrays, returns = as_arrays(steps for steps, _ in played), [total for _, total in played]
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:  # so that a full disk leaves no half a file
        np.savez_compressed(Path(folder, out.name), **arrays, episode_returns=returns)
        os.replace(Path(folder, out.name), out)
    print(f"Wrote {len(arrays['actions']):,} steps of {len(played)} {'noisy' if any(noises) else 'greedy'} episodes to "
          f"{out}. Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f}")
