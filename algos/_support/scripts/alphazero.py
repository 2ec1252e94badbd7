"""This script's own"""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Literal, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import NonNegativeInt
from torch import Tensor

from .. import flags
from ..above import Agent, Game, Node, updates_due
from ..board_games import ConnectFour, TicTacToe
from ..checkpoints import load_agent, seed_everything
from ..environments import find_maker, refuse_mistake
from ..errors import require, require_memory
from ..evaluation import listed
from ..flags import choose_device, fit_defaults
from ..run import Run
from ..spaces import describe_space, require_same_spaces

MOVE_CAP = 10_000
GAME_PARTS = ("num_moves", "legal_moves", "after", "outcome", "observation")


class Args(flags.Args):
    opponent_depth: NonNegativeInt | None = None
    """Moves that evaluation's alpha-beta opponent looks ahead; by default the game's `opponent_depth`, or 4."""
    human: Literal["first", "second"] | None = None
    """With --play: play a game against the agent in the terminal."""
    eval_every: NonNegativeInt = 8_000
    eval_episodes: NonNegativeInt = 100
    """Games in an evaluation, in which the agent begins every other one; 0 never evaluates."""
    render: bool = False
    """With --play: print the games' final positions."""
    eval_envs: ClassVar[int] = 0  # the run support reads these two, which have no meaning for a game
    video: ClassVar[None] = None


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
