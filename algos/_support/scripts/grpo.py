"""This script's own"""

import difflib
import inspect
import math
import os
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym

from .. import flags
from ..above import Agent
from ..checkpoints import seed_everything
from ..environments import import_file
from ..errors import UsageError, as_number, require
from ..language_models import choose_device, fit_to_text, play
from ..texts import Row, evaluated_batches, make_env, start_envs

TEXT_COLUMNS = ("prompt",)


class Args(flags.Args):
    @cached_property
    def reward_function(self) -> Callable[..., Any]:
        return find_reward(self)


def answer_text(answer: Any) -> str:
    """A table's 12.0 is the answer 12."""
    return str(int(answer) if isinstance(answer, float) and answer.is_integer() else answer).strip()


def exact_match(prompt: Any, completion: str, answer: Any, **_: Any) -> float:
    return float(completion.strip() == answer_text(answer))


def similarity(prompt: Any, completion: str, answer: Any, **_: Any) -> float:
    """From 0 to 1: the share of the characters that lie in matching runs."""
    return difflib.SequenceMatcher(None, completion.strip(), answer_text(answer), autojunk=False).ratio()


def other_columns(row: Row) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in ("prompt", "completion")}


def import_reward(args: Args) -> Callable[..., Any]:
    path, _, name = args.reward.rpartition(":")
    require(path.endswith(".py"), f"--reward must be file.py:function, exact_match or similarity, not {args.reward}.")
    require(args.home is None or "reward" in args.given, "A function that only a checkpoint names is not called. If "
            f"you trust it, give --reward {args.reward} again.")
    require((file := Path(path).resolve()).is_file(), f"There is no file {path} for --reward.")
    sys.path += [os.fspath(file.parent)] if os.fspath(file.parent) not in sys.path else []  # for its own imports
    function = vars(import_file(file, file.stat().st_mtime_ns)).get(name)
    require(callable(function), f"{path} has no function {name} for --reward.")
    return function


def find_reward(args: Args) -> Callable[..., Any]:
    """The function, once it is known to take every row's columns."""
    function = {"exact_match": exact_match, "similarity": similarity}.get(args.reward) or import_reward(args)
    signature = inspect.signature(function)
    for row in (row for rows in args.splits for row in rows):
        require(":" in args.reward or isinstance(row.get("answer"), str | int | float),
                f"{row.place} has no text or number in `answer`, which --reward {args.reward} needs.")
        try:
            signature.bind(row["prompt"], "", **other_columns(row))
        except TypeError as error:
            raise UsageError(f"{row.place} does not suit --reward {args.reward}: {error}. That is called as "
                             "function(prompt, completion, **other_columns).") from None
    return function


def score(args: Args, rows: Sequence[Row], completions: Sequence[str]) -> list[float]:
    rewards = []
    for row, text in zip(rows, completions, strict=True):
        reward = args.reward_function(row["prompt"], text, **other_columns(row))
        rewards.append(float(as_number(f"{row.place}: the reward", reward)))
        if not math.isfinite(rewards[-1]):
            raise FloatingPointError(f"{row.place}: the reward is not finite for the completion {text!r:.200}.")
    return rewards


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    fit_to_text(args, args.num_prompts * args.group_size, "--num-prompts × --group-size")
    require(args.num_minibatches <= args.num_prompts * args.group_size,
            "--num-minibatches cannot exceed the completions in a round, --num-prompts × --group-size.")
    args.reward_function = find_reward(args)


def evaluate(agent: Agent, args: Args, at_step: int = 0,
             on_batch: Callable[[], Any] = lambda: None) -> tuple[list[float], dict[str, Any]]:
    """The reward of each held-out prompt's completion."""
    seed_everything(args.seed + 2**31)
    rewards, characters = list[float](), 0
    for rows in evaluated_batches(args):
        on_batch()
        completions = agent.act_on_many([row["prompt"] for row in rows], args.eval_greedy)
        rewards, characters = rewards + score(args, rows, completions), characters + sum(map(len, completions))
    return rewards, {"completion_characters": characters / len(rewards)}
