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
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import Tensor

from .. import flags
from ..above import Agent, Examples, synthetic_examples
from ..checkpoints import load_agent
from ..errors import UsageError, require
from ..evaluation import listed
from ..flags import choose_device
from ..run import Run
from ..tables import as_numbers, import_pandas, read_csv, read_text, require_cells


class Args(flags.Args):
    predict: str | None = None
    """With --play: print this file's predicted labels as CSV."""
    eval_every: NonNegativeInt = 25_600
    """Steps between reports of the test metrics; 0 evaluates only at the end."""
    stop_return: float | None = None
    """Stop at the first evaluation whose validation example-F1 reaches this."""
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the run support reads these five, which have no meaning for a table
    eval_episodes: ClassVar[int] = 1
    eval_greedy: ClassVar[bool] = True
    render: ClassVar[bool] = False
    video: ClassVar[None] = None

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
        require(columns_of(run.agent) == columns, f"{run.args.env_id} has other columns than the model of --init-from.")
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


def read_arff(file: Path) -> Any:
    """Dense or sparse, as `read_csv` gives a table. A nominal column that is not binary becomes one-hot."""
    try:
        import arff
    except ImportError as error:
        raise UsageError("Reading ARFF needs: pip install liac-arff") from error
    pandas, text = import_pandas(), read_text(file).replace("\t", " ")
    head, *body = re.split(r"(?im)^ *@data.*\n", text, maxsplit=1)
    rows = [number for number, line in enumerate("".join(body).split("\n"), start=head.count("\n") + 2)
            if line.strip()[:1] not in ("", "%")]
    require(len(rows) * head.count("\n") <= 3e7, f"{file} is over the limit of 30 million cells.")
    try:
        content = arff.loads(re.sub(r"(?im)^( *@attribute .* )integer *$", r"\1numeric", text))  # or 0.5 would be 0
    except (arff.ArffException, ValueError, IndexError) as error:
        try:
            reason = str(error)
        except (TypeError, ValueError):  # the library cannot word an error in a line that has a %
            reason = f"{type(error).__name__} at line {getattr(error, 'line', '?')}."
        raise UsageError(f"{file} is not valid ARFF: {reason[:200]}") from error
    names = [name for name, _ in content["attributes"]]
    cells = pandas.DataFrame(content["data"], rows, names, object).fillna("").astype(str)
    expanded = set()
    for name, kind in content["attributes"]:
        words = list(dict.fromkeys(filter(None, kind))) if isinstance(kind, list) else []
        if not {word.lower() for word in words} <= {"0", "1", "true", "false", "yes", "no"}:
            expanded |= {name, *(f"{name}={word}" for word in words)}
            require_cells(file, cells[[name]], cells[[name]] == "", "is missing. Fill it in, or remove its row.")
            place, column = cells.columns.get_loc(name), cells.pop(name)
            for word in reversed(words):
                cells.insert(place, f"{name}={word}", (column == word).astype(str))
    cells.attrs |= {"separator": ",", "relation": content["relation"], "expanded": expanded}
    return cells


def read_cells(file: Path) -> Any:
    return read_arff(file) if file.suffix.lower() == ".arff" else read_csv(file)


def named_columns(file: Path, cells: Any, names: Sequence[str]) -> Any:
    """The table's columns of those names, in any order and any letter case."""
    spellings = {name.casefold(): name for name in cells.columns}
    found = [name if name in cells.columns else spellings.get(name.casefold()) for name in names]
    require(None not in found, f"{file} has no column named {None in found and names[found.index(None)]}.")
    return cells[found]


def label_names(args: Args, file: Path, cells: Any) -> Sequence[str]:
    """From the flags; or else a Mulan XML file in the same folder; or else a MEKA header, which is often stale."""
    if args.labels or args.num_labels:
        require(not (args.labels and args.num_labels), "Give --labels or --num-labels, not both.")
        return args.labels or list(cells.columns[-args.num_labels:])
    lists, known = {}, set(cells.columns.str.casefold())
    for path in sorted(file.parent.glob("[!.]*.[xX][mM][lL]")):
        own = file.stem.lower().startswith(path.stem.lower())
        try:
            tree = ElementTree.fromstring(read_text(path).strip())
        except (ElementTree.ParseError, UsageError) as error:
            require(not own, f"{path} is not valid XML: {error}")
            continue
        names = [label.get("name", "") for label in tree.iterfind(".//{*}label")]
        if names and (own or {name.casefold() for name in names} <= known):
            lists[path.name] = names
    require(len({frozenset(names) for names in lists.values()}) < 2,
            f"{' and '.join(lists)} name different labels for {file}. Choose with --labels or --num-labels.")
    if lists:
        return next(iter(lists.values()))
    meka = re.search(r"-C\s+(-?[1-9]\d*)", cells.attrs.get("relation", ""))
    require(meka, f"Which columns of {file} are labels? Give --labels NAME... or --num-labels N.")
    count = int(cast(Any, meka)[1])
    return list(cells.columns[:count] if count > 0 else cells.columns[count:])


def as_examples(file: Path, cells: Any, features: Sequence[str], labels: Sequence[str]) -> Examples:
    cells = named_columns(file, cells, [*features, *labels])
    require(len(cells), f"{file} has no examples.")
    numbers = as_numbers(file, cells)
    require_cells(file, cells.iloc[:, len(features):], ~np.isin(numbers[:, len(features):], (0, 1)),
                  "is neither 0 nor 1, as a label must be.")
    return Examples(*torch.tensor(numbers, dtype=torch.float).split([len(features), len(labels)], dim=1))


class Splits(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples
    columns: dict[str, list[str]]


def read_splits(args: Args) -> Splits:
    require(args.folds >= 3 and args.validation_fold < args.folds,
            "--folds must be at least 3, and --validation-fold below it.")
    if args.data:
        cells = read_cells(file := Path(args.data))
        names = label_names(args, file, cells)
        for name in sorted(cells.attrs.get("expanded", set()).intersection(names)):
            raise UsageError(f"{file}: the label {name.partition('=')[0]} needs the values 0 and 1, or yes and no.")
        wanted = named_columns(file, cells, names).columns
        features = [name for name in cells.columns if name and name not in wanted]  # a nameless one counts the rows
        labels = [name for name in cells.columns if name in wanted]
        require(features, f"{file} has no column left for features: all {len(labels)} would be labels.")
        examples = as_examples(file, cells, features, labels)
    else:
        examples, features, labels = synthetic_examples(args.seed), [f"x{i}" for i in range(20)], list("abcdefgh")
    count = len(examples.labels)
    require(count >= 2 * args.folds, f"{args.env_id} has too few rows, {count}, for two in each of the --folds.")
    fold = (torch.randperm(count, generator=torch.Generator().manual_seed(0)) - args.validation_fold) % args.folds
    if args.test_data:
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), features, labels)
    else:
        test = examples.rows(fold == 1)
    return Splits(examples.rows(fold > (0 if args.test_data else 1)), examples.rows(fold == 0), test,
                  {"features": features, "labels": labels})


def evaluate(agent: Agent, args: Args, *_: Any) -> tuple[list[float], dict[str, Any]]:
    """The return is the validation fold's example-F1, so only that chooses best.pt. The metrics are the test's."""
    return [agent.scores(args.splits.validation)["example_f1"]], agent.scores(args.splits.test)


def play(args: Args, path: str) -> None:
    agent = load_agent(path).to(choose_device(args))
    columns = columns_of(agent)
    if args.predict:
        examples = as_examples(Path(args.predict), read_cells(Path(args.predict)), columns["features"], [])
        rows = agent.predict(examples.features).int().tolist()
        names = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in columns["labels"]]  # or a spreadsheet runs them
        csv.writer(sys.stdout, lineterminator="\n").writerows([names, *rows])
        return
    if args.test_data and args.data and not Path(args.data).exists():
        test = as_examples(Path(args.test_data), read_cells(Path(args.test_data)), **columns)
        print(f"On the test examples:{listed(agent.scores(test))}")
        return
    require(str(args.splits.columns).casefold() == str(columns).casefold(),
            f"{args.env_id} has other columns than this model's. For a new file, use --test-data or --predict.")
    returns, metrics = evaluate(agent, args)
    print(f"Validation example-F1 {returns[0]:.3f}. On the test examples:{listed(metrics)}")
