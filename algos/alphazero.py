# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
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
import random
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Annotated, Any, Literal, Protocol, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]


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


class Hyperparameters(BaseModel):
    """Learns a game for two players by self-play: tic-tac-toe, Connect Four or your own."""

    env_id: str = "TicTacToe"  # TicTacToe, ConnectFour, or file.py:GameClass.
    total_timesteps: PositiveInt = 32_000  # The budget of moves in self-play, summed over the games.
    learning_rate: PositiveFloat = 2e-3  # AdamW's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    weight_decay: NonNegativeFloat = 0.05  # AdamW's weight decay.
    simulations: PositiveInt = 64  # Simulations in the search for each move.
    c_puct: PositiveFloat = 4.0  # c, the weight of the prior against the values found.
    noise_concentration: PositiveFloat = 1.0  # α of the Dirichlet noise; about 10 / the number of legal moves.
    noise_fraction: Fraction = 0.5  # ε, the noise's share of the prior at the root.
    sampled_moves: NonNegativeInt = 10  # A game's first moves are drawn by their visits; later ones have the most.
    batch_size: PositiveInt = 256  # Positions in each update.
    buffer_size: PositiveInt = 50_000  # Positions that the buffer holds.
    learning_starts: NonNegativeInt = 1_000  # Moves before the first update.
    updates_per_step: PositiveFloat = 0.1  # Updates for each move.
    num_envs: PositiveInt = 64  # Games played side by side.
    hidden_sizes: list[PositiveInt] = [128, 128]  # Layer widths of the network.

    def updates_due(self, steps: int) -> int:  # how many the first `steps` environment steps have earned
        return int(max(0, steps - self.learning_starts) * self.updates_per_step)


class UsageError(gym.error.Error, ValueError): ...  # a mistake that the user can mend, shown without a traceback


def require(condition: object, complaint: str, error: type[Exception] = UsageError) -> None:
    if not condition:
        raise error(complaint)


def as_numbers(name: str, batch: Sequence[Any], shape: tuple[int, ...] = (), finite: bool = True) -> np.ndarray:
    """A copy as [batch, *shape]. An item of the batch may be a number, a list, an array or a tensor."""
    try:
        x = np.concatenate([batch] if hasattr(batch, "ndim") else batch, None, dtype=float).reshape(len(batch), *shape)
    except (TypeError, ValueError):
        raise UsageError(f"The {name} must be numeric, with shape {shape}, and not {batch!r:.100}.") from None
    require(not finite or np.isfinite(x).all(), f"The {name} is not finite.", FloatingPointError)
    return x


def flatten(space: Any, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into [batch, features]. Discrete parts become one-hot, and pixels run from 0 to 1."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten(part, [obs[key] for obs in batch]) for key, part in parts])
    rows = as_numbers("observation", batch, space.shape)
    require(np.shape(batch[0]) in (space.shape, ()), "An observation has another shape than its space.")
    if isinstance(space, spaces.Box):
        return (rows / 255 if space.dtype == np.uint8 and space.high.min() == 255 else rows).reshape(len(rows), -1)
    require(all(not np.any(x % 1) and x.astype(space.dtype) in space for x in rows), "An observation is out of range.")
    return np.array([spaces.flatten(space, x) for x in rows.astype(space.dtype)])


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

    def sample(self, batch_size: int, device: torch.device | str = "cpu") -> list[Tensor]:
        rows = torch.randint(min(self.added, self.capacity), [batch_size])
        return [column[rows].to(device) for column in self.columns]

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added, "columns": [column[: self.added].clone() for column in self.columns]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        for column, saved in zip(self.columns, state["columns"], strict=True):
            column[: len(saved)] = saved


def illegal_logits(nodes: Sequence[Node], logits: Tensor) -> Tensor:
    """What to add to [nodes, moves], so that only the legal moves keep any probability."""
    columns = np.array([move for node in nodes for move in node.moves])
    counts = [len(node.moves) for node in nodes]
    require(min(counts), "A position has no legal move, and no outcome. If a player may pass, make that a move.")
    require(columns.dtype.kind in "iu" and columns.min() >= 0 and columns.max() < logits.shape[1],
            f"Legal moves must be whole numbers from 0 to num_moves - 1, which is {logits.shape[1] - 1}.")
    require(logits.isfinite().all(), "The network's output is not finite.", FloatingPointError)
    added = np.full(logits.shape, -np.inf, np.float32)
    added[np.repeat(np.arange(len(nodes)), counts), columns] = 0
    return torch.from_numpy(added).to(logits.device)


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
        rows = flatten(self.observation_space, [node.position.observation() for node in nodes])
        return torch.from_numpy(rows.astype("f")).to(next(self.parameters()))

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


def checked_outcome(position: Game, moves: int) -> float | None:
    outcome = position.outcome()
    require(outcome is None or -1 <= outcome <= 1, f"A game's outcome must be from -1 to 1, not {outcome!r}.")
    require(moves < 10_000, "A game has lasted 10,000 moves. Let `outcome` call a long one a draw.")
    return None if outcome is None else float(outcome)


class SelfPlay:
    """The games under way: each one's position, and the searched roots of its earlier ones."""

    def __init__(self, start: Game, count: int) -> None:
        self.start, self.positions = start, [start] * count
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
        return ended


def update(agent: Agent, optimizer: torch.optim.Optimizer, obs: Tensor, visit_share: Tensor,
           outcome: Tensor) -> dict[str, Tensor]:
    logits, value = agent(obs)
    policy_loss, value_loss = search_losses(logits, value, visit_share, outcome)
    optimizer.zero_grad()
    (policy_loss + value_loss).backward()
    optimizer.step()
    return {"policy_loss": policy_loss, "value_loss": value_loss}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    if not args.updates_due(args.total_timesteps - args.total_timesteps % args.num_envs):  # a very short run
        vars(args).update({"learning_starts": 0, "num_envs": 4} | args.model_dump(exclude_unset=True))
    require(args.updates_due(args.total_timesteps - args.total_timesteps % args.num_envs),
            "--total-timesteps must pass --learning-starts.")
    agent, games = run.agent, SelfPlay(run.start, args.num_envs)
    buffer = PositionBuffer(args.buffer_size, spaces.flatdim(agent.observation_space), run.start.num_moves)
    optimizer = torch.optim.AdamW(agent.parameters(), args.learning_rate, weight_decay=args.weight_decay, fused=True)

    def noise(priors: list[float]) -> list[float]:
        return with_dirichlet_noise(priors, args.noise_concentration, args.noise_fraction)

    with run.training(optimizer=optimizer, buffer=buffer):
        while run.continues(args.num_envs):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Search in each game.
            roots = tree_search(games.positions, agent.judge, args.simulations, args.c_puct, noise)

            # 4. Move, and store the games that end.
            moves = [root.sampled() if len(history) < args.sampled_moves else root.most_visited()
                     for root, history in zip(roots, games.histories, strict=True)]
            for history, outcome in (ended := games.step(roots, moves)):
                buffer.add_game(history, agent.observe(history), outcome)
            run.note_episodes(len(moves), [{"episodic_return": last * (-1) ** len(history),
                                            "episodic_length": len(history)} for history, last in ended])

            # 5. Make the updates that are due, once there is a game to learn from.
            due = args.updates_due(run.steps) - args.updates_due(run.steps - args.num_envs)
            for _ in range(due if buffer.added else 0):
                run.log(update(agent, optimizer, *buffer.sample(args.batch_size, run.device)))


# ── Tic-tac-toe and Connect Four
@cache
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


def alpha_beta(position: Game, depth: int, low: float = -math.inf, high: float = math.inf) -> tuple[float, Any]:
    """Evaluation's opponent. The value for the player to move, and a random one of the best moves.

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


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
import runpy
import signal
import sys
import time
import zipfile
from pathlib import Path

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "alphazero"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    env_kwargs: dict[str, Any] = {}  # A JSON object of arguments for the game's class.
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: print the games' final positions.
    human: Literal["first", "second"] | None = None  # With --play: play a game against the agent in the terminal.
    opponent_depth: NonNegativeInt | None = None  # Moves that evaluation's opponent looks ahead; the game's own, or 4.
    eval_every: NonNegativeInt = 8_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 100  # Games in an evaluation; 0 never evaluates.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.


def extra(name: str, needed: bool = True) -> Any:
    """A module for what only some runs need. It is installed with PlainRL, and in a checkout it lies by this file."""
    sys.path += {os.path.dirname(extra.__code__.co_filename)} - set(sys.path)
    found = importlib.util.find_spec("plainrl_extras")
    require(found or not needed, f"This needs plainrl_extras.{name}. Install the plainrl package, which has it.")
    return found and importlib.import_module(f"plainrl_extras.{name}")


@contextlib.contextmanager
def seeded(seed: int, threads: int = 1) -> Iterator[None]:
    """Seeds the global generators, and afterwards leaves them as they were. Rounding depends on the threads too."""
    with contextlib.ExitStack() as undo, torch.random.fork_rng(range(torch.cuda.device_count())):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.manual_seed(seed)
        torch.set_num_threads(threads)
        yield


def env_maker(args: Args, env: Callable | None = None) -> Callable:
    """Makes first positions from `env` or, by their id, from a file or a class of this script."""
    file, _, name = args.env_id.rpartition(":")
    sys.path += sorted({os.path.abspath(Path(file).parent), os.getcwd()} - set(sys.path)) if file else []
    own = {name: kind for name, kind in globals().items() if hasattr(kind, "legal_moves")}
    makers = runpy.run_path(file) if file.endswith(".py") and Path(file).is_file() else own
    require(env or name in makers, f"--env-id must be TicTacToe, ConnectFour or file.py:GameClass, not {args.env_id}.")
    return partial(env or makers[name], **args.env_kwargs)


def spaces_of(game: Game) -> list[gym.Space]:
    return [spaces.Box(-np.inf, np.inf, np.shape(game.observation())), spaces.Discrete(game.num_moves)]


def first_position(make: Callable, known: Any) -> Game:
    """It must be a game's, with the `known` spaces."""
    start, parts = make(), ("num_moves", "legal_moves", "after", "outcome", "observation")
    missing = [name for name in parts if not hasattr(start, name)]
    require(not missing, f"{type(start).__name__} is not a game: it has no {', '.join(missing)}.")
    require(start.outcome() is None, "The game is over before it begins: `outcome` must be None until its end.")
    seen, found = np.array(start.observation()), spaces_of(start)
    for following in map(start.after, list(start.legal_moves())[:1]):
        require(following is not None and following is not start and np.array_equal(start.observation(), seen),
                "A game's `after` must return a new position, and leave its own as it is.")
    require(str(known or found) == str(found), f"The game has other spaces than the run: {found}, not {known}.")
    return start


def means(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: [row[name] for row in rows if name in row] for name in sorted(set().union(*rows))}
    return {key: as_numbers(f"metric {key}", x, np.shape(x[0]), False).mean(0).tolist() for key, x in columns.items()}


def evaluate(agent: Agent, start: Game, args: Args, on_step: Callable) -> tuple[list[float], dict[str, float]]:
    """Outcomes against alpha-beta. The agent begins the games with even numbers."""
    depth = getattr(start, "opponent_depth", 4) if args.opponent_depth is None else args.opponent_depth
    positions, returns, turn = dict.fromkeys(range(args.eval_episodes), start), np.zeros(args.eval_episodes), 0
    with seeded(args.seed + 2**31, args.num_threads):
        while positions:
            ours = [i for i in positions if i % 2 == turn % 2]
            moves = dict(zip(ours, agent.act_on_many([positions[i] for i in ours], args.eval_greedy) if ours else [],
                             strict=True))
            turn += 1
            for i in list(positions):
                on_step()
                positions[i] = positions[i].after(moves[i] if i in moves else alpha_beta(positions[i], depth)[1])
                if (outcome := checked_outcome(positions[i], turn)) is not None:
                    returns[i], last = (-outcome if i in moves else outcome) + 0.0, positions.pop(i)
                    if args.render:
                        print(f"{last}\nMoving {'second' if i % 2 else 'first'}, the agent gets {returns[i]:g}.\n")
    shares = {"win_rate": returns > 0, "draw_rate": returns == 0, "loss_rate": returns < 0}
    return returns.tolist(), {name: float(games.mean()) for name, games in shares.items()}


def plain(value: Any, array: Callable = torch.tensor) -> Any:
    """The value in a form that loads without pickle. A space becomes its kind and its parts."""
    if isinstance(value, gym.Space) and value.is_np_flattenable and not isinstance(value, spaces.Text | spaces.OneOf):
        parts = {name: x for name, x in vars(value).items() if name in ("low", "high", "n", "nvec", "start", "dtype")}
        return repr(value).partition("(")[0], plain(getattr(value, "spaces", parts))
    if isinstance(value, dict):
        return {plain(key): plain(item, array) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, array) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return array(value.copy()) if isinstance(value, np.ndarray) else value.item()
    require(isinstance(value, int | float | str | Tensor | Path | np.dtype | None), f"Cannot save a {type(value)}.")
    return str(value) if isinstance(value, Path | np.dtype) else value


def rebuild_space(kind: str, parts: Any) -> gym.Space:
    if kind in ("Dict", "Tuple"):
        return (spaces.Dict([(key, rebuild_space(*part)) for key, part in parts.items()]) if kind == "Dict"
                else spaces.Tuple(rebuild_space(*part) for part in parts))
    given = {name: part.numpy() if isinstance(part, Tensor) else part for name, part in parts.items()}
    return spaces.MultiBinary(given["n"]) if kind == "MultiBinary" else getattr(spaces, kind)(**given)


def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    draft, content = path.with_suffix(".partial"), plain(content)
    draft.unlink(missing_ok=True)  # it may be a link
    try:
        with draft.open("xb") as file:
            file.write(json.dumps(content, indent=2).encode()) if path.suffix == ".json" else torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # PyTorch reports a failed write as a RuntimeError
        draft.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error
    draft.replace(path)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    try:
        require(not zipfile.ZipFile(file).testzip(), "a checksum is wrong")  # torch.load would not notice
        saved = torch.load(file, map_location="cpu", weights_only=True, mmap=os.name != "nt")
        require(saved["script"] == SCRIPT and saved["format"], f"it was written by {saved['script']}.py")
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is no checkpoint of {SCRIPT}.py: {error!s:.80}") from error
    saved = saved if saved["format"] == 2 else extra("upgrade").upgrade(saved)
    return saved | {"spaces": [rebuild_space(*space) for space in saved["spaces"]]}


def saved_args(saved: dict[str, Any], given: dict[str, Any]) -> Args:
    """A checkpoint's settings, under the flags that the user gave. A checkpoint never chooses code to run."""
    old, new = saved["env_id"], given.get("env_id", saved["env_id"])
    require("env_id" in given or not {*":<"} & {*old}, "Making this run's environment runs code. If you trust "
            f"it, give {'env= again, or --env-id' if '<' in old else '--env-id ' + old}")
    if "<" in old + new or Path(old).name == Path(new).name:  # the same one, whose file may have moved
        saved = saved | {"env_id": new}
        given = given | {"env_kwargs": saved["env_kwargs"] | given.get("env_kwargs", {})}
    for name in {*Hyperparameters.model_fields, "seed", "env_kwargs"} & given.keys() - {"total_timesteps"}:
        require(not given.get("resume") or given[name] == saved.get(name), f"--{name} cannot change.".replace("_", "-"))
    return Args.model_validate(saved | dict.fromkeys(["run_dir", "resume", "init_from", "play"]) | given)


@seeded(0)
def load_agent(path: str | Path | dict[str, Any]) -> Agent:
    """The agent of a run folder or of a .pt file, on the CPU and in eval() mode."""
    saved = path if isinstance(path, dict) else read_checkpoint(path)
    agent = Agent(Args(**saved["args"]), *saved["spaces"]).eval()
    agent.load_state_dict(saved["agent"])
    conduct = [torch.column_stack(agent(obs)).tolist() for obs in saved.get("examples", ())]
    require(np.allclose(conduct, saved.setdefault("conduct", conduct), 1e-3, 1e-3, equal_nan=True),
            "This script does not act as the run did, so it has other networks. Use the copy that trained it.")
    return agent


class Run:
    """All that surrounds the learning: the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, stack: contextlib.ExitStack, flags: dict[str, Any], env: Any, callback: Any) -> None:
        resume, name = flags.get("resume"), f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}"
        self.stack, self.callback, self.folder = stack, callback, Path(resume or flags.get("run_dir") or name)
        if resume and self.folder.exists():
            self.lock_folder()  # first: what another process could still change is not worth reading
        origin = read_checkpoint(source) if (source := resume or flags.get("init_from")) else {"args": {}}
        inherited = {name: x for name, x in origin["args"].items() if name in ("norm_obs", "norm_reward", "layer_norm")}
        self.args = args = saved_args(origin["args"], flags) if resume else Args(**inherited | flags)
        self.saved, self.status, self.signalled_at, self.next_log = origin if resume else {}, "finished", math.inf, 0
        self.steps, self.train_seconds, self.eval_step, self.recent_returns = 0, 0.0, 0, list[float]()
        vars(self).update({x: origin[x] for x in PROGRESS} if resume and load_agent(origin) else {})  # it may refuse
        if not resume or any(getattr(args, key) != origin["args"].get(key) for key in ("eval_episodes", "eval_greedy")):
            self.eval_returns, self.metrics = list[float](), dict[str, float]()
        is_wide = max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available()
        self.device = args.device if args.device != "auto" else "cuda" if is_wide else "cpu"
        self.compiled = extra("compiling").compiler(dict(args)) if dict(args).get("compile") else lambda update: update
        guards = {*flags} - {"total_timesteps", "seed", "run_dir"} and extra("guards", flags.get("eval_envs", 1) > 1)
        self.guarded = guards.guard(dict(args)) if guards else lambda make: make  # they refuse sooner and more clearly
        stack.enter_context(seeded(args.seed + self.steps, args.num_threads))
        self.open_task(args, env, origin)
        new = self.agent.to(self.device, torch.float if self.device == "mps" else None).state_dict()
        self.agent.load_state_dict(origin.get("agent", new) | {x: new[x] for x in new if "scaler" in x and not resume})

    def open_task(self, args: Args, env: Callable | None, origin: dict[str, Any]) -> None:
        require(not args.human, "--human goes with --play, not with training.")
        self.start = first_position(env_maker(args, env), origin.get("spaces"))
        self.agent = Agent(args, *spaces_of(self.start))

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    @contextlib.contextmanager
    def training(self, **parts: Any) -> Iterator[None]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.parts, status = self.args, parts, "failed"
        for name in parts if self.saved else ():
            parts[name].load_state_dict(self.saved.pop(name))
        if not self.saved:
            self.lock_folder()
            require(not {"checkpoint.pt", "best.pt", "config.json", "result.json"} & {*os.listdir(self.folder)},
                    f"{self.folder} holds a run. Choose another, or use --resume.")
        for number in (2, 15, *(x for x in signal.Signals if "USR" in x.name and not signal.getsignal(x))):  # INT, TERM
            with contextlib.suppress(ValueError):  # only the main thread can catch signals; Slurm warns with a USR
                self.stack.callback(signal.signal, number, signal.signal(number, self.note_signal))
        self.save()
        versions = {"python": sys.version} | {x.__name__: str(x.__version__) for x in (torch, gym, np, tyro)}
        about = {"script": SCRIPT, "file": Path(extra.__code__.co_filename).name, "versions": versions}
        write_atomically(self.folder / "config.json", args.model_dump() | about)
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.stack.enter_context(SummaryWriter(self.folder, purge_step=self.steps + 1, max_queue=1000))
        self.clock = self.shown_at = time.monotonic()
        try:
            yield
            self.save()
            status = self.status
        except (KeyboardInterrupt, SystemExit) as end:
            require(self.signalled_at < math.inf or type(end) is not SystemExit, "Something called exit.", RuntimeError)
            self.save()
            status, again = "interrupted", f' --env-id "{args.env_id}"' if {*":."} & {*args.env_id} else ""
            print(f'Saved. Continue with: python {sys.argv[0]} --resume "{self.folder}"{again}')
            raise
        finally:
            self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status} | {
                name: getattr(self, name) for name in ("steps", "train_seconds", "eval_returns", "metrics")}
            write_atomically(self.folder / "result.json", self.result)
            print(f"{status.capitalize()} at step {self.steps:,}. The run is in {self.folder}")

    def note_signal(self, number: int, _frame: object) -> None:
        self.signalled_at, self.ending = time.monotonic(), KeyboardInterrupt() if number == 2 else SystemExit(143)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    def attend(self, doing: str, patience: float = 0.0) -> None:
        if time.monotonic() > self.shown_at + 10:
            print(f"step {self.steps:>9,} of {self.args.total_timesteps:,}: {doing} in {self.folder}", flush=True)
            self.shown_at = time.monotonic()
        if time.monotonic() >= self.signalled_at + patience:
            raise self.ending

    def note_episodes(self, steps: int, episodes: Sequence[dict[str, Any]]) -> None:
        self.recent_returns = [*self.recent_returns, *(episode["episodic_return"] for episode in episodes)][-100:]
        self.steps += steps
        self.write_scalars(means(episodes), "charts/")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates and saves when each is due."""
        args, before, is_spent = self.args, self.train_seconds, self.steps + steps > self.args.total_timesteps
        self.train_seconds += time.monotonic() - self.clock
        self.attend("training")
        if is_spent or self.train_seconds // (every := args.checkpoint_every or 1e-9) > before // every:
            self.save()
        is_due = args.eval_every and self.steps // args.eval_every > self.eval_step // args.eval_every
        if args.eval_episodes and (is_due or (is_spent and (self.eval_step < self.steps or not self.eval_returns))):
            self.evaluate()
        scores = self.eval_returns or (not args.eval_episodes and self.recent_returns[99:] and self.recent_returns)
        is_reached = scores and args.stop_return is not None and np.mean(scores) >= args.stop_return
        self.status = "solved" if is_reached or self.metrics.get("solved") == 1 else self.status
        self.clock = time.monotonic()  # training's clock stood still meanwhile
        return self.status == "finished" and not is_spent

    def write_scalars(self, scalars: dict[str, Any], prefix: str = "") -> None:
        for name, value in scalars.items():
            self.events.add_scalar(prefix + name, np.mean(value), self.steps)

    def log(self, losses: dict[str, Any]) -> None:
        """Takes floats and tensors. At most every 1,000 steps it writes them, and stops on one that is not finite."""
        if self.steps >= self.next_log:
            scalars = {f"losses/{name}": as_numbers(name, [torch.as_tensor(x).item()])[0] for name, x in losses.items()}
            self.write_scalars(scalars | {"charts/SPS": self.steps / self.train_seconds})
            self.next_log = self.steps + 1000

    def evaluate(self) -> None:
        modes, attend = {module: module.training for module in self.agent.modules()}, lambda: self.attend("evaluating")
        self.eval_returns, self.metrics = evaluate(self.agent.eval(), self.start, self.args, attend)
        self.eval_step, mean, best = self.steps, float(np.mean(self.eval_returns or math.nan)), -math.inf
        self.write_scalars(self.metrics | {"return": mean, "train_seconds": self.train_seconds}, "eval/")
        print(f"step {self.steps:>9,}  {self.train_seconds:6.0f} s  return {mean:8.2f}", self.metrics or "", flush=True)
        with contextlib.suppress(UsageError):  # a missing or damaged one is replaced
            best = read_checkpoint(self.folder / "best.pt")["eval_return"]
        if mean >= best:
            self.save("best.pt", {"eval_return": mean})
        with seeded(self.args.seed + self.steps, self.args.num_threads):  # apart from training's random numbers
            self.status = "stopped" if np.array(self.callback and self.callback(self)).tolist() is False else "finished"
        for module, mode in modes.items():
            module.training = mode

    def save(self, file: str = "checkpoint.pt", only: dict[str, Any] | None = None) -> None:
        as_numbers("agent's weight", [weight.sum().item() for weight in self.agent.state_dict().values()])
        head = {"format": 2, "script": SCRIPT, "args": self.args.model_dump(exclude={"run_dir", "resume", "init_from"}),
                "spaces": [self.agent.observation_space, self.agent.action_space], "agent": self.agent.state_dict()}
        head |= only or {name: part.state_dict() for name, part in self.parts.items()}
        head["examples"] = torch.arange(16.0 * spaces.flatdim(self.agent.observation_space)).sin().view(16, 1, -1)
        load_agent(head)  # which adds what the agent does in them
        write_atomically(self.folder / file, head | {name: getattr(self, name) for name in PROGRESS})


def train(args: Args, env: Callable | None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains on --env-id, or on what `env` makes, and returns the contents of result.json."""
    flags = plain(args.model_dump(exclude_unset=True), np.ndarray.tolist) | ({"env_id": "<env>"} if env else {})
    with contextlib.ExitStack() as stack:
        learn(run := Run(stack, flags, env, callback), run.args)
    return run.result


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "cpu"}, flags)
    agent, args.eval_episodes = load_agent(path).to(args.device.replace("auto", "cpu")), args.eval_episodes or 100
    agent.simulations, agent.c_puct = args.simulations, args.c_puct
    start = first_position(env_maker(args), [agent.observation_space, agent.action_space])
    if args.human:
        return extra("terminal").play_game(start, partial(agent.act, greedy=args.eval_greedy), args.human == "first")
    returns, metrics = evaluate(agent, start, args, tqdm(unit=" moves", delay=5, leave=False).update)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} games", metrics or "")


def main() -> None:
    getattr(sys.stdout, "reconfigure", dict)(errors="replace")  # a pipe on Windows has no γ
    as_json = tyro.constructors.PrimitiveConstructorSpec(  # which reads 1e6 too
        1, "VALUE", lambda x: int(*x) if x[0].replace("_", "").isdigit() else json.loads(*x), bool, lambda x: [str(x)])
    rule = tyro.constructors.ConstructorRegistry()
    rule.primitive_rule(lambda flag: as_json if flag.type is int or flag.type_origin is dict else None)
    typed = {x.lstrip("-").partition("=")[0].replace("-", "_").removeprefix("no_") for x in sys.argv if x[:1] == "-"}
    raw: Any = type("Args", (Args,), {"__new__": lambda _, **flags: {x: flags[x] for x in typed & {*flags}}})
    try:
        args: Any = tyro.cli(Args if {"h", "help"} & typed else raw, description=Hyperparameters.__doc__, registry=rule)
        play(args["play"], args) if args.get("play") else train(Args(**args))
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if isinstance(error, ValidationError):
            error = UsageError("--{loc[0]} cannot be {input!r}: {msg}.".format(**error.errors()[0]).replace("_", "-"))
        mistake = isinstance(error, gym.error.Error) or any(map(str(error).count, ("to alloc", "state_dict", "No mod")))
        if not mistake and type(error) not in (FloatingPointError, OSError, ChildProcessError):
            raise
        print("Error:", *str(error).split(), file=sys.stderr)
        sys.exit(2 if mistake else 1)


if __name__ == "__main__":
    main()
