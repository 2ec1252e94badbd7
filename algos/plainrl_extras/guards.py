"""Refusals that come before training, and name the remedy. A script without them meets the same mistakes later."""

import contextlib
import re
from collections.abc import Callable
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from .errors import UsageError, require
from .memory import require_memory
from .vectors import single_spaces

Flags = dict[str, Any]


def guard(flags: Flags) -> Callable[[Callable], Callable]:
    """Checks the flags, and returns a function that guards a maker of environments."""
    check_flags(flags)
    require_room(flags, inputs=1)
    return lambda make: guarded(make, flags)


def guarded(make: Callable, flags: Flags) -> Callable:
    """A `make` that checks the environments which a run opens for training."""
    calls, opened = count(1), list[Any]()

    def checked_make() -> Any:
        number = next(calls)
        opened.append(env := open_first(make, flags) if number == 1 else open_another(make, flags, opened))
        is_vector = isinstance(env, gym.vector.VectorEnv)
        with contextlib.ExitStack() as refusal:
            refusal.callback(env.close)
            if number == 1:
                check_environment(env, flags)
            if flags.get("eval_episodes") and number == (1 if is_vector else flags.get("num_envs", 1)):
                with torch.random.fork_rng([]):
                    open_another(make, flags, opened).close()  # evaluation will need one of its own
            refusal.pop_all()
        return env

    return checked_make


def check_flags(flags: Flags) -> None:
    require(not any(map(flags.get, ("play", "render", "video"))),
            "--render and --video go with --play, not with training.")
    folders = {Path(flags[name]).resolve() for name in ("resume", "run_dir") if flags.get(name)}
    require(len(folders) < 2, "--resume continues in the same folder. Leave out --run-dir, or copy the folder first.")
    require(flags.get("compile") or not flags.get("bfloat16"), "--bfloat16 needs --compile. Give both, or neither.")
    most = 1024 if flags.get("async_envs") else 100_000
    require(flags.get("num_envs", 1) <= most, f"--num-envs is at most {most:,}{' with --async-envs' * (most == 1024)}.")
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    devices = ["auto", "cpu", *(["cuda", *gpus] if gpus else []), *(["mps"] if torch.mps.is_available() else [])]
    require(flags.get("device", "auto") in devices,
            f"--device {flags.get('device')} is not available. Choose from {', '.join(devices)}.")


def require_room(flags: Flags, inputs: int) -> None:
    """Lower bounds: a weight has a gradient and two moments, and a row of a batch has its activations."""
    widths = flags.get("hidden_sizes", [])
    require_memory(16 * sum(m * n for m, n in pairwise([1, *widths])), "--hidden-sizes")
    rows = max(flags.get("batch_size", 1), flags.get("num_envs", 1) * flags.get("num_steps", 1))
    require_memory(rows * (inputs + 4 * sum(widths)), "--num-envs, --num-steps or --batch-size")
    row = inputs // 4 + 36 if "frame_size" in flags else 4 * (2 * inputs + 4)  # of a stack, one frame is kept, as bytes
    require_memory(flags.get("buffer_size", 0) * row, "--buffer-size")


def check_environment(env: Any, flags: Flags) -> None:
    is_vector = isinstance(env, gym.vector.VectorEnv)
    require(not (is_vector and flags.get("restart_probability")),
            "--restart-probability cannot restart a part of a vector environment.")
    space, action_space = single_spaces(env)
    if "critic_keys" not in flags and not is_team(space, action_space):
        point_to_multimodal(space, action_space, takes_only_images="frame_size" in flags)
    require(fits_a_network(space), f"The observations {space} do not fit a network. Wrap the environment so that it "
            "gives Box, Discrete, MultiDiscrete or MultiBinary ones, or a Dict or a Tuple of those.")
    require_room(flags | ({"num_envs": env.num_envs} if is_vector else {}), int(spaces.flatdim(space)))


def is_team(space: Any, action_space: Any) -> bool:
    """Then both spaces have a part for each agent."""
    return all(isinstance(x, spaces.Dict) for x in (space, action_space)) and space.keys() == action_space.keys()


def point_to_multimodal(space: Any, action_space: Any, takes_only_images: bool) -> None:
    require(not isinstance(action_space, spaces.Dict | spaces.Tuple),
            f"This script needs actions of one kind, and not {action_space}. Use ppo_multimodal.py.")
    parts: Any = space.values() if isinstance(space, spaces.Dict) else ()
    if any(part.dtype == np.uint8 and len(part.shape) > 1 and min(part.shape[:2]) >= 36 for part in parts):
        require(not takes_only_images, "This script takes one image. For a Dict with images, use ppo_multimodal.py.")
        print("This script flattens the images for a perceptron. ppo_multimodal.py has convolutions for them.")


def fits_a_network(space: gym.Space) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return all(map(fits_a_network, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary)


def open_first(make: Callable, flags: Flags) -> Any:
    """A wrong id or argument and a missing package get one line. A fault in the environment keeps its traceback."""
    name = flags.get("env_id", "the environment")
    try:
        env = make()
    except Exception as error:
        if "env_id" not in flags:  # the script's own, which says what it lacks
            raise
        file = name.rpartition(":")[0]
        if file.endswith(".py") and repr(file) in str(error):  # it was taken for a module
            raise UsageError(f"Cannot make --env-id {name}: there is no such file, class or function.") from error
        wordings = ["missing . required", "takes no arguments", "is not callable",
                    *(f"argument '{re.escape(option)}'" for option in flags.get("env_kwargs", {}))]
        if isinstance(error, ImportError | gym.error.Error) or re.search("|".join(wordings), str(error)):
            raise UsageError(f"Cannot make --env-id {name}: {type(error).__name__}: {error}") from error
        raise
    require(isinstance(env, gym.Env | gym.vector.VectorEnv), f"{name} gave {env!r}, and not a gymnasium.Env.")
    return env


def open_another(make: Callable, flags: Flags, opened: list[Any]) -> Any:
    name = flags.get("env_id", "the environment")
    is_single = isinstance(opened[0], gym.vector.VectorEnv) or flags.get("num_envs", 1) == 1
    remedy = "--eval-episodes 0" if is_single else "--num-envs 1 --eval-episodes 0"
    try:
        env = make()
    except Exception as error:
        raise UsageError(f"Another instance of {name} did not open: {error!r}. "
                         f"If it opens only once, give {remedy}.") from error
    require(env.unwrapped is not opened[0].unwrapped, f"{name} hands out the same object twice. "
            f"Make a new environment in each call, or give {remedy}.")
    return env
