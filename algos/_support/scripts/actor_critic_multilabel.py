"""This script's own"""

import csv
import json
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import Tensor

from .. import flags
from ..above import Agent, Examples, synthetic_examples
from ..checkpoints import load_agent
from ..errors import require
from ..evaluation import listed
from ..flags import choose_device
from ..labels import as_examples, filled, read_cells, read_examples
from ..run import Run
from ..tables import folded


class Args(flags.Args):
    predict: str | None = None
    """With --play: print this file's predicted labels as CSV."""
    ignore_columns: Sequence[str] = ()
    """Columns of --data to leave out, such as identifiers."""
    ignore_row_numbers: bool = True
    """Leave out the row numbers that pandas saves as "Unnamed: 0"."""
    eval_every: NonNegativeInt = 25_600
    """Steps between reports of the test metrics; 0 evaluates only at the end."""
    stop_return: float | None = None
    """Stop at the first evaluation whose validation example-F1 reaches this."""
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the run support reads these five, which have no meaning for a table
    eval_episodes: ClassVar[int] = 1
    eval_envs: ClassVar[int] = 1
    eval_greedy: ClassVar[bool] = True
    render: ClassVar[bool] = False
    video: ClassVar[None] = None
    former: ClassVar[dict[str, Any]] = {"ignore_row_numbers": False}

    def __post_init__(self) -> None:  # so that the run opens from any folder
        self.data, self.test_data = (path and os.path.abspath(path) for path in (self.data, self.test_data))

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-labels"

    @cached_property
    def splits(self) -> "Splits":
        return read_splits(self)


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require(not args.predict, "--predict goes with --play, not with training.")
    require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
    require(args.total_timesteps >= args.validate_every * args.batch_size,
            f"--total-timesteps {args.total_timesteps} is too small for one validation: raise it to "
            f"--validate-every × --batch-size = {args.validate_every * args.batch_size}, or lower those.")


def make_env(args: Args) -> gym.Env:
    """Only the spaces: `unroll` and `step_rewards` are the environment."""
    env, (features, labels) = cast(Any, gym.Env)(), args.splits.training
    env.observation_space = spaces.Box(-np.inf, np.inf, features.shape[1:])
    env.action_space = spaces.MultiBinary(labels.shape[1])
    return env


def start_envs(run: "Run") -> Any:
    training, validation, test, columns = run.args.splits
    if run.args.init_from and not run.saved:  # its scores and its longest sequence were those of other examples
        require(folded(str(columns_of(run.agent))) == folded(str(columns)),
                f"{run.args.env_id} has other columns than the model of --init-from.")
        for model in (run.agent, run.parts["learner"]):
            model.best_f1.fill_(-1), model.best_ndcg.fill_(-1), model.longest.copy_(training.labels.sum(dim=-1).max())
    run.agent.columns = torch.tensor(list(json.dumps(columns).encode()), dtype=torch.uint8)
    if run.saved and run.saved["args"]["test_data"] != run.args.test_data:
        run.eval_returns = []  # the saved metrics are of another file
    if not run.args.data:
        print("The examples are synthetic. Give --data FILE for real ones.")
    print(f"{len(training.labels)} examples for training, {len(validation.labels)} for validation and "
          f"{len(test.labels)} for testing. Features: {len(columns['features'])}. Labels: {len(columns['labels'])}, "
          f"from {columns['labels'][0]} to {columns['labels'][-1]}.")


def fit_columns(agent: Agent, state: dict[str, Tensor], *_: Any) -> None:
    """Makes room for a checkpoint's column names."""
    agent.columns = torch.empty_like(state["columns"])


def columns_of(agent: Agent) -> dict[str, list[str]]:
    return json.loads(bytes(agent.columns.tolist()))


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples
    columns: dict[str, list[str]]


def read_splits(args: Args) -> Splits:
    require(args.folds >= 3 and args.validation_fold < args.folds,
            "--folds must be at least 3, and --validation-fold below it.")
    if args.data:
        examples, features, labels = read_examples(args, Path(args.data))
    else:
        examples, features, labels = synthetic_examples(args.seed), [f"x{i}" for i in range(20)], list("abcdefgh")
    count = len(examples.labels)
    require(count >= 2 * args.folds, f"{args.env_id} has too few rows, {count}, for two in each of the --folds.")
    fold = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) - args.validation_fold) % args.folds
    if args.test_data:
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), features, labels)
    else:
        test = examples.rows(fold == 1)
    training = examples.rows(fold > (0 if args.test_data else 1))
    x = training.features  # a gap gets what the agent subtracts: the training mean, or 0 among only 0 and 1
    usual = x.nanmean(dim=0).where(((x != 0) & (x != 1) & ~x.isnan()).any(dim=0), 0)
    if gaps := int(examples.features.isnan().sum()):
        print(f"Missing values in the features of {args.env_id}: {gaps}. They are filled in from the training rows.")
    return Splits(filled(training, usual), filled(examples.rows(fold == 0), usual), filled(test, usual),
                  {"features": features, "labels": labels})


def evaluate(agent: Agent, args: Args, *_: Any) -> tuple[list[float], dict[str, Any]]:
    """The return is the validation fold's example-F1, so only that chooses best.pt. The metrics are the test's."""
    return [agent.scores(args.splits.validation)["example_f1"]], agent.scores(args.splits.test)


def play(args: Args, path: str) -> None:
    agent = load_agent(path).to(choose_device(args))
    columns = columns_of(agent)
    if args.predict:
        examples = as_examples(Path(args.predict), read_cells(Path(args.predict)), columns["features"], [])
        rows = agent.predict(filled(examples, agent.shift).features).int().tolist()
        names = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in columns["labels"]]  # or a spreadsheet runs them
        csv.writer(sys.stdout, lineterminator="\n").writerows([names, *rows])
        return
    if args.test_data and args.data and not Path(args.data).exists():
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), **columns)
        print(f"On the test examples:{listed(agent.scores(filled(test, agent.shift)))}")
        return
    require(folded(str(args.splits.columns)) == folded(str(columns)),
            f"{args.env_id} has other columns than this model's. For a new file, use --test-data or --predict.")
    returns, metrics = evaluate(agent, args)
    print(f"Validation example-F1 {returns[0]:.3f}. On the test examples:{listed(metrics)}")
