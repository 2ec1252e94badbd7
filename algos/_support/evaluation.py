"""Evaluation and playback"""

import contextlib
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from .above import Agent
from .checkpoints import load_agent, seed_everything
from .environments import checked_step, close_envs, make_env, reset_with_seed
from .errors import UsageError, require, require_finite
from .flags import Args, choose_device
from .spaces import describe_space, flatten_observations, require_same_spaces


def batch_policy(agent: Agent, envs: Sequence[gym.Env], greedy: bool = True) -> Callable[[Any, Any], Any]:
    """From each environment's observation and info, to each one's action."""
    return lambda observations, infos: agent.act_on_many(observations, greedy)


def play_side_by_side(agent: Agent, args: Args, envs: list[Any], seeds: Sequence[int], at_step: int,
                      on_step: Callable[..., Any], first: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Plays an episode for each seed to its end, so that short ones count no more than long ones."""
    env, totals, playing = envs[0], dict.fromkeys(range(len(seeds)), 0.0), list(range(len(seeds)))
    limit = (env.spec and env.spec.max_episode_steps) or args.env_kwargs.get("max_episode_steps")
    policy = batch_policy(agent, envs[:len(seeds)], args.eval_greedy)
    obs, infos = map(list, zip(*map(reset_with_seed, envs, seeds), strict=True))
    for _ in range(limit if isinstance(limit, int) and limit > 0 else 10_000):
        rows = [i if i in playing else playing[0] for i in totals]  # an agent's memory needs a batch of one size
        seen = [obs[i] for i in rows]
        require_finite("evaluation's observation", flatten_observations(env.observation_space, seen), at_step)
        actions = policy(seen, [infos[i] for i in rows])
        if not isinstance(env.action_space, spaces.Discrete):
            require_finite("evaluation's action", flatten_observations(env.action_space, actions), at_step)
        for i in playing.copy():
            obs[i], reward, terminated, truncated, infos[i] = checked_step(*envs[i].step(actions[i]))
            totals[i] += reward
            if terminated or truncated:
                playing.remove(i)
        on_step(env, first)
        if not playing:
            break
    else:
        warnings.warn("Evaluation cut an episode at its cap of 10000 steps. Set max_episode_steps.", stacklevel=1)
    return zip(totals.values(), infos, strict=True)


def play_episodes(agent: Agent, args: Args, env: Any, seeds: list[int], at_step: int,
                  on_step: Callable[..., Any]) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each one's return, and its last step's info."""
    envs, forget = [env], getattr(agent, "reset", lambda: None)
    width = min(len(seeds), args.eval_envs or (1 if vars(args).get("num_envs") == 1 else 20))
    with contextlib.suppress(Exception):  # a simulator may open only so many times
        while len(envs) < width and (other := make_env(args)).unwrapped is not env.unwrapped:
            envs.append(other)
    try:
        for first in range(0, len(seeds), len(envs)):
            forget()
            yield from play_side_by_side(agent, args, envs, seeds[first:first + len(envs)], at_step, on_step, first)
    finally:
        forget()
        close_envs(envs, keep=1)


def evaluate(agent: Agent, args: Args, at_step: int = 0, on_step: Callable[..., Any] = lambda *_: None,
             **env_options: Any) -> tuple[list[float], dict[str, Any]]:
    """Returns, and the means of any info["episode_metrics"]. Each evaluation meets the same unseen episodes."""
    seed_everything(args.seed + 2**31)
    seeds, metrics = [random.getrandbits(32) for _ in range(args.eval_episodes)], defaultdict(list)
    with make_env(args, **env_options) as env:
        require_same_spaces([describe_space(agent.observation_space), describe_space(agent.action_space)], env)
        require(env.metadata.get("render_modes") or not env_options, f"{args.env_id} has no render mode.")
        returns, infos = zip(*play_episodes(agent, args, env, seeds, at_step, on_step), strict=True)
    require_finite("evaluation's reward", returns, at_step)
    for info in infos:
        for name, value in (info.get("episode_metrics") or {}).items():
            require(np.asarray(value).dtype.kind in "biuf", f"The metric {name} must be a number, not {value!r}.")
            metrics[name].append(np.asarray(value))
    return list(returns), {name: np.mean(values, axis=0).tolist() for name, values in metrics.items()}


def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


def record_video(agent: Agent, args: Args, file: Path) -> tuple[list[float], dict[str, Any]]:
    """Evaluates, and writes up to 2,000 frames of the first episode."""
    def film(env: gym.Env, episode: int) -> None:
        require("rgb_array" in env.metadata["render_modes"], f"{args.env_id} has no rgb_array render mode for --video.")
        timing["fps"] = env.metadata.get("render_fps") or 30
        if episode == 0 and len(frames) < 2000:
            frames.append(np.array(env.render()))

    require(file.suffix.lower() in (".gif", ".mp4"), f"--video must name a .gif or .mp4 file, not {file}.")
    frames, timing = list[Any](), dict[str, Any]()
    scores = evaluate(agent, args, on_step=film, render_mode="rgb_array")
    timing = {"duration": max(20, 1000 / timing["fps"]), "loop": 0} if file.suffix.lower() == ".gif" else timing
    try:
        import imageio.v3
        file.parent.mkdir(parents=True, exist_ok=True)
        imageio.v3.imwrite(file, frames, **timing)
    except (ImportError, OSError) as error:
        raise UsageError(f'Cannot write {file}: {str(error).splitlines()[0]}. '
                         'Videos need a writable path and: pip install "imageio[ffmpeg]"') from error
    print(f"Wrote {len(frames)} frames to {file}")
    return scores


def play(args: Args, path: str) -> None:
    agent, args.eval_episodes = load_agent(path).to(choose_device(args)), args.eval_episodes or Args.eval_episodes
    if args.video or args.render:
        vars(args).update(eval_envs=1)
    if args.video:
        returns, metrics = record_video(agent, args, Path(args.video))
    if args.render or not args.video:
        returns, metrics = evaluate(agent, args, render_mode="human") if args.render else evaluate(agent, args)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} "
          f"{'greedy' if args.eval_greedy else 'sampled'} episodes{listed(metrics)}")
