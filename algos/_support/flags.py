"""Flags"""

import json
import math
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from pydantic import JsonValue, NonNegativeFloat, NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from .above import Hyperparameters
from .errors import UsageError, plain, require, require_memory

LIMITS = {"num_envs": 100_000, "num_threads": 1024, "num_workers": 1024, "stop_return": math.inf}
FREE_FLAGS = ("total_timesteps", "device", "num_threads", "async_envs", "run_dir", "eval_every", "eval_episodes",
              "eval_envs", "eval_greedy", "checkpoint_every", "stop_return", "resume", "data", "test_data",
              "compile", "bfloat16")  # may change on --resume


@dataclass(kw_only=True)
class Args(Hyperparameters):
    env_kwargs: dict[str, JsonValue] = field(default_factory=dict)
    """A JSON object of arguments for the environment, max_episode_steps included."""
    seed: NonNegativeInt = 1
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: PositiveInt = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: NonNegativeInt = 20_000
    """Steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: NonNegativeInt = 20
    """Episodes in an evaluation; 0 never evaluates, and opens no environment for it."""
    eval_envs: NonNegativeInt = 0
    """Episodes that an evaluation plays side by side; 0 means up to 20, or one if --num-envs is 1."""
    eval_greedy: bool = True
    """Take the best action in evaluation and --play, and not a sampled one."""
    checkpoint_every: NonNegativeFloat = 60.0
    """Seconds between checkpoints."""
    stop_return: float | None = None
    """Stop once an evaluation's mean return reaches this or, with no evaluation, that of 100 training episodes."""
    init_from: str | None = None
    """Start a new run from the agent of this run folder or .pt file."""
    resume: str | None = None
    """Continue this run folder with its saved settings."""
    play: str | None = None
    """Evaluate this run folder or .pt file instead of training."""
    render: bool = False
    """With --play: show the episodes in a window."""
    video: str | None = None
    """With --play: write the first episode to this .gif or .mp4 file."""

    former: ClassVar[dict[str, Any]] = {}  # for a checkpoint older than a flag, if its default changes behaviour
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run

    def __new__(cls, **flags: Any) -> Self:
        args = super().__new__(cls)
        args.given = tuple(flags)
        return args


def as_flag(name: Any) -> str:
    return "--" + name.replace("_", "-")


def checked(flags: dict[str, Any]) -> Args:
    """The flags as JSON values, with each in its range, and 1e6 a whole number."""
    flags = {name: json.loads(value) if name == "env_kwargs" and isinstance(value, str)
             else plain(value, as_flag(name), as_json=True) for name, value in flags.items()}
    try:
        args = TypeAdapter(Args).validate_python(flags)
    except ValidationError as error:
        problem = error.errors()[0]
        raise UsageError(f"{as_flag(problem['loc'][0])} cannot be {problem['input']!r}: {problem['msg']}.") from None
    for name, value in vars(args).items():
        limit = LIMITS.get(name, 2**62 if isinstance(value, int) else 1e300)
        require(not isinstance(value, int | float) or abs(value) <= limit,
                f"{as_flag(name)} cannot be {value}: its limit is {limit:,}.")
    return args


def given_flags(args: Args) -> dict[str, Any]:
    flags, defaults = asdict(checked(asdict(args))), asdict(checked(asdict(Args())))
    return {name: value for name, value in flags.items() if name in args.given or value != defaults[name]}


def same_environment(old: str, new: str) -> bool:
    """Its file may have moved, and one that came from Python may since have got an id."""
    return new == old or old.startswith("<") or (".py:" in old and Path(old).name == Path(new).name)


def saved_args(checkpoint: dict[str, Any], **given: Any) -> Args:
    """A checkpoint's settings, under the flags that the user gave. It has no say in what is written, or where."""
    saved = {name: value for name, value in ({"eval_envs": 1} | Args.former | checkpoint["args"]).items()
             if name not in ("run_dir", "resume", "play", "render", "video", "predict")}
    old_id, new_id = saved.get("env_id", ""), (saved | given).get("env_id", "")
    if "env_kwargs" in given and same_environment(old_id, new_id):
        given["env_kwargs"] = saved["env_kwargs"] | given["env_kwargs"]
    args = checked(saved | given)
    args.given, args.home = tuple(given), str(checkpoint["home"]) if new_id == old_id else None
    return args


def resumed_args(args: Args, checkpoint: dict[str, Any]) -> Args:
    """The saved settings, with the changes that resuming allows."""
    require(os.path.realpath(args.run_dir or str(args.resume)) == os.path.realpath(str(args.resume)),
            "--resume continues in the same folder. Leave out --run-dir, or copy the folder first.")
    args = saved_args(checkpoint, **given_flags(args) | {"run_dir": args.resume})
    for name, old in asdict(saved_args(checkpoint)).items():
        new = getattr(args, name)
        require(name in FREE_FLAGS or (same_environment(old, new) if name == "env_id" else new == old),
                f"{as_flag(name)} cannot change from {old} to {new} on --resume. Leave it out, or use --init-from.")
    require(args.total_timesteps >= checkpoint["steps"],
            f"--total-timesteps is below the {checkpoint['steps']} steps that this run has taken.")
    return args


def new_args(args: Args, origin: dict[str, Any]) -> Args:
    """A new run's settings. Those that give weights their meaning default to the ones that --init-from has saved."""
    if len(args.given) >= len(asdict(args)):  # as from dataclasses.replace, which passes on the defaults too
        args.given = ()
    saved = asdict(saved_args(origin)) if origin else {}
    given = given_flags(args)
    args = checked({name: saved[name] for name in ("norm_obs", "norm_reward", "layer_norm") if name in saved} | given)
    args.given = tuple(given)
    return args


def choose_device(args: Args) -> torch.device:
    if args.device == "auto":  # a small network spends longer reaching a GPU than computing on a CPU
        return torch.device("cuda" if max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda", *gpus] if gpus else []), *(["mps"] if torch.backends.mps.is_available() else [])]
    require(args.device in present, f"--device {args.device} is not available. Choose from auto, {', '.join(present)}.")
    return torch.device(args.device)


def require_room(args: Args, inputs: int) -> None:
    """Lower bounds: a weight has a gradient and two moments, and a row of a batch has its activations."""
    require_memory(16 * sum(m * n for m, n in pairwise(args.hidden_sizes)), "--hidden-sizes")
    rows = max(vars(args).get("batch_size", 1), vars(args).get("num_envs", 1) * vars(args).get("num_steps", 1))
    require_memory(rows * (inputs + 4 * sum(args.hidden_sizes)), "--num-envs, --num-steps or --batch-size")


def fit_defaults(args: Args, checks: list[Callable[[Args], None]], **smaller: Any) -> None:
    """Makes the checks. Where the default sizes would fail one, as in a very short run, the `smaller` take over."""
    try:
        for check in checks:
            check(args)
    except UsageError:
        vars(args).update({name: size for name, size in smaller.items() if name not in args.given and not args.resume})
        for check in checks:
            check(args)


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


def require_minibatches(args: Args) -> None:
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rollout, --num-envs × --num-steps.")
