# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1"]
# ///
"""AlphaZero: learning a two-player game by self-play and tree search.

A network gives a position's value and a prior over its moves. A search that they guide finds better moves than the
prior alone, and the network learns to predict those moves and the winner. So the next search is better still.

Silver et al. 2018, A general reinforcement learning algorithm that masters chess, shogi, and Go through self-play,
https://arxiv.org/abs/1712.01815

Repeat:
  1. In each game, search from the present position, with noise on its prior. In each simulation,
  2.    walk down the tree by the highest Q + U, to a position that is new or ends the game;
  3.    value it by the network or by the rules, and add that to each move on the way, for the player who made it.
  4. Move by the visit counts. When a game ends, store its positions with their visit shares π and the outcome z.
  5. For each update that is due, move the network toward π and z on a batch of stored positions.

Beyond the paper: the network is a small perceptron that sees no history, trained by AdamW. The games are searched
side by side, with one leaf of each in a batch, so there is no virtual loss. Each move gets a new tree, c is constant,
and nobody resigns. c and the noise's share are higher, so that self-play also meets poor moves.

    python alphazero.py --env-id ConnectFour --total-timesteps 5e5 --run-dir runs/four
    python alphazero.py --play runs/four --human first
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Protocol

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


def puct_scores(totals: Sequence[float], visits: Sequence[int], priors: Sequence[float], c: float) -> list[float]:
    """Q + U = W / N + c P √(1 + Σ N) / (1 + N) for each move, from its total value W. Q is 0 while N is."""
    scale = c * math.sqrt(1 + sum(visits))
    return [w / (n or 1) + scale * p / (1 + n) for w, n, p in zip(totals, visits, priors, strict=True)]


def with_dirichlet_noise(priors: Sequence[float], concentration: float, fraction: float) -> list[float]:
    """P ← (1 - ε) P + ε η, with η ~ Dirichlet(α, ..., α)."""
    noise = np.random.dirichlet([concentration] * len(priors))
    return ((1 - fraction) * np.array(priors) + fraction * noise).tolist()


def alternating_outcomes(last: float, length: int) -> list[float]:
    """z for each of a game's `length` positions, for the player to move there. `last` is z in the final one, after."""
    return [last * (-1) ** (length - t) for t in range(length)]


def search_losses(logits: Tensor, value: Tensor, visit_share: Tensor, outcome: Tensor) -> tuple[Tensor, Tensor]:
    """-E[πᵀ log p] and E[(z - v)²]. logits and visit_share are [batch, moves]; the others are [batch]."""
    return -(visit_share * logits.log_softmax(dim=-1)).sum(dim=-1).mean(), (outcome - value).square().mean()


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Learns a game for two players by self-play: tic-tac-toe, Connect Four or your own."""

    learning_rate: PositiveFloat = 2e-3
    """AdamW's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    weight_decay: NonNegativeFloat = 0.05
    """AdamW's weight decay."""
    simulations: PositiveInt = 64
    """Simulations in the search for each move."""
    c_puct: PositiveFloat = 4.0
    """c, the weight of the prior against the values found."""
    noise_concentration: PositiveFloat = 1.0
    """α of the Dirichlet noise; about 10 / the number of legal moves."""
    noise_fraction: Fraction = 0.5
    """ε, the noise's share of the prior at the root."""
    sampled_moves: NonNegativeInt = 10
    """A game's first moves are drawn by their visits, and later ones are the most visited."""
    batch_size: PositiveInt = 256
    """Positions in each update."""
    buffer_size: PositiveInt = 50_000
    """Positions that the buffer holds."""
    learning_starts: NonNegativeInt = 1_000
    """Moves before the first update."""
    updates_per_step: PositiveFloat = 0.1
    """Updates for each move."""
    num_envs: PositiveInt = 64
    """Games played side by side."""
    hidden_sizes: Sequence[PositiveInt] = (128, 128)
    """Layer widths of the network."""

    env_id: str = "TicTacToe"
    """TicTacToe, ConnectFour, or file.py:GameClass."""
    total_timesteps: PositiveInt = 32_000
    """The budget of moves in self-play, summed over the games."""


class Game(Protocol):
    """A position of a game in which two players take turns. Calling the class gives the first position."""

    num_moves: int  # moves are numbered from 0 to num_moves - 1

    def legal_moves(self) -> Sequence[int]: ...

    def after(self, move: int) -> "Game":
        """The next position. This one stays as it is."""

    def outcome(self) -> float | None:
        """None while the game goes on. Then 1, 0 or -1, for the player who would be next to move."""

    def observation(self) -> np.ndarray:
        """Numbers that describe the position as the player to move sees it."""


class Node:
    """A position in the tree. Its lists have an entry for each legal move, with values for the player to move."""

    def __init__(self, position: Game) -> None:
        self.position, self.outcome = position, position.outcome()
        self.moves = list(position.legal_moves()) if self.outcome is None else []
        self.priors, self.totals, self.visits = list[float](), [0.0] * len(self.moves), [0] * len(self.moves)
        self.children: dict[int, Node] = {}

    def most_visited(self) -> int:
        return max(zip(self.visits, self.totals, self.moves, strict=True))[-1]

    def sampled(self) -> int:
        return int(np.random.choice(self.moves, p=np.divide(self.visits, sum(self.visits))))


def tree_search(positions: Sequence[Game], judge: Callable[[list[Node]], list[float]], simulations: int, c: float,
                noise: Callable[[list[float]], list[float]] = list) -> list[Node]:
    """A searched root for each position. `judge` gives new nodes their priors, and returns their values."""
    roots = [Node(position) for position in positions]
    judge(roots)
    for root in roots:
        root.priors = noise(root.priors)
    for _ in range(simulations):
        # 2. Walk down each tree.
        paths, leaves = [], []
        for node in roots:
            path = []
            while node.priors:  # a new position has none yet, and a final one never has
                scores = puct_scores(node.totals, node.visits, node.priors, c)
                path.append((node, i := scores.index(max(scores))))
                if i not in node.children:
                    node.children[i] = Node(node.position.after(node.moves[i]))
                node = node.children[i]
            paths.append(path)
            leaves.append(node)

        # 3. Value the leaves, and carry each value up. One player's gain is the other's loss.
        new = [leaf for leaf in leaves if leaf.outcome is None]
        estimates = iter(judge(new) if new else [])
        for path, leaf in zip(paths, leaves, strict=True):
            value = next(estimates) if leaf.outcome is None else leaf.outcome
            for node, i in reversed(path):
                value = -value
                node.totals[i] += value
                node.visits[i] += 1
    return roots


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


class PositionBuffer:
    """The latest `capacity` positions of finished games: each one's observation, visit shares and outcome."""

    def __init__(self, capacity: int, features: int, moves: int) -> None:
        self.capacity, self.added = capacity, 0
        self.columns = [torch.empty(capacity, features), torch.empty(capacity, moves), torch.empty(capacity)]

    def add_game(self, roots: list[Node], obs: Tensor, outcome: float) -> None:
        observations, shares, outcomes = self.columns
        for root, seen, z in zip(roots, obs, alternating_outcomes(outcome, len(roots)), strict=True):
            row, self.added = self.added % self.capacity, self.added + 1
            observations[row], shares[row], outcomes[row] = seen, 0, z
            shares[row, root.moves] = torch.tensor(root.visits) / sum(root.visits)

    def sample(self, batch_size: int, device: torch.device) -> list[Tensor]:
        rows = torch.randint(min(self.added, self.capacity), [batch_size])
        return [column[rows].to(device) for column in self.columns]

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added, "columns": [column[: self.added].clone() for column in self.columns]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for column, saved in zip(self.columns, state["columns"], strict=True):
            column[: len(saved)] = saved


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.simulations, self.c_puct = args.simulations, args.c_puct
        self.network = relu_mlp(spaces.flatdim(observation_space), args.hidden_sizes, int(action_space.n) + 1)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """The logits of p, and v."""
        output = self.network(obs)
        return output[:, :-1], output[:, -1].tanh()

    def observe(self, nodes: Sequence[Node]) -> Tensor:
        return as_input(self, *[node.position.observation() for node in nodes])

    @torch.inference_mode()
    def judge(self, nodes: list[Node]) -> list[float]:
        logits, value = self(self.observe(nodes))
        for node, priors in zip(nodes, (logits + illegal_logits(nodes, logits)).softmax(dim=-1).tolist(), strict=True):
            node.priors = [priors[move] for move in node.moves]
        return value.tolist()

    def act_on_many(self, positions: Sequence[Game], greedy: bool = True) -> list[int]:
        require(all(position.outcome() is None for position in positions), "The game is over, so there is no move.")
        roots = tree_search(positions, self.judge, self.simulations, self.c_puct)
        return [root.most_visited() if greedy else root.sampled() for root in roots]

    def act(self, position: Game, greedy: bool = True) -> int:
        """The move that a search from this position visits most, or one drawn by its visits."""
        return self.act_on_many([position], greedy)[0]

    def value(self, position: Game) -> float:
        """The network's estimate of the outcome, from -1 to 1, for the player to move."""
        node = Node(position)
        return self.judge([node])[0] if node.outcome is None else float(node.outcome)


def updates_due(steps: int, args: Hyperparameters) -> int:
    """How many updates the first `steps` environment steps have earned."""
    return int(max(0, steps - args.learning_starts) * args.updates_per_step)


def train(args: "Args", env: Callable | None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args, env, callback)  # counts steps, logs, evaluates and saves; below the line, with the games
    args = run.args  # on --resume, the saved settings
    buffer = PositionBuffer(args.buffer_size, spaces.flatdim(run.observation_space), spaces.flatdim(run.action_space))
    agent = Agent(args, run.observation_space, run.action_space).to(run.device)
    optimizer = torch.optim.AdamW(agent.parameters(), args.learning_rate, weight_decay=args.weight_decay, fused=True)

    def noise(priors: list[float]) -> list[float]:
        return with_dirichlet_noise(priors, args.noise_concentration, args.noise_fraction)

    losses: dict[str, Tensor] = {}
    with run.training(agent, optimizer=optimizer, buffer=buffer) as envs:
        while run.continues(args.num_envs):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Search in each game.
            roots = tree_search(envs.positions, agent.judge, args.simulations, args.c_puct, noise)

            # 4. Move, and store the games that end.
            moves = [root.sampled() if len(history) < args.sampled_moves else root.most_visited()
                     for root, history in zip(roots, envs.histories, strict=True)]
            for history, outcome in envs.step(roots, moves):
                buffer.add_game(history, agent.observe(history), outcome)

            # 5. Make the updates that are due, once there is a game to learn from.
            due = updates_due(run.steps, args) - updates_due(run.steps - args.num_envs, args)
            for _ in range(due if buffer.added else 0):
                obs, visit_share, z = buffer.sample(args.batch_size, run.device)
                logits, value = agent(obs)
                losses["policy_loss"], losses["value_loss"] = search_losses(logits, value, visit_share, z)
                optimizer.zero_grad()
                (losses["policy_loss"] + losses["value_loss"]).backward()
                optimizer.step()
            run.log(losses)
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import contextlib
import copy
import errno
import functools
import gc
import importlib.util
import json
import os
import random
import re
import shlex
import signal
import sys
import threading
import time
import traceback
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, field
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Literal, Self, cast, get_origin

import filelock
import tyro
from pydantic import JsonValue, TypeAdapter, ValidationError
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "alphazero"  # written into checkpoints, so that a renamed copy still opens them


# ── Refusals
class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def require_memory(size: int, flags: str = "--buffer-size") -> None:
    complaint = f"This run needs at least {size / 1e9:,.1f} GB of memory, which it cannot have. Lower {flags}."
    require(not hasattr(os, "sysconf") or size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), complaint)
    try:
        np.empty(size, np.uint8)  # touches no page, but meets a limit such as `ulimit -v`
    except MemoryError:
        raise UsageError(complaint) from None


def as_number(name: str, value: Any) -> Any:
    array = np.asarray(value.tolist() if isinstance(value, Tensor) else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be a number, not {value!r}.")
    return array.item()


def plain(value: Any, name: str, as_json: bool = False) -> Any:
    """The value in a form that loads without pickle."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    if isinstance(value, dict):
        converted = copy.copy(value) if hasattr(value, "_metadata") else {}  # a state dict has its modules' versions
        converted.update({plain(key, name): plain(item, f"{name}[{key!r}]", as_json) for key, item in value.items()})
        return converted
    if isinstance(value, list | tuple):
        return (list if as_json or isinstance(value, list) else tuple)(plain(item, name, as_json) for item in value)
    if not as_json and (torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")):
        return value if torch.is_tensor(value) else torch.from_numpy(value.copy())
    require(isinstance(value, np.ndarray | np.generic | Tensor | Path), f"{name} cannot be saved: it is {type(value)}.")
    return str(value) if isinstance(value, Path) else plain(value.tolist(), name, as_json)


# ── Flags
LIMITS = {"num_envs": 100_000, "num_threads": 1024, "num_workers": 1024, "stop_return": math.inf}
FREE_FLAGS = ("total_timesteps", "device", "num_threads", "async_envs", "run_dir", "eval_every", "eval_episodes",
              "eval_envs", "eval_greedy", "checkpoint_every", "stop_return", "resume", "data", "test_data",
              "compile", "bfloat16")  # may change on --resume


@dataclass(kw_only=True)
class Args(Hyperparameters):
    opponent_depth: NonNegativeInt | None = None
    """Moves that evaluation's alpha-beta opponent looks ahead; by default the game's `opponent_depth`, or 4."""
    human: Literal["first", "second"] | None = None
    """With --play: play a game against the agent in the terminal."""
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
    eval_every: NonNegativeInt = 8_000
    """Steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: NonNegativeInt = 100
    """Games in an evaluation, in which the agent begins every other one; 0 never evaluates."""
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
    """With --play: print the games' final positions."""

    former: ClassVar[dict[str, Any]] = {}  # for a checkpoint older than a flag, if its default changes behaviour
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run
    eval_envs: ClassVar[int] = 0  # the run support reads these two, which have no meaning for a game
    video: ClassVar[None] = None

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


# ── Spaces
def describe_space(space: gym.Space) -> tuple[str, dict[str, Any]]:
    """A space as plain data, so that an agent loads without its environment and without pickle."""
    if isinstance(space, spaces.Dict):
        return "Dict", {key: describe_space(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return "Tuple", {str(i): describe_space(part) for i, part in enumerate(space)}
    names = {"Box": "low high", "Discrete": "n start", "MultiDiscrete": "nvec start", "MultiBinary": "n"}
    kind = next((kind for kind in names if isinstance(space, getattr(spaces, kind))), "")
    require(kind, f"The space {space} does not fit a network. Wrap the environment so that it gives a Box.")
    return kind, {name: torch.tensor(np.array(getattr(space, name))) for name in names[kind].split()}


def require_same_spaces(known: Sequence[Any], env: Any) -> None:
    """`known` are described spaces. Gymnasium's == would overlook the order of keys, and a change of tiny bounds."""
    def same(a: Any, b: Any) -> bool:
        if isinstance(a, Tensor):  # another processor may round a bound otherwise
            return (a.shape, a.dtype) == (b.shape, b.dtype) and torch.allclose(a.double(), b.double(), 1e-6, atol=0)
        return (a[0], list(a[1])) == (b[0], list(b[1])) and all(map(same, a[1].values(), b[1].values()))

    for old, new in zip(known, (env.observation_space, env.action_space), strict=True):
        if not same(old, describe_space(new)):
            raise UsageError(f"The environment has other spaces than the run: {new}, not {rebuild_space(*old)}.")


def rebuild_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind in ("Dict", "Tuple"):
        built = {key: rebuild_space(*part) for key, part in parts.items()}
        return spaces.Dict(list(built.items())) if kind == "Dict" else spaces.Tuple(built.values())
    first, *rest = (part.numpy()[()] for part in parts.values())  # [()] turns a 0-d array into a number
    if kind in ("Box", "MultiBinary"):
        return spaces.Box(first, rest[0], first.shape, first.dtype) if rest else spaces.MultiBinary(first.tolist())
    return (spaces.Discrete if kind == "Discrete" else spaces.MultiDiscrete)(first, start=rest[0], dtype=first.dtype)


def holds_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255


def flatten_observations(space: Any, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into float32 [batch, features]. Discrete parts become one-hot, pixels 0 to 1."""
    try:
        if space.shape is None:
            parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
            return np.hstack([flatten_observations(part, [obs[key] for obs in batch]) for key, part in parts])
        rows = np.array(batch, np.float32)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"The observation {batch[0]!r:.100} does not fit its space, {space}: {error!r}") from None
    if rows.shape[1:] != space.shape and (rows.ndim, space.shape) != (1, (1,)):  # a number may stand for one number
        raise UsageError(f"An observation has shape {rows.shape[1:]}, but its space has {space.shape}.")
    rows = rows.reshape(len(batch), -1)
    if isinstance(space, spaces.Box):
        return rows / 255 if holds_pixels(space) else rows
    count = 2 if isinstance(space, spaces.MultiBinary) else space.nvec.ravel() if space.shape else space.n
    index = rows - np.ravel(getattr(space, "start", 0))
    if (outside := (index % 1 != 0) | (index < 0) | (index >= count)).any():
        raise UsageError(f"An observation holds {rows[outside][0]:g}, which is outside its space, {space}.")
    return np.array([spaces.flatten(space, row.reshape(space.shape)) for row in rows.astype(int)], np.float32)


def as_input(agent: Agent, *observations: Any) -> Tensor:
    """Observations, as the environment gives them, to [batch, features] on the agent's device."""
    rows = flatten_observations(agent.observation_space, observations)
    require(np.isfinite(rows).all(), "The observation is not finite.")
    return torch.from_numpy(rows).to(next(agent.parameters()).device)


# ── Environments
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


def close_envs(envs: list[Any], keep: int = 0) -> None:
    while len(envs) > keep:
        envs.pop().close()


# ── Checkpoints
def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    partial, content = path.with_suffix(".partial"), plain(content, path.stem)
    try:
        partial.unlink(missing_ok=True)  # it may be a link
        with partial.open("xb") as file:
            file.write(json.dumps(content, indent=2).encode()) if path.suffix == ".json" else torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        for _ in range(100):  # Windows refuses while a reader has the file open
            with contextlib.suppress(PermissionError):
                return os.replace(partial, path)
            time.sleep(0.1)
        os.replace(partial, path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        partial.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error


def read_checkpoint(path: str | Path, mmap: bool = False) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    require(file.is_file(), f"There is no {file}. Give the path of a run that has saved one, or start a new run.")
    try:
        with zipfile.ZipFile(file) as archive:
            require(archive.testzip() is None, "A checksum is wrong.")  # torch.load would not notice
        checkpoint = torch.load(file, map_location="cpu", weights_only=True, mmap=mmap)
        script, file_format = checkpoint["script"], checkpoint["format"]
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is not a PlainRL checkpoint. Use another copy of it.") from error
    require(script == SCRIPT, f"{file} was written by {script}.py. Open it with that script.")
    require(file_format == 1, f"{file} has format {file_format}, and this script reads format 1. Use a newer script.")
    return checkpoint


def restore(part: Any, state: dict[str, Any]) -> None:
    try:
        part.load_state_dict(state)
    except (RuntimeError, ValueError, KeyError) as error:
        raise UsageError(f"The checkpoint does not fit this {type(part).__name__}. Use the script, the data and the "
                         f"--hidden-sizes in its config.json. {' '.join(str(error).split())[:200]}") from error


def warm_start(agent: Agent, weights: dict[str, Any], parts: dict[str, Any]) -> None:
    """Gives the agent saved weights. A part that was a copy of one of its modules, as a target is, stays one."""
    copies = [(part, module) for part in parts.values() for module in agent.modules() if type(part) is type(module)
              and [x.sum() for x in part.parameters()] == [x.sum() for x in module.parameters()]]
    restore(agent, weights)
    for part, module in copies:
        part.load_state_dict(module.state_dict())


def load_agent(path: str | Path) -> Agent:
    """The agent of a run folder (its latest checkpoint) or of a .pt file, on the CPU and in eval() mode."""
    checkpoint = read_checkpoint(path)
    agent = Agent(saved_args(checkpoint), *(rebuild_space(*space) for space in checkpoint["spaces"]))
    restore(agent, checkpoint["agent"])
    return agent.eval()


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def random_states(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    states = {"python": random.getstate(), "numpy": (name, np.asarray(keys).tolist(), *rest)}
    gpu = {} if device.type == "cpu" else {device.type: torch.get_device_module(device).get_rng_state(device)}
    return states | {"torch": torch.get_rng_state()} | gpu


def set_random_states(states: dict[str, Any], device: torch.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])
    if device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


# ── Evaluation and playback
def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


# ── The run
class Run(contextlib.ExitStack):
    """All that surrounds the learning: flags, the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, args: Args, env: Callable | None = None, callback: Callable | None = None) -> None:
        super().__init__()
        if args.cleanup is not None:
            args.cleanup.push(self)
        require(not (args.play or args.render or args.video), "--render and --video go with --play, not with training.")
        require(env is None or callable(env), "env must be a class or a function that makes environments, not one.")
        name = f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.folder, self.file = Path(args.resume or args.run_dir or name), Path(globals().get("__file__", SCRIPT))
        self.lock = filelock.FileLock(self.folder / ".lock", blocking=False, thread_local=False)
        require(self.folder.is_dir() or not args.resume, f"--resume takes a run folder, and {self.folder} is none.")
        if self.folder.is_dir():  # a new one is made only when nothing is left to refuse
            self.claim_folder(args)
        self.saved = read_checkpoint(self.folder) if args.resume else {}
        self.origin = self.saved or (read_checkpoint(args.init_from) if args.init_from else {})
        self.args = args = resumed_args(args, self.saved) if self.saved else new_args(args, self.origin)
        if env is not None:
            vars(args).update(factory=env, env_id=f"<{getattr(env, '__name__', 'env').strip('<>')}>")
        self.device, self.on_evaluation = choose_device(args), callback
        self.callback(set_random_states, random_states(self.device), self.device)
        self.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(args.num_threads)
        seed_everything(args.seed)
        self.envs = [make_env(args)]  # training goes on to use this one, as a simulator may open only once
        self.callback(close_envs, self.envs)
        self.observation_space, self.action_space = self.envs[0].observation_space, self.envs[0].action_space
        if self.origin:
            require_same_spaces(self.origin["spaces"], self.envs[0])
        check_setup(args, self.observation_space, self.action_space)
        self.spaces = [describe_space(self.observation_space), describe_space(self.action_space)]
        require_room(args, spaces.flatdim(self.observation_space))
        self.steps, self.eval_step = self.saved.get("steps", 0), self.saved.get("eval_step", 0)
        self.eval_returns, self.metrics = self.saved.get("eval_returns", []), self.saved.get("metrics", {})
        if not args.eval_episodes or args.eval_greedy != self.saved.get("args", {}).get("eval_greedy", True):
            self.eval_returns, self.metrics = [], {}
        self.recent_returns, self.best_return = deque(self.saved.get("recent_returns", []), maxlen=100), -math.inf
        with contextlib.suppress(UsageError, KeyError):  # the next evaluation replaces a missing or damaged one
            self.best_return = read_checkpoint(self.folder / "best.pt")["eval_return"]
        self.next_log_step, self.stop_signal, self.stopped = 0, 0, False

    def claim_folder(self, args: Args) -> None:
        """Locks it first: what another process could still change is not worth reading."""
        try:
            if (self.folder / ".lock").is_symlink():
                (self.folder / ".lock").unlink()
            self.enter_context(self.lock)
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {self.folder}. Stop it first.") from None
        except OSError as error:  # some network drives have no locks
            require(self.folder.is_dir(), f"Cannot create the run folder: {error}. Choose another --run-dir.")
        found = [name for name in ("checkpoint.pt", "best.pt", "config.json") if (self.folder / name).exists()]
        require(args.resume or not found, f"{self.folder} holds a run already. Choose another --run-dir"
                + (", or continue it with --resume." if "checkpoint.pt" in found else "."))

    @contextlib.contextmanager
    def training(self, agent: Agent, **parts: Any) -> Iterator[Any]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.agent, self.parts, status = self.args, agent, {"agent": agent, **parts}, "failed"
        with self:
            if self.saved:
                for name, part in self.parts.items():
                    restore(part, self.saved.pop(name, {}))
                set_random_states(self.saved["random_states"], self.device)
            elif self.origin:
                warm_start(agent, self.origin["agent"], parts)
            self.origin, envs = {}, start_envs(self)
            self.open_folder()
            try:
                yield envs
                self.save()
                if not args.eval_episodes:
                    self.report()
                elif self.eval_step < self.steps or len(self.eval_returns) != args.eval_episodes:
                    self.evaluate()
                    self.save()
                status = "stopped" if self.stopped else "solved" if self.solved() else "finished"
            except (KeyboardInterrupt, SystemExit) as error:
                if isinstance(error, SystemExit) and not self.stop_signal:
                    raise RuntimeError("Something, perhaps the environment, called sys.exit in training.") from error
                self.save()
                status = "interrupted"
                again = [word for name in ("env_id", "reward") if ".py:" in getattr(args, name, "")
                         for word in (as_flag(name), getattr(args, name))]
                command = shlex.join([sys.executable, str(self.file), "--resume", str(self.folder), *again])
                self.say("Saved. Continue with: " + (command.replace("'", '"') if os.name == "nt" else command))
                raise
            except RuntimeError:
                self.snapshot()  # names a weight that is not finite, at which a distribution fails to sample
                raise
            finally:
                self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status,
                               "steps": self.steps, "train_seconds": self.train_seconds(),
                               "eval_returns": self.eval_returns, "metrics": self.metrics}
                write_atomically(self.folder / "result.json", self.result)
                self.say(f"{status.capitalize()} at step {self.steps:,}, after {self.train_seconds():.1f} s of "
                         f"training. The run is in {self.folder}")

    def open_folder(self) -> None:
        self.claim_folder(self.args)
        for number in (signal.SIGINT, signal.SIGTERM):
            with contextlib.suppress(ValueError):  # only the main thread can catch signals
                self.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.started_at = time.monotonic() - self.saved.get("train_seconds", 0.0)
        self.save()  # first, so that a folder with a config.json can be resumed
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "tyro", "tensorboard")}
        write_atomically(self.folder / "config.json", asdict(self.args) | {
            "script": SCRIPT, "file": self.file.name, "versions": {"python": sys.version.split()[0]} | versions})
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.enter_context(SummaryWriter(  # the purge voids what a killed run logged after its save
            str(self.folder), purge_step=self.steps + 1, max_queue=1000, flush_secs=10))
        self.bar = self.enter_context(tqdm(total=self.args.total_timesteps, initial=self.steps, disable=None,
                                           unit="step", unit_scale=True, leave=False))
        self.say(f"Training {SCRIPT} on {self.args.env_id} ({self.device}) in {self.folder}, from step "
                 f"{self.steps:,}. Schedules span the budget of {self.args.total_timesteps:,}.")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates, saves and shows progress when each is due."""
        self.obey_signals()
        every = self.args.eval_episodes and self.args.eval_every
        if every and self.steps // every > self.eval_step // every:
            self.evaluate()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_every:
            self.save()
        if self.bar.disable and time.monotonic() - self.printed_at >= 30:
            self.report()
        self.bar.set_postfix_str(self.progress(), refresh=False)
        self.bar.update(self.steps - self.bar.n)
        return not (self.stopped or self.solved()) and self.steps + steps <= self.args.total_timesteps

    def solved(self) -> bool:
        goal, episodes = self.args.stop_return, self.args.eval_episodes
        returns = self.eval_returns if episodes else self.recent_returns if len(self.recent_returns) == 100 else []
        return self.metrics.get("solved") == 1 or bool(goal is not None and returns and np.mean(returns) >= goal)

    def train_seconds(self) -> float:
        return time.monotonic() - self.started_at

    def log(self, losses: dict[str, Any]) -> None:
        """Takes floats and tensors, and stops on one that is not finite. Writes them at most every 1,000 steps."""
        values = {name: loss.item() if isinstance(loss, Tensor) else float(loss) for name, loss in losses.items()}
        if broken := [name for name, value in values.items() if not math.isfinite(value)]:
            raise FloatingPointError(f"The loss is not finite at step {self.steps}: {', '.join(broken)}.")
        if values and self.steps >= self.next_log_step:
            self.next_log_step = self.steps + 1000
            self.write_scalars(values, "losses/")
            self.write_scalars({"charts/SPS": self.steps / self.train_seconds()})

    def write_scalars(self, scalars: dict[str, Any], prefix: str = "") -> None:
        for name, value in scalars.items():
            self.events.add_scalar(f"{prefix}{name}", value, self.steps)

    def log_episodes(self, episodes: list[tuple[float, int, dict[str, Any]]]) -> None:
        """Logs the means of those that ended at this step, since TensorBoard keeps one point for a step."""
        figures = defaultdict(list)
        for total, length, metrics in episodes:
            self.recent_returns.append(total)
            for name, value in ((metrics or {}) | {"episodic_return": total, "episodic_length": length}).items():
                figures[name].append(as_number(f"The metric {name}", value))
        self.write_scalars({name: math.fsum(x) / len(x) for name, x in figures.items() if name != "SPS"}, "charts/")

    def progress(self) -> str:
        recent = self.recent_returns
        return f"training return {sum(recent) / len(recent):8.2f}" if recent else ""

    def report(self, news: str = "") -> None:
        self.say(f"step {self.steps:>9,}  {self.steps / self.train_seconds():6.0f} steps/s  {self.progress()}{news}")

    def say(self, text: str) -> None:
        tqdm.write(text)
        sys.stdout.flush()
        self.printed_at = time.monotonic()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Meanwhile the agent is in eval() mode, and training's clock and random streams stand still."""
        began, states = time.monotonic(), random_states(self.device)
        modes = {module: module.training for module in self.agent.modules()}
        try:
            self.agent.eval()
            yield
        finally:
            for module, mode in modes.items():
                module.training = mode
            set_random_states(states, self.device)
            self.started_at += time.monotonic() - began

    def evaluate(self) -> None:
        with self.paused():
            self.eval_returns, self.metrics = evaluate(self.agent, self.args, self.steps, self.obey_signals)
        self.eval_step, mean = self.steps, float(np.mean(self.eval_returns))
        scalars = self.metrics | {"return": mean, "train_seconds": self.train_seconds()}
        self.write_scalars({name: np.mean(value) for name, value in scalars.items()}, "eval/")
        self.report(f"  {'greedy' if self.args.eval_greedy else 'sampled'} return {mean:8.2f}{listed(self.metrics)}")
        if mean >= self.best_return:
            self.best_return = mean
            write_atomically(self.folder / "best.pt", self.snapshot() | {"eval_return": mean})
        with self.paused():
            seed_everything(self.args.seed + self.steps)  # or the callback would draw the same numbers every time
            verdict: Any = self.on_evaluation and self.on_evaluation(self)
        self.stopped = self.stopped or (verdict.tolist() if hasattr(verdict, "tolist") else verdict) is False

    def snapshot(self) -> dict[str, Any]:
        """What `load_agent` needs."""
        weights = self.agent.state_dict()
        require_finite("agent's weight", [x.sum().item() for x in weights.values() if torch.is_tensor(x)], self.steps)
        return {"format": 1, "script": SCRIPT, "args": asdict(self.args) | {"run_dir": None, "resume": None},
                "home": self.args.home or os.getcwd(), "spaces": self.spaces, "agent": weights, "steps": self.steps}

    def save(self) -> None:
        state = {"train_seconds": self.train_seconds(), "eval_step": self.eval_step, "eval_returns": self.eval_returns,
                 "metrics": self.metrics, "recent_returns": list(self.recent_returns),
                 "random_states": random_states(self.device)}
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.folder / "checkpoint.pt", self.snapshot() | state | parts)
        self.saved_at = time.monotonic()

    def note_signal(self, number: int, _frame: object) -> None:
        """A second Ctrl-C quits at once. A SIGTERM often comes twice, so a second one leaves a moment to save."""
        if self.stop_signal:
            quitting = threading.Timer(0 if number == signal.SIGINT else 3, os._exit, [128 + number])
            self.callback(quitting.cancel)
            quitting.start()
        else:
            self.stop_signal, self.signalled_at = number, time.monotonic()

    def obey_signals(self, *_: Any, patience: float = 0.0) -> None:
        """Called when no update is half done. A rollout gets some seconds of patience, to end and be learned from."""
        if self.stop_signal and time.monotonic() - self.signalled_at >= patience:
            raise KeyboardInterrupt if self.stop_signal == signal.SIGINT else SystemExit(128 + self.stop_signal)


# ── Tic-tac-toe and Connect Four
@functools.cache
def lines_through(rows: int, columns: int, length: int) -> list[list[int]]:
    """For each cell, the winning lines that hold it. A set of cells is a number, with a bit for each."""
    lines = [sum(1 << (row + i * down) * columns + column + i * right for i in range(length))
             for row in range(rows) for column in range(columns) for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
             if row + (length - 1) * down < rows and 0 <= column + (length - 1) * right < columns]
    return [[line for line in lines if line >> cell & 1] for cell in range(rows * columns)]


class TicTacToe:
    """A move is a cell, counted row by row."""

    rows, columns, length, num_moves, opponent_depth = 3, 3, 3, 9, 9
    mine, theirs, lost = 0, 0, False  # the cells of the player to move, the other's, and whether those make a line

    def cell(self, move: int) -> int:
        return move

    def legal_moves(self) -> Sequence[int]:
        taken = self.mine | self.theirs
        return [move for move in range(self.num_moves) if not taken >> move & 1]

    def after(self, move: int) -> Self:
        position, cell = type(self)(), self.cell(move)
        position.mine, position.theirs = self.theirs, (stones := self.mine | 1 << cell)
        position.lost = any(line & stones == line for line in lines_through(self.rows, self.columns, self.length)[cell])
        return position

    def outcome(self) -> float | None:
        return -1.0 if self.lost else 0.0 if (self.mine | self.theirs).bit_count() == self.rows * self.columns else None

    def observation(self) -> np.ndarray:
        cells = self.rows * self.columns
        bits = np.frombuffer((self.theirs << cells | self.mine).to_bytes(cells // 4 + 1, "little"), np.uint8)
        return np.unpackbits(bits, count=2 * cells, bitorder="little").reshape(2, self.rows, self.columns)

    def __str__(self) -> str:
        """X moves first. Where a move can be made, its number stands."""
        mine, theirs = self.observation().reshape(2, -1).astype(bool)
        marks = np.select([mine, theirs], list("XO" if mine.sum() == theirs.sum() else "OX"), ".")
        for move in self.legal_moves() if self.outcome() is None else ():
            marks[self.cell(move)] = str(move)
        return "\n".join(map(" ".join, marks.reshape(self.rows, self.columns)))


class ConnectFour(TicTacToe):
    """A move is a column, in which the stone falls to the lowest free cell."""

    rows, columns, length, num_moves, opponent_depth = 6, 7, 4, 7, 4

    def cell(self, move: int) -> int:
        taken, cell = self.mine | self.theirs, (self.rows - 1) * self.columns + move
        while taken >> cell & 1:
            cell -= self.columns
        return cell


# ── This script's own
MOVE_CAP = 10_000
GAME_PARTS = ("num_moves", "legal_moves", "after", "outcome", "observation")


def require_one_update(args: Args) -> None:
    require(updates_due(args.total_timesteps - args.total_timesteps % args.num_envs, args),
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it, or lower "
            f"--learning-starts ({args.learning_starts}) or --num-envs.")


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require(not args.human, "--human goes with --play, not with training.")
    fit_defaults(args, [require_one_update], learning_starts=0, num_envs=4)
    require_memory(4 * args.buffer_size * (spaces.flatdim(observation_space) + spaces.flatdim(action_space) + 1))
    require_memory(500 * args.num_envs * args.simulations, "--num-envs or --simulations")


class GameClass(type):
    """Any class with a game's methods counts as a subclass of GameLike."""

    def __subclasscheck__(cls, other: type) -> bool:
        return all(hasattr(other, name) for name in GAME_PARTS[1:])


def make_env(args: Args) -> Any:
    """The game's spaces, with its first position as `start`."""
    maker = find_maker(args, args.env_id.rpartition(":")[0], GameClass("GameLike", (), {}))
    built_in = ", ".join(game.__name__ for game in (TicTacToe, ConnectFour))
    require(maker, f"--env-id must be {built_in} or file.py:GameClass, not {args.env_id}.")
    try:
        start = maker(**args.env_kwargs)
    except Exception as error:
        refuse_mistake(args, error, args.env_kwargs)
        raise
    missing = [name for name in GAME_PARTS if not hasattr(start, name)]
    require(not missing, f"{args.env_id} is not a game: it has no {', '.join(missing)}.")
    require(start.outcome() is None, f"{args.env_id} is over before it begins: `outcome` must be None until its end.")
    env, seen = cast(Any, gym.Env)(), np.array(start.observation())
    env.start, env.action_space = start, spaces.Discrete(start.num_moves)
    env.observation_space = spaces.Box(-np.inf, np.inf, seen.shape)
    for move in list(start.legal_moves())[:1]:
        following = start.after(move)
        require(following is not None and following is not start and np.array_equal(start.observation(), seen),
                f"`after` of {args.env_id} must return a new position, and leave its own as it is.")
    return env


def illegal_logits(nodes: Sequence[Node], logits: Tensor) -> Tensor:
    """What to add to [nodes, moves], so that only the legal moves keep any probability."""
    columns = np.array([move for node in nodes for move in node.moves])
    counts = [len(node.moves) for node in nodes]
    require(min(counts), "A position has no legal move, and no outcome. If a player may pass, make that a move.")
    require(columns.dtype.kind in "iu" and columns.min() >= 0 and columns.max() < logits.shape[1],
            f"Legal moves must be whole numbers from 0 to num_moves - 1, which is {logits.shape[1] - 1}.")
    if not logits.isfinite().all():
        raise FloatingPointError("The network's output is not finite.")
    added = np.full(logits.shape, -np.inf, np.float32)
    added[np.repeat(np.arange(len(nodes)), counts), columns] = 0
    return torch.from_numpy(added).to(logits.device)


def checked_outcome(position: Game, moves: int) -> float | None:
    outcome = position.outcome()
    require(outcome is None or -1 <= outcome <= 1, f"A game's outcome must be from -1 to 1, not {outcome!r}.")
    require(moves < MOVE_CAP, f"A game has lasted {MOVE_CAP:,} moves. Let `outcome` call a long one a draw.")
    return None if outcome is None else float(outcome)


class SelfPlay:
    """The games under way: each one's position, and the searched roots of its earlier ones."""

    def __init__(self, run: "Run") -> None:
        self.run, self.start = run, run.envs[0].start
        self.positions = [self.start] * run.args.num_envs
        self.histories: list[list[Node]] = [[] for _ in self.positions]

    def step(self, roots: list[Node], moves: list[int]) -> list[tuple[list[Node], float]]:
        """Makes a move in each game. Returns the roots and the final outcome of those that end, and restarts them."""
        ended = []
        for i, (root, move) in enumerate(zip(roots, moves, strict=True)):
            root.children.clear()
            self.histories[i].append(root)
            self.positions[i] = root.position.after(move)
            if (outcome := checked_outcome(self.positions[i], len(self.histories[i]))) is not None:
                ended.append((self.histories[i], outcome))
                self.positions[i], self.histories[i] = self.start, []
        self.run.steps += len(moves)
        self.run.log_episodes([(last * (-1) ** len(history), len(history), {}) for history, last in ended])
        return ended


def start_envs(run: "Run") -> SelfPlay:
    return SelfPlay(run)


def alpha_beta(position: Game, depth: int, low: float = -math.inf, high: float = math.inf) -> tuple[float, Any]:
    """The value for the player to move, and a random one of the best moves.

    It sees only the outcomes within `depth` moves. Among equal ones, it prefers a quick win and a slow loss.
    """
    if (outcome := position.outcome()) is not None:
        return outcome * (1 + depth * 1e-6), None
    best: tuple[float, Any] = -math.inf, None
    moves = list(position.legal_moves())
    for move in random.sample(moves, len(moves)):
        if not depth:
            return 0.0, move
        value = -alpha_beta(position.after(move), depth - 1, -high, -max(low, best[0]))[0]
        best = (value, move) if value > best[0] else best
        if value >= high:
            break
    return best


def evaluate(agent: Agent, args: Args, at_step: int = 0,
             on_move: Callable[[], Any] = lambda: None) -> tuple[list[float], dict[str, Any]]:
    """Outcomes against alpha-beta. The agent begins the games with even numbers."""
    seed_everything(args.seed + 2**31)
    env = make_env(args)
    require_same_spaces([describe_space(agent.observation_space), describe_space(agent.action_space)], env)
    depth = getattr(env.start, "opponent_depth", 4) if args.opponent_depth is None else args.opponent_depth
    positions, returns, turn = dict.fromkeys(range(args.eval_episodes), env.start), np.zeros(args.eval_episodes), 0
    while positions:
        ours = [i for i in positions if i % 2 == turn % 2]
        moves = dict(zip(ours, agent.act_on_many([positions[i] for i in ours], args.eval_greedy) if ours else [],
                         strict=True))
        turn += 1
        for i in list(positions):
            on_move()
            positions[i] = positions[i].after(moves[i] if i in moves else alpha_beta(positions[i], depth)[1])
            if (outcome := checked_outcome(positions[i], turn)) is not None:
                returns[i], last = (-outcome if i in moves else outcome) + 0.0, positions.pop(i)
                if args.render:
                    print(f"{last}\nMoving {'second' if i % 2 else 'first'}, the agent gets {returns[i]:g}.\n")
    shares = {"win_rate": returns > 0, "draw_rate": returns == 0, "loss_rate": returns < 0}
    return returns.tolist(), {name: float(games.mean()) for name, games in shares.items()}


def ask_move(position: Game) -> int | None:
    """None if the person quits."""
    legal = {str(move): move for move in position.legal_moves()}
    try:
        while (answer := input(f"Your move ({', '.join(legal)}, or q to quit): ").strip()) not in (*legal, "q"):
            print(f"{answer!r} is not a legal move.")
    except EOFError:
        return None
    return legal.get(answer)


def play_human(agent: Agent, args: Args) -> None:
    env, humans_turn = make_env(args), args.human == "first"
    require_same_spaces([describe_space(agent.observation_space), describe_space(agent.action_space)], env)
    position = env.start
    while (outcome := position.outcome()) is None:
        if humans_turn:
            print(f"\n{position}")
            if (move := ask_move(position)) is None:
                return
        else:
            print(f"The agent plays {(move := agent.act(position, args.eval_greedy))}.")
        position, humans_turn = position.after(move), not humans_turn
    print(f"\n{position}")
    print("A draw." if not outcome else "You win." if (outcome > 0) == humans_turn else "You lose.")


def play(args: Args, path: str) -> None:
    agent, args.eval_episodes = load_agent(path).to(choose_device(args)), args.eval_episodes or Args.eval_episodes
    agent.simulations, agent.c_puct = args.simulations, args.c_puct
    if args.human:
        return play_human(agent, args)
    returns, metrics = evaluate(agent, args)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} games{listed(metrics)}")


# ── The ways in
def closing_its_run(train: Callable[..., Any]) -> Callable[..., Any]:
    """`run.training` closes a run. This does so too if an error comes first, as from an edit to the networks."""
    @functools.wraps(train)
    def guarded(args: Args, *more: Any, **options: Any) -> Any:
        args = copy.copy(args)
        with contextlib.ExitStack() as args.cleanup:
            return train(args, *more, **options)

    return guarded


train = closing_its_run(train)


def parse_flags() -> Args:
    def whole_number(text: str) -> float:
        return int(text) if text.lstrip("-").isdigit() else float(text)  # such as 1e6; `checked` refuses a fraction

    def rule(flag: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
        if flag.type is not int and get_origin(flag.type) is not dict:
            return None
        metavar, parse = ("INT", whole_number) if flag.type is int else ("JSON", json.loads)
        return tyro.constructors.PrimitiveConstructorSpec(
            1, metavar, lambda words: parse(words[0]), lambda _: True, lambda value: [json.dumps(value)])

    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(rule)
    args = tyro.cli(Args, description=Hyperparameters.__doc__, registry=registry)
    args.given = [word[2:].partition("=")[0].replace("-", "_").removeprefix("no_") for word in sys.argv
                  if word.startswith("--")]
    return args


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe has no γ
    atexit.register(gc.freeze)  # or the exit spends most of a second collecting PyTorch's modules
    args = parse_flags()
    try:
        if args.play:
            require(not (args.resume or args.init_from), "--play goes without --resume and --init-from.")
            args = saved_args(read_checkpoint(path := args.play), **{"device": "auto"} | given_flags(args))
            torch.set_num_threads(args.num_threads)
            play(args, path)
        else:
            train(args)
    except (UsageError, gym.error.DependencyNotInstalled, FloatingPointError, OSError) as error:
        failure = isinstance(error, FloatingPointError | OSError)
        ours = traceback.extract_tb(error.__traceback__)[-1].filename == main.__code__.co_filename
        if failure and not ours and getattr(error, "errno", 0) not in (errno.ENOSPC, errno.EFBIG):
            raise  # from the environment's own code, which the traceback points to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if failure else 2)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not re.search("allocate memory|(enough|out of) memory", str(error)):
            raise
        print("Error: The memory ran out. Lower a size, such as that of a layer, a batch or a buffer.", file=sys.stderr)
        sys.exit(2)
    except (KeyboardInterrupt, SystemExit) as error:
        sys.exit(getattr(error, "code", 130) or "Error: The environment called sys.exit.")


if __name__ == "__main__":
    main()
