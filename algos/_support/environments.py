"""Environments"""

import functools
import importlib.util
import inspect
import os
import re
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from .errors import UsageError, as_number, require
from .flags import Args

WRONG_ARGUMENT = "unexpected keyword argument|required .* argument|takes no arguments"  # as Python words it


@functools.cache
def import_file(file: Path, edited_at: int) -> Any:
    spec: Any = importlib.util.spec_from_file_location(f"{file.stem}_{file.stat().st_ino}_{edited_at}", file)
    sys.path += [str(file.parent), os.getcwd()]  # for its own imports
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def find_maker(args: Args, module: str, kinds: Any) -> Any:
    """The class or function that makes the environment. None leaves the id to a registry, with `module` importable."""
    require(args.factory or args.env_id[:1] != "<", f"{args.env_id} came from Python. Give env= again, or --env-id.")
    folders, package = [args.home or os.getcwd(), os.getcwd()], module.partition(".")[0]
    if args.factory or not (module.endswith(".py") or args.env_id in globals()):
        if package.isidentifier() and not importlib.util.find_spec(package):
            sys.path += [folder for folder in folders if PathFinder.find_spec(package, [folder])][:1]
        return args.factory
    file = next((Path(folder, module) for folder in folders if Path(folder, module).is_file()), None)
    require(file or not module, f"Cannot make --env-id {args.env_id}: there is no such file.")
    names = vars(import_file(file.resolve(), file.stat().st_mtime_ns)) if file else globals()
    maker = names.get(args.env_id.rpartition(":")[2])
    require(callable(maker), f"Cannot make --env-id {args.env_id}: there is no such class or function.")
    require(args.home is None or (isinstance(maker, type) and issubclass(maker, kinds)), "A function that only a "
            f"checkpoint names is not called. If you trust it, give --env-id {args.env_id} again.")
    return maker


def make_env(args: Args, kinds: Any = gym.Env, **options: Any) -> Any:
    """Makes a registered id, module:Id, a class or function from a file or from this script, or `train`'s env."""
    options = args.env_kwargs | options
    try:
        maker = find_maker(args, args.env_id.rpartition(":")[0], kinds)
        if maker is None or (isinstance(maker, type) and issubclass(maker, gym.Env)):
            spec = EnvSpec("Own", cast(Any, maker), max_episode_steps=getattr(maker, "max_episode_steps", None))
            return gym.make(spec if maker else args.env_id, **options)
        own_limit = "max_episode_steps" in inspect.signature(maker).parameters
        limit, env = None if own_limit else options.pop("max_episode_steps", None), maker(**options)
    except Exception as error:  # a wrong id or argument, or a missing package, gets one line; a fault, its traceback
        require(not (isinstance(error, ImportError | gym.error.Error) or re.search(WRONG_ARGUMENT, str(error))),
                f"Cannot make --env-id {args.env_id}: {type(error).__name__}: {error}")
        raise
    require(isinstance(env, gym.Env if limit else kinds), f"{args.env_id} gave {env!r}, where a gymnasium.Env is "
            "needed. A VectorEnv sets its own time limit, and suits ppo_discrete, ppo_continuous and sac_continuous.")
    return gym.wrappers.TimeLimit(env, limit) if limit else env


def open_envs(run: Any, count: int) -> list[Any]:
    """Fills run.envs up to `count`. A spare one shows, before any training, that evaluation can have its own."""
    args, envs, spare = run.args, run.envs, hasattr(run, "evaluate") and run.args.eval_episodes > 0
    remedy = "--num-envs 1 --eval-episodes 0" if count > 1 else "--eval-episodes 0"
    try:
        envs.extend(make_env(args) for _ in range(len(envs), count + spare))
    except Exception as error:
        raise UsageError(f"Another instance of {args.env_id} did not open: {error!r}. "
                         f"If it opens only once, give {remedy}.") from error
    require(len({id(env.unwrapped) for env in envs}) == len(envs), f"{args.env_id} hands out the same object twice. "
            f"Make a new environment in each call, or give {remedy}.")
    close_envs(envs, keep=count)
    return envs


def close_envs(envs: list[Any], keep: int = 0) -> None:
    while len(envs) > keep:
        envs.pop().close()


def reset_with_seed(env: Any, seed: int) -> Any:
    """Seeds the spaces too, as an environment may sample them."""
    for layer in (env, getattr(env, "unwrapped", None)):
        for offset, name in enumerate(("observation_space", "action_space"), start=1):
            if isinstance(space := getattr(layer, name, None), gym.Space):
                space.seed(seed + offset)
    return env.reset(seed=seed)


def checked_step(obs: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]) -> tuple[Any, ...]:
    if not (isinstance(reward, float) and type(terminated) is type(truncated) is bool):
        reward = float(as_number("The reward", reward))
        terminated, truncated = bool(as_number("`terminated`", terminated)), bool(as_number("`truncated`", truncated))
    return obs, reward, terminated, truncated, info
