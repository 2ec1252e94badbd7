"""Environments"""

import functools
import importlib.util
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


@functools.cache
def import_file(file: Path, edited_at: int) -> Any:
    spec: Any = importlib.util.spec_from_file_location(f"{file.stem}_{file.stat().st_ino}_{edited_at}", file)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
    return sys.modules[spec.name]


def find_maker(args: Args, module: str, kinds: Any) -> Any:
    """The class or function that makes the environment. None leaves the id to a registry, with `module` importable."""
    require(args.factory or args.env_id[:1] != "<", f"{args.env_id} came from Python. Give env= again, or --env-id.")
    trusted, package = args.home is None or "env_id" in args.given, module.partition(".")[0]
    folders = [os.getcwd(), args.home or os.getcwd()] if trusted else [args.home, os.getcwd()]
    if args.factory or not (module.endswith(".py") or args.env_id in globals()):
        if package.isidentifier() and not importlib.util.find_spec(package):
            sys.path += [folder for folder in folders if PathFinder.find_spec(package, [folder])][:1]
        return args.factory
    names = globals()
    if module:
        folder = next((folder for folder in folders if Path(folder, module).is_file()), "")
        require(folder, f"Cannot make --env-id {args.env_id}: there is no such file.")
        file = Path(folder, module).resolve()
        sys.path += [path for path in (str(file.parent), folder) if path not in sys.path]  # for its own imports
        names = vars(import_file(file, file.stat().st_mtime_ns))
    maker = names.get(args.env_id.rpartition(":")[2])
    require(callable(maker), f"Cannot make --env-id {args.env_id}: there is no such class or function.")
    require(trusted or (isinstance(maker, type) and issubclass(maker, kinds)), "A function that only a checkpoint "
            f"names is not called. If you trust it, give --env-id {args.env_id} again.")
    return maker


def refuse_mistake(args: Args, error: Exception, options: dict[str, Any], remedy: str = "") -> None:
    """A wrong id or argument and a missing package get one line. A fault in the environment keeps its traceback."""
    wordings = ["missing . required", "takes no arguments", *(f"argument '{re.escape(name)}'" for name in options)]
    if isinstance(error, ImportError | gym.error.Error) or re.search("|".join(wordings), str(error)):
        raise UsageError(f"Cannot make --env-id {args.env_id}: {type(error).__name__}: {error}{remedy}") from error


def make_env(args: Args, kinds: Any = gym.Env, **options: Any) -> Any:
    """Makes a registered id, module:Id, a class or function from a file or from this script, or `train`'s env."""
    options = args.env_kwargs | options
    try:
        maker = find_maker(args, args.env_id.rpartition(":")[0], kinds)
        if maker is None or (isinstance(maker, type) and issubclass(maker, gym.Env)):
            spec = EnvSpec("Own", cast(Any, maker), max_episode_steps=getattr(maker, "max_episode_steps", None))
            return gym.make(spec if maker else args.env_id, **options)
        try:
            env = maker(**options)
        except TypeError as error:  # it need not know about time limits, as one is put around a single environment
            if not re.search("'max_episode_steps'|takes no arguments", str(error)):
                raise
            env, kinds = maker(**{name: x for name, x in options.items() if name != "max_episode_steps"}), gym.Env
    except Exception as error:
        refuse_mistake(args, error, options)
        raise
    require(isinstance(env, kinds), f"{args.env_id} gave {env!r}, where a gymnasium.Env is needed. A VectorEnv sets "
            "its own time limit, and suits ppo_discrete, ppo_continuous, sac_continuous and pqn.")
    limit = isinstance(env, gym.Env) and options.get("max_episode_steps")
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
