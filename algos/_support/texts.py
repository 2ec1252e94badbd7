"""Rows of text"""

import functools
import json
import os
import random
import zlib
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import NonNegativeInt

from . import flags
from .above import TEXT_COLUMNS
from .errors import UsageError, require
from .run import Run
from .tables import DataStamp


class Args(flags.Args):
    eval_every: NonNegativeInt = 4_000
    """Steps between evaluations, of which the first is at step 0; 0 evaluates only at the start and the end."""
    eval_episodes: NonNegativeInt = 200
    """The most held-out rows in an evaluation; 0 never evaluates."""
    eval_envs: NonNegativeInt = 0
    """Rows that an evaluation takes at once; 0 means 16."""
    stop_return: float | None = None
    """Stop at the first evaluation whose mean reaches this."""
    render: bool = False
    """With --play: print each held-out prompt with its completion."""
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the run support reads these two, which have no meaning for text
    video: ClassVar[None] = None

    def __post_init__(self) -> None:  # so that the run opens from any folder
        self.data = self.data and os.path.abspath(self.data)
        self.model = os.path.abspath(self.model) if self.model and os.path.isdir(self.model) else self.model

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "sorting"

    @cached_property
    def splits(self) -> tuple[list["Row"], list["Row"]]:
        """The rows for training, and those for evaluation."""
        return split_rows(read_json_lines(self.data) if self.data else sorting_rows(), self.validation_fraction)


class Row(dict[str, Any]):
    """A row's columns, and where it came from."""

    place = "A built-in row"


def attempts_at_sorting(digits: str) -> list[str]:
    """The right answer, then three habits that are wrong for most prompts."""
    ordered = "".join(sorted(digits))
    return [ordered, digits, ordered[::-1], digits[::-1]]


@functools.cache
def sorting_rows() -> list[Row]:
    """Different prompts such as "3141=", with the answer "1134". A rejected one has a wrong habit, or a wrong digit."""
    draw, rows = random.Random(0), dict[str, Row]()
    while len(rows) < 5000:
        digits = "".join(draw.choices("0123456789", k=draw.randint(4, 5)))
        (answer, *habits), place = attempts_at_sorting(digits), draw.randrange(len(digits))
        slip = f"{answer[:place]}{draw.randrange(10)}{answer[place + 1:]}"
        if (rejected := draw.choice([*habits, slip])) != answer:
            columns = {"chosen": answer, "rejected": rejected} if "chosen" in TEXT_COLUMNS else {"answer": answer}
            rows[digits] = Row(prompt=f"{digits}=", **columns)
    return list(rows.values())


def is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and all(
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and isinstance(turn.get("content"), str)
        for turn in prompt)


def read_json_lines(file: str) -> list[Row]:
    require(Path(file).is_file(), f"There is no file --data {file}.")
    rows = []
    for number, line in enumerate(Path(file).read_bytes().splitlines(), start=1):
        place = f"Line {number} of {Path(file).name}"
        try:
            if not (text := line.decode("utf-8-sig").strip()):
                continue
            columns = json.loads(text)
            json.dumps(columns, ensure_ascii=False).encode()  # an escape may hold half a character
        except UnicodeError:
            raise UsageError(f"{place} is not UTF-8 text. Save the file as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{place} is not JSON: {getattr(error, 'msg', error)}. Each line must hold one whole "
                             "object.") from None
        require(isinstance(columns, dict), f"{place} must be one JSON object, with {', '.join(TEXT_COLUMNS)}.")
        for name in TEXT_COLUMNS:
            require(name in columns, f"{place} has no `{name}`. It has: {', '.join(columns) or 'nothing'}.")
            require(isinstance(columns[name], str) or (name == "prompt" and is_conversation(columns[name])),
                    f"{place}: `{name}` must be text, not {columns[name]!r:.80}.")
        require(columns["prompt"], f"{place} has an empty `prompt`.")
        rows.append(row := Row(columns))
        row.place = place
    require(rows, f"--data {file} has no rows.")
    return rows


def split_rows(rows: list[Row], fraction: float) -> tuple[list[Row], list[Row]]:
    """Rows with one prompt stay together. If no prompt is held out, evaluation takes the training rows."""
    prompts = sorted({str(row["prompt"]) for row in rows})
    held_out = set(random.Random(0).sample(prompts, int(fraction * len(prompts))))
    training, unseen = ([row for row in rows if (str(row["prompt"]) in held_out) == side] for side in (False, True))
    evaluated = unseen or training
    return training, random.Random(0).sample(evaluated, len(evaluated))


@functools.lru_cache(maxsize=2)
def epoch_order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


def next_rows(args: Args, taken: int, count: int) -> list[Row]:
    """The training rows that follow the first `taken`. Each epoch has them all, in an order that a resume repeats."""
    rows = args.splits[0]
    return [rows[epoch_order(len(rows), args.seed, i // len(rows))[i % len(rows)]] for i in range(taken, taken + count)]


def data_stamp(run: "Run") -> DataStamp:
    return DataStamp(run, zlib.crc32(json.dumps(run.args.splits).encode()))


def make_env(args: Args) -> gym.Env:
    """Text has no spaces, so these only stand in."""
    env = cast(Any, gym.Env)()
    env.observation_space = env.action_space = spaces.Discrete(1)
    return env


def start_envs(run: "Run") -> Any:
    training, evaluated = run.args.splits
    if any(row is evaluated[0] for row in training):
        print(f"Rows: {len(training):,}. None is held out, so evaluation is on the training rows.")
    else:
        print(f"Rows: {len(training):,} for training, and {len(evaluated):,} held out.")


def evaluated_batches(args: Args) -> list[list[Row]]:
    rows, size = args.splits[1][:args.eval_episodes], args.eval_envs or 16
    return [rows[first:first + size] for first in range(0, len(rows), size)]


def evaluate_start(run: "Run") -> None:
    if not run.steps and run.args.eval_episodes:
        run.evaluate()
