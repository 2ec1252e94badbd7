# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock",
#                 "pygame-ce>=2.5"]
# ///
"""PPO plays Snake: a game of your own, written so that many boards step at once.

The game is a few array operations, so hundreds of boards cost little more than one. Turning back is masked out. The
network sees the board centred on the snake's head, so what it learns in one corner holds in all the others.

Schulman et al. 2017, Proximal Policy Optimization Algorithms, https://arxiv.org/abs/1707.06347
Huang and Ontañón 2020, A Closer Look at Invalid Action Masking, https://arxiv.org/abs/2006.14171

Repeat:
  1. Run the masked policy π_old on N boards for T steps.
  2. Estimate each step's advantage A with GAE, and its return as A + V(s).
  3. For K epochs, on each minibatch:
  4.    Form the loss, with the rollout's masks: clipped surrogate + c1 (V(s) - return)² - c2 entropy.
  5.    Take a gradient step.

Beyond the papers: advantages are standardised, gradients are clipped, and the learning rate falls linearly. A window
on a run folder takes the newest checkpoint before each game, so you can watch a live run improve.

    python ppo_snake.py --board-size 8 --run-dir runs/snake
    python ppo_snake.py --play runs/snake --render
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]
HEAD = 1  # the planes of an observation are the apple, the head, the body and the tail


def view_side(n: int) -> int:
    """At least 2n - 1, so that the board is in view from any square; and such that two strides of 2 miss nothing."""
    return 2 * (n + n % 2) - 1


def centred_on_head(planes: Tensor) -> Tensor:
    """[batch, 4, n, n] to [batch, 4 × side × side], with the head in the middle.

    The head's plane would then always be the same, so it marks the board's extent instead.
    """
    count, _, n, _ = planes.shape
    head, side = planes[:, HEAD].flatten(1).argmax(dim=1, keepdim=True), view_side(n)
    squares = torch.arange(n, device=planes.device) + side // 2
    rows, columns = squares - head // n, squares - head % n
    view, seen = planes.new_zeros(count, 4, side, side), planes.clone()
    seen[:, HEAD] = 1
    view[torch.arange(count).view(-1, 1, 1), :, rows.unsqueeze(2), columns.unsqueeze(1)] = seen.movedim(1, -1)
    return view.flatten(1)


def generalized_advantages(reward: Tensor, value: Tensor, next_value: Tensor, terminated: Tensor,
                           truncated: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """A_t = δ_t + γ λ A_{t+1} within an episode, where δ_t = r_t + γ (1 - terminated_t) V(s'_t) - V(s_t).

    All tensors are [steps, envs]. A time limit cuts the sum but keeps V(s'): the future still has value there.
    """
    advantage = reward + gamma * (1 - terminated) * next_value - value
    decay = gamma * gae_lambda * (1 - terminated) * (1 - truncated)
    for t in reversed(range(len(reward) - 1)):
        advantage[t] += decay[t] * advantage[t + 1]
    return advantage


def standardize(x: Tensor) -> Tensor:
    """(x - mean) / (std + 1e-8), over all elements. The variance divides by n, so that one element gives 0."""
    return (x - x.mean()) / (x.std(correction=0) + 1e-8)


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """L = -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)], where ρ = π(a|s) / π_old(a|s). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) ≈ E[ρ - 1 - log ρ], which is unbiased and never negative. log_ratio is [batch]."""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


class Hyperparameters(BaseModel):
    """Trains PPO on the game of Snake, which is in the file."""

    total_timesteps: PositiveInt = 1_000_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 2e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.95  # γ, the discount.
    gae_lambda: Fraction = 0.9  # λ: 0 trusts the critic, 1 trusts the rewards.
    num_envs: PositiveInt = 128  # N, boards stepped together.
    num_steps: PositiveInt = 16  # T, steps of each board in a rollout.
    update_epochs: PositiveInt = 2  # K, passes over each rollout.
    num_minibatches: PositiveInt = 8  # Gradient steps in each pass.
    clip_coef: PositiveFloat = 0.2  # ε, how far the probability ratio may move from 1 and still earn credit.
    vf_coef: NonNegativeFloat = 0.5  # c1, the weight of the value loss.
    ent_coef: NonNegativeFloat = 0.01  # c2, the weight of the entropy bonus.
    max_grad_norm: PositiveFloat = 0.5  # The gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [128]  # Widths of the layers after the convolutions.
    board_size: Annotated[int, Field(ge=4, le=64)] = 10  # The side of the board.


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


class Transitions(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # where an episode ends, its last observation, and not the next episode's first
    terminated: Tensor
    truncated: Tensor


HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # the moves: up, right, down, left


class Boards:
    """Many games of Snake. In `life`, a square holds the number of moves for which the snake will still cover it."""

    def __init__(self, count: int, size: int, generator: np.random.Generator) -> None:
        self.size, self.generator, self.games = size, generator, np.arange(count)
        self.life, self.apple = np.zeros((count, size, size), int), np.zeros((count, size, size), bool)
        self.head = np.zeros((count, 2), int)
        self.heading, self.length, self.hunger = np.zeros((3, count), int)
        self.restart(self.games)

    def restart(self, games: np.ndarray) -> None:
        """A snake of length 3 lies in the middle row, heading right."""
        middle = self.size // 2
        self.life[games] = 0
        self.life[games, middle, middle - 2: middle + 1] = (1, 2, 3)
        self.head[games], self.heading[games], self.length[games], self.hunger[games] = middle, 1, 3, 0
        self.place_apples(games)

    def place_apples(self, games: np.ndarray) -> None:
        """On a free square, each with the same chance."""
        free = self.life[games] == 0
        draws = self.generator.random(free.shape) * free
        self.apple[games] = (draws == draws.max(axis=(1, 2), keepdims=True)) & free

    def step(self, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Reward, terminated and truncated. An apple pays 1 and a crash -1. Starving is only a time limit."""
        wanted = self.head + HEADINGS[moves]
        self.head, self.heading = wanted.clip(0, self.size - 1), moves.copy()
        square = (self.games, *self.head.T)
        crashed = (wanted != self.head).any(axis=1) | (self.life[square] > 1)  # the tail moves away in time
        ate = self.apple[square] & ~crashed
        self.life -= (self.life > 0) & ~ate[:, None, None]
        self.length += ate
        self.life[square] = self.length
        self.hunger = np.where(ate, 0, self.hunger + 1)
        self.place_apples(np.flatnonzero(ate))
        terminated = crashed | (self.length == self.size**2)
        return ate.astype(float) - crashed, terminated, ~terminated & (self.hunger >= 2 * self.size**2)

    def planes(self) -> np.ndarray:
        """[boards, 4, size, size]. The body fades toward the tail, which shows how soon each square will be free."""
        body = self.life / self.length[:, None, None]
        return np.stack([self.apple, body == 1, body, self.life == 1], axis=1, dtype=np.float32)

    def masks(self) -> np.ndarray:
        """[boards, 4]: every move but the one straight back."""
        return np.arange(4) != (self.heading[:, None] + 2) % 4


def conv_net(channels: int, size: int, convolutions: Sequence[tuple[int, int, int]],
             hidden_sizes: Sequence[int]) -> tuple[nn.Sequential, int]:
    """Convolutions given as (filters, width, stride), then linear layers, each with a ReLU; and its output's size."""
    layers: list[nn.Module] = [nn.Unflatten(1, (channels, size, size))]
    for filters, width, stride in convolutions:
        layers += [nn.Conv2d(channels, filters, width, stride), nn.ReLU()]
        channels, size = filters, (size - width) // stride + 1
        require(size >= 1, "--frame-size is too small for the network's convolutions.")
    sizes = [channels * size * size, *hidden_sizes]
    layers += [nn.Flatten(), *(part for m, n in pairwise(sizes) for part in (nn.Linear(m, n), nn.ReLU()))]
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(cast(Tensor, layer.bias))
    net: Any = nn.Sequential(*layers)
    return net.to(memory_format=torch.channels_last), sizes[-1]  # the layout in which convolutions are quickest


def tanh_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int, output_gain: float) -> nn.Sequential:
    """A network with orthogonal initial weights. A small output gain makes a policy start out undecided."""
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.Tanh())], layers[-1])


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: Any, action_space: gym.Space) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.torso, features = conv_net(4, view_side(args.board_size), [(16, 3, 2), (32, 3, 2)], args.hidden_sizes)
        self.actor = tanh_mlp(features, [], 4, output_gain=0.01)
        self.critic = tanh_mlp(features, [], 1, output_gain=0.1)

    def forward(self, view: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [batch, 4] and values [batch]. A masked move gets probability 0, and so no gradient."""
        features = self.torso(view)
        return self.actor(features).masked_fill(~mask, -1e9), self.critic(features).squeeze(-1)

    @torch.inference_mode()
    def judge_many(self, observations: Sequence[Any], action_masks: Sequence[Any]) -> tuple[Tensor, Tensor]:
        """`forward`, for observations and masks as the environment gives them."""
        boards = as_numbers("observation", observations, self.observation_space.shape)
        planes = torch.from_numpy(boards.astype("f")).to(next(self.parameters()))
        masks = np.array([np.ones(4) if mask is None else mask for mask in action_masks], bool)
        require(masks.shape[1:] == (4,) and masks.any(axis=1).all(), "A mask needs 4 entries and a legal move.")
        return self(centred_on_head(planes), torch.from_numpy(masks).to(planes.device))

    def judge(self, obs: Any, action_mask: Any = None) -> tuple[Tensor, Tensor]:
        return self.judge_many([obs], [action_mask])

    def act_on_many(self, observations: Sequence[Any], greedy: bool = True, action_masks: Sequence[Any] = ()) -> Any:
        logits, _ = self.judge_many(observations, action_masks or [None] * len(observations))
        return (logits.argmax(dim=-1) if greedy else sample_softmax(logits)).tolist()

    def act(self, obs: Any, greedy: bool = True, action_mask: Any = None) -> int:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy, [action_mask])[0]

    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return self.judge(obs)[1].item()


class SnakeEnvs:
    """The training boards, restarted as they end. `obs` and `mask` are the current ones."""

    def __init__(self, count: int, size: int, device: str = "cpu", on_step: Callable = lambda *_: None) -> None:
        self.boards = Boards(count, size, np.random.default_rng(random.getrandbits(32)))
        self.device, self.on_step = device, on_step
        self.obs, self.mask = self.tensors(self.boards.planes(), self.boards.masks())

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.device) for array in arrays]

    def step(self, action: Tensor) -> Transitions:
        boards, obs = self.boards, self.obs
        reward, terminated, truncated = boards.step(action.cpu().numpy())
        next_obs, outcome = self.tensors(boards.planes(), np.array([reward, terminated, truncated], np.float32))
        ended = np.flatnonzero(terminated | truncated)
        self.on_step(reward, ended, {i: {"episode_metrics": {"apples": boards.length[i] - 3}} for i in ended})
        boards.restart(ended)
        self.obs, self.mask = self.tensors(boards.planes(), boards.masks())
        return Transitions(obs, action, outcome[0], next_obs, outcome[1], outcome[2])


def minibatches(tensors: Sequence[Tensor], epochs: int, count: int) -> Iterator[tuple[Tensor, ...]]:
    """In each epoch, shuffles the [steps, envs, ...] tensors alike and deals them into `count` minibatches."""
    rows = [tensor.flatten(0, 1) for tensor in tensors]
    for _ in range(epochs):
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        yield from zip(*(tensor[order].tensor_split(count) for tensor in rows), strict=True)


def update(agent: Agent, optimizer: torch.optim.Optimizer, args: Hyperparameters, view: Tensor, mask: Tensor,
           action: Tensor, old_log_prob: Tensor, advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
    # 4. Form the loss.
    logits, value = agent(view, mask)
    log_prob, entropy = softmax_log_prob_and_entropy(logits, action)
    log_ratio = log_prob - old_log_prob
    policy_loss = clipped_surrogate_loss(log_ratio, advantage, args.clip_coef)
    value_loss = nn.functional.mse_loss(value, target)
    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy.mean()

    # 5. Take a gradient step.
    optimizer.zero_grad()
    loss.backward()
    clip_gradient(agent.parameters(), args.max_grad_norm)
    optimizer.step()
    return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(),
            "approx_kl": approximate_kl(log_ratio)}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size = run.agent, args.num_envs * args.num_steps
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-envs × --num-steps is {size}, and must lie between --num-minibatches and --total-timesteps.")
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
    step = run.compiled(partial(update, agent, optimizer, args))  # as it is, without --compile

    with run.training(optimizer=optimizer):
        envs = SnakeEnvs(args.num_envs, args.board_size, run.device, run.note_step)
        while run.continues(size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            with torch.no_grad():
                # 1. Run the policy.
                steps, seen = [], []
                for _ in range(args.num_steps):
                    view = centred_on_head(envs.obs)
                    logits, value = agent(view, envs.mask)
                    seen.append((view, envs.mask, logits, value))
                    steps.append(envs.step(sample_softmax(logits)))
                rollout = Transitions(*map(torch.stack, zip(*steps, strict=True)))
                views, masks, old_logits, values = map(torch.stack, zip(*seen, strict=True))

                # 2. Estimate advantages. V(s') is the next step's V(s), except after starving and at the rollout's end.
                next_values, unknown = values.roll(-1, dims=0), rollout.truncated.bool()
                unknown[-1] = True
                next_values[unknown] = agent(centred_on_head(rollout.next_obs[unknown]), masks[unknown])[1]
                advantages = generalized_advantages(rollout.reward, values, next_values, rollout.terminated,
                                                    rollout.truncated, args.gamma, args.gae_lambda)
                old_log_probs, _ = softmax_log_prob_and_entropy(old_logits, rollout.action)

            # 3. For K epochs, update on each minibatch.
            batch = views, masks, rollout.action, old_log_probs, standardize(advantages), advantages + values
            for minibatch in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = step(*minibatch)
            run.log(losses)


class Snake(gym.Env):
    """One board as an ordinary environment. Its picture also shows what `agent` makes of the position."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, size: int = 10, agent: Agent | None = None, before_game: Callable = lambda: None) -> None:
        self.size, self.agent, self.before_game = size, agent, before_game
        self.observation_space, self.action_space = spaces.Box(0, 1, (4, size, size)), spaces.Discrete(4)

    def observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        return self.board.planes()[0], {"action_mask": self.board.masks()[0].astype(np.int8),
                                        "episode_metrics": {"apples": self.board.length[0] - 3}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.before_game()
        self.board = Boards(1, self.size, self.np_random)
        return self.observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = (x.item() for x in self.board.step(np.array([action])))
        obs, info = self.observe()
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        import pygame

        pygame.font.init()
        (obs, info), font, picture = self.observe(), pygame.font.Font(None, 24), pygame.Surface((512, 320))
        colours = np.tensordot(obs[:3], [(200, 40, 20), (190, 40, 150), (20, 160, 60)], axes=(0, 0))
        board = pygame.surfarray.make_surface((colours + 30).astype(np.uint8).swapaxes(0, 1))
        picture.blit(pygame.transform.scale(board, (320, 320)), (0, 0))
        lines = [f"apples {info['episode_metrics']['apples']}"]
        if self.agent:
            logits, value = self.agent.judge(obs, info["action_mask"])
            lines.append(f"value {value.item():.2f}")
            for name, share in zip(("up", "right", "down", "left"), logits[0].softmax(dim=0).tolist(), strict=True):
                pygame.draw.rect(picture, (0, 114, 178), (332, 16 + 48 * len(lines), round(168 * share), 32))
                lines.append(f"{name} {share:.2f}")
        for row, line in enumerate(lines):
            picture.blit(font.render(line, True, "white"), (338, 24 + 48 * row))
        return pygame.surfarray.array3d(picture).swapaxes(0, 1)


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
import signal
import sys
import time
import zipfile
from pathlib import Path

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_snake"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: show the episodes in a window.
    video: str | None = None  # With --play: write the first episode to this .gif or .mp4 file.
    eval_every: NonNegativeInt = 200_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 20  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.
    compile: bool = False  # Run each update as one compiled graph. It needs a C++ compiler.
    bfloat16: bool = False  # With --compile: make wide products in 16 bits.

    @property
    def env_id(self) -> str:
        return f"Snake-{self.board_size}x{self.board_size}"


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


def env_maker(args: Args, agent: Agent | None) -> Callable:
    def take_newest_weights() -> None:  # so that a window can watch a run that is still learning
        if agent and args.play and args.render:
            agent.load_state_dict(read_checkpoint(args.play)["agent"])

    def make(render_mode: str | None = None) -> gym.Env:
        game = Snake(args.board_size, agent, take_newest_weights)
        game.render_mode = render_mode and "rgb_array"
        env = gym.wrappers.TimeLimit(game, 2 * args.board_size**4)  # a snake starves before this
        return gym.wrappers.HumanRendering(env) if render_mode == "human" else env

    return make


def open_envs(stack: contextlib.ExitStack, make: Callable, count: int, known: Any) -> list[Any]:
    """Environments that `stack` closes. They must have the `known` spaces."""
    envs = [stack.enter_context(make()) for _ in range(count or 1)]
    found = [envs[0].observation_space, envs[0].action_space]
    require(str(known or found) == str(found), f"The task has other spaces than the run: {found}, not {known}.")
    return envs


def means(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    columns = {name: [row[name] for row in rows if name in row] for name in sorted(set().union(*rows))}
    return {key: as_numbers(f"metric {key}", x, np.shape(x[0]), False).mean(0).tolist() for key, x in columns.items()}


def evaluate(agent: Agent, make: Callable, args: Args, on_step: Callable) -> tuple[list[float], dict[str, float]]:
    """Returns, and the means of any metrics. Every evaluation meets the same episodes, which training never does."""
    with seeded(args.seed + 2**31, args.num_threads), contextlib.ExitStack() as stack:
        seeds, greedy = [random.getrandbits(32) for _ in range(args.eval_episodes)], args.eval_greedy
        envs = open_envs(stack, make, min(args.eval_envs, len(seeds)), [agent.observation_space, agent.action_space])
        episodes = extra("side_by_side").play_episodes(agent, envs, seeds, greedy, on_step) if envs[1:] else []
        for seed in () if envs[1:] else seeds:
            (obs, info), total, length, ends = envs[0].reset(seed=seed), 0.0, 0, [False]
            getattr(agent, "reset", lambda: None)()  # an agent with a memory forgets
            while not any(ends):
                if length == 10**5 and "TimeLimit" not in str(envs[0]):
                    print("There is no score, as an episode ran 100,000 steps. Put max_episode_steps in --env-kwargs.")
                    return [], {}
                mask = [info.get("action_mask")] if "action_mask" in agent.act.__annotations__ else []
                obs, reward, *ends, info = envs[0].step(agent.act(obs, greedy, *mask))
                total, length = total + as_numbers("reward", [reward]).item(), length + 1
                on_step()
            episodes.append((info.get("episode_metrics") or {}) | {"episodic_return": total})
    return [episode.pop("episodic_return") for episode in episodes], means(episodes)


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
    """A checkpoint's settings, under the flags that the user gave. A file of data may have moved."""
    for name in {*Hyperparameters.model_fields, "seed"} & given.keys() - {"total_timesteps", "data", "test_data"}:
        require(not given.get("resume") or given[name] == saved.get(name), f"--{name} cannot change.".replace("_", "-"))
    return Args.model_validate(saved | dict.fromkeys(["run_dir", "resume", "init_from", "play", "video"]) | given)


@seeded(0)
def load_agent(path: str | Path | dict[str, Any]) -> Agent:
    """The agent of a run folder or of a .pt file, on the CPU and in eval() mode."""
    saved = path if isinstance(path, dict) else read_checkpoint(path)
    agent = Agent(Args(**saved["args"]), *saved["spaces"]).eval()
    agent.load_state_dict(saved["agent"])
    conduct = [np.append(agent.value(obs), agent.act(obs)) for obs in saved.get("examples", ())]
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
        first, *_ = open_envs(self.stack, env_maker(args, None), 1, origin.get("spaces"))
        self.agent = Agent(args, first.observation_space, first.action_space)
        self.make, (self.returns, self.lengths) = env_maker(args, self.agent), np.zeros((2, args.num_envs))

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
            status = "interrupted"
            print(f'Saved. Continue with: python {sys.argv[0]} --resume "{self.folder}"')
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

    def note_step(self, reward: np.ndarray, ended: np.ndarray, infos: Sequence[dict], is_step: Any = 1) -> None:
        self.steps, self.returns, self.lengths = self.steps + len(reward), self.returns + reward, self.lengths + is_step
        if len(ended):
            totals = {i: {"episodic_return": self.returns[i], "episodic_length": self.lengths[i]} for i in ended}
            self.write_scalars(means([(infos[i].get("episode_metrics") or {}) | totals[i] for i in ended]), "charts/")
            self.recent_returns = [*self.recent_returns, *self.returns[ended]][-100:]
            self.returns[ended] = self.lengths[ended] = 0
        self.attend("training", patience=2.0)  # after a signal, a rollout has that long to end and be learned from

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
        self.eval_returns, self.metrics = evaluate(self.agent.eval(), self.make, self.args, attend)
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
        load_agent(head := head | {"examples": [self.agent.observation_space.sample() for _ in range(4)]})
        write_atomically(self.folder / file, head | {name: getattr(self, name) for name in PROGRESS})


def train(args: Args, callback: Callable | None = None) -> dict[str, Any]:
    """Trains on this script's task, and returns the contents of result.json."""
    flags = plain(args.model_dump(exclude_unset=True), np.ndarray.tolist)
    with contextlib.ExitStack() as stack:
        learn(run := Run(stack, flags, None, callback), run.args)
    return run.result


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "cpu", "eval_envs": 1}, flags)
    agent, args.eval_episodes = load_agent(path).to(args.device.replace("auto", "cpu")), args.eval_episodes or 20
    make = env_maker(args, agent)
    make = extra("video").shown(make, dict(args)) if args.video or args.render else make
    returns, metrics = evaluate(agent, make, args, tqdm(unit=" steps", delay=5, leave=False).update)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} episodes", metrics or "")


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
