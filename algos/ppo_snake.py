# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18",
#                 "numpy>=1.26", "tqdm>=4.66", "imageio[ffmpeg]>=2.35", "pygame-ce>=2.5"]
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

import contextlib
import json
import math
import os
import platform
import random
import shlex
import signal
import sys
import time
import warnings
import zipfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, cast

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from tqdm import tqdm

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
    """(x - mean) / std, over all elements."""
    return (x - x.mean()) / (x.std(correction=0) + 1e-8)


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits) over the last axis."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=-1)


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """L = -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)], where ρ = π(a|s) / π_old(a|s). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) ≈ E[ρ - 1 - log ρ], which is unbiased and never negative. log_ratio is [batch]."""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), for the gradient g of all the parameters together."""
    grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(grads)))
    torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp(max=1))


# Kinds of flag. A value outside the range is refused.
Count = Annotated[int, "at least 1"]
Natural = Annotated[int, "at least 0"]
Positive = Annotated[float, "above 0"]
NonNegative = Annotated[float, "at least 0"]
Fraction = Annotated[float, "between 0 and 1"]
Sizes = Annotated[Sequence[int], "at least 1"]


@dataclass(kw_only=True)
class Args:
    """Trains PPO on the game of Snake, which is in the file."""

    learning_rate: Positive = 2e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.95
    """γ, the discount."""
    gae_lambda: Fraction = 0.9
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_envs: Count = 128
    """N, boards stepped together."""
    num_steps: Count = 16
    """T, steps of each board in a rollout."""
    update_epochs: Count = 2
    """K, passes over each rollout."""
    num_minibatches: Count = 8
    """Gradient steps in each pass."""
    clip_coef: Positive = 0.2
    """ε, how far the probability ratio may move from 1 and still earn credit."""
    vf_coef: NonNegative = 0.5
    """c1, the weight of the value loss."""
    ent_coef: NonNegative = 0.01
    """c2, the weight of the entropy bonus."""
    max_grad_norm: Positive = 0.5
    """The gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sizes = (128,)
    """Widths of the layers after the convolutions."""
    board_size: Count = 10
    """The side of the board, from 4 to 64."""

    seed: Natural = 1
    """The same seed gives the same run on a CPU."""
    total_timesteps: Count = 1_000_000
    """The budget of environment steps, summed over the environments."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: Count = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: Natural = 200_000
    """Steps between greedy evaluations; 0 evaluates only at the end."""
    eval_episodes: Count = 20
    """Episodes in an evaluation."""
    checkpoint_every: NonNegative = 60.0
    """Seconds between checkpoints."""
    stop_return: float | None = None
    """Stop at the first evaluation whose mean return reaches this."""
    resume: str | None = None
    """Continue this run folder with its saved settings."""
    play: str | None = None
    """Evaluate this run folder or .pt file instead of training."""
    render: bool = False
    """With --play: show the episodes in a window."""
    video: str | None = None
    """With --play: write the first episode to this .gif or .mp4 file."""

    def __new__(cls, **flags: Any) -> Self:
        """Notes which flags were given: a resumed run takes the others from its checkpoint."""
        args = super().__new__(cls)
        vars(args)["_given"] = tuple(flags)
        return args

    @property
    def env_id(self) -> str:
        return f"Snake-{self.board_size}x{self.board_size}"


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


class Transitions(NamedTuple):
    """Steps of experience. Where an episode ends, next_obs is its last observation, not the next one's first."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor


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
    def __init__(self, args: Args, observation_space: Any, action_space: gym.Space) -> None:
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
    def judge(self, obs: Any, action_mask: Any = None) -> tuple[Tensor, Tensor]:
        """`forward`, for one observation as the environment gives it."""
        planes = as_input(self, obs).view(1, *self.observation_space.shape)
        mask = torch.tensor(np.ones(4) if action_mask is None else action_mask, device=planes.device).bool()
        require(mask.shape == (4,) and mask.any(), f"A mask needs 4 entries and a legal move, unlike {action_mask}.")
        return self(centred_on_head(planes), mask)

    def act(self, obs: Any, greedy: bool = True, action_mask: Any = None) -> int:
        """One observation as the environment gives it, to one action as the environment takes it."""
        logits, _ = self.judge(obs, action_mask)
        return int(logits.argmax(dim=-1) if greedy else sample_softmax(logits))

    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return self.judge(obs)[1].item()


def minibatches(tensors: Sequence[Tensor], epochs: int, count: int) -> Iterator[tuple[Tensor, ...]]:
    """In each epoch, shuffles the [steps, envs, ...] tensors alike and deals them into `count` minibatches."""
    rows = [tensor.flatten(0, 1) for tensor in tensors]
    for _ in range(epochs):
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        yield from zip(*(tensor[order].tensor_split(count) for tensor in rows), strict=True)


def train(args: Args) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args)  # counts steps, logs, evaluates and saves; it is below the line, with `envs`
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space).to(run.device)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)

    with run.training(agent, optimizer=optimizer) as envs:
        while run.continues(args.num_envs * args.num_steps):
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

            # 3. For K epochs, on each minibatch:
            batch = views, masks, rollout.action, old_log_probs, standardize(advantages), advantages + values
            for view, mask, action, old_log_prob, advantage, target in minibatches(
                    batch, args.update_epochs, args.num_minibatches):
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

            run.log({"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(),
                     "approx_kl": approximate_kl(log_ratio)})
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════

SCRIPT = "ppo_snake"  # written into checkpoints, so that a renamed copy still opens them


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rollout, --num-envs × --num-steps.")


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(4 <= args.board_size <= 64, f"--board-size must be from 4 to 64, not {args.board_size}.")
    return shown(Snake(args.board_size, live_run=args.play if render_mode == "human" else None), render_mode)


def start_envs(run: "Run") -> "SnakeEnvs":
    return SnakeEnvs(run)


def episode_policy(agent: Agent, env: gym.Env) -> Callable[[Any, dict[str, Any]], Any]:
    game = cast(Snake, env.unwrapped)
    if game.live_run:
        restore(agent, read_checkpoint(game.live_run)["agent"])
    game.agent = agent
    return lambda obs, info: agent.act(obs, action_mask=info["action_mask"])


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


def shown(env: gym.Env, render_mode: str | None) -> gym.Env:
    """An environment whose `render` gives pixels, put in a window if the mode is "human"."""
    env.render_mode = render_mode and "rgb_array"
    return gym.wrappers.HumanRendering(env) if render_mode == "human" else env


# ── The game


class SnakeEnvs:
    """The training boards, restarted as they end. `obs` and `mask` are the current ones."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        self.boards = Boards(run.args.num_envs, run.args.board_size, np.random.default_rng(random.getrandbits(32)))
        self.lengths = np.zeros(run.args.num_envs, int)
        self.obs, self.mask = self.tensors(self.boards.planes(), self.boards.masks())

    def tensors(self, *arrays: np.ndarray) -> list[Tensor]:
        return [torch.from_numpy(array).to(self.run.device) for array in arrays]

    def step(self, action: Tensor) -> Transitions:
        run, boards, obs = self.run, self.boards, self.obs
        run.obey_signals(patience=2.0)
        reward, terminated, truncated = boards.step(action.cpu().numpy())
        next_obs, outcome = self.tensors(boards.planes(), np.array([reward, terminated, truncated], np.float32))
        run.steps += len(reward)
        self.lengths += 1
        ended = np.flatnonzero(terminated | truncated)
        for i in ended:
            apples = boards.length[i] - 3
            run.log_episode(apples + min(reward[i], 0), self.lengths[i], {"apples": apples})
        boards.restart(ended)
        self.lengths[ended] = 0
        self.obs, self.mask = self.tensors(boards.planes(), boards.masks())
        return Transitions(obs, action, outcome[0], next_obs, outcome[1], outcome[2])


class Snake(gym.Env):
    """One board as an ordinary environment. Its picture also shows what `agent` makes of the position."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, size: int = 10, live_run: str | None = None) -> None:
        self.size, self.live_run, self.agent = size, live_run, cast(Agent | None, None)
        self.observation_space, self.action_space = spaces.Box(0, 1, (4, size, size)), spaces.Discrete(4)
        self.spec = EnvSpec("Snake", max_episode_steps=2 * size**4)  # a snake starves before this

    def observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        return self.board.planes()[0], {"action_mask": self.board.masks()[0].astype(np.int8),
                                        "episode_metrics": {"apples": self.board.length[0] - 3}}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.board = Boards(1, self.size, self.np_random)
        return self.observe()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward, terminated, truncated = (x.item() for x in self.board.step(np.array([action])))
        obs, info = self.observe()
        return obs, reward, terminated, truncated, info

    def render(self) -> Any:
        try:
            import pygame
        except ImportError as error:
            raise UsageError("Drawing Snake needs: pip install pygame-ce") from error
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


# ── Checks and inputs


class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def holds_pixels(space: gym.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.min() == 255


def flatten_observations(space: gym.Space, batch: Sequence[Any]) -> np.ndarray:
    """Copies observations into float32 [batch, features]. Discrete parts become one-hot, pixels 0 to 1."""
    if isinstance(space, spaces.Box):
        rows = np.array(batch, np.float32).reshape(len(batch), -1)
        if rows.shape[1] != space.low.size:
            raise UsageError(f"An observation has shape {np.shape(batch[0])}, but its space has {space.shape}.")
        return rows / 255 if holds_pixels(space) else rows
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return np.hstack([flatten_observations(part, [obs[key] for obs in batch]) for key, part in parts])
    return np.array([spaces.flatten(space, obs) for obs in batch], np.float32)


def as_input(agent: Agent, obs: Any) -> Tensor:
    """One observation, as the environment gives it, to [1, features] on the agent's device."""
    return torch.from_numpy(flatten_observations(agent.observation_space, [obs])).to(next(agent.parameters()).device)


# ── Flags

FREE_FLAGS = ("total_timesteps", "device", "num_threads", "async_envs", "run_dir", "eval_every", "eval_episodes",
              "checkpoint_every", "stop_return", "resume", "data", "test_data")  # these may change on --resume


def plain(value: Any) -> Any:
    """A flag's value as JSON and a checkpoint can hold it."""
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = str(value) if isinstance(value, Path) else value.tolist() if hasattr(value, "tolist") else value
    require(isinstance(value, str | int | float | list | None), f"Flags must be JSON values, and {value!r} is not.")
    return value


def plain_flags(args: Args) -> dict[str, Any]:
    return {name: plain(json.loads(value) if name == "env_kwargs" and isinstance(value, str) else value)
            for name, value in asdict(args).items()}


def checked(args: Args) -> Args:
    """A copy of the flags with each in its range, and 1e6 a whole number."""
    flags = plain_flags(args)
    for flag in fields(args):
        name, value = "--" + flag.name.replace("_", "-"), flags[flag.name]
        for rule in getattr(flag.type, "__metadata__", ()):
            x = np.array(value, float)
            obeys = {"at least 1": x >= 1, "at least 0": x >= 0, "above 0": x > 0,
                     "between 0 and 1": (x >= 0) & (x <= 1)}
            require(np.all(obeys[rule] & np.isfinite(x)), f"{name} must be {rule}, not {value}.")
            if flag.type in (Count, Natural, Sizes):
                require(np.all((x % 1 == 0) & (x < 2**62)), f"{name} must be a whole number below 2^62, not {value}.")
                flags[flag.name] = np.array(value, int).tolist()
    require(isinstance(flags.get("env_kwargs", {}), dict), '--env-kwargs must be a JSON object, such as \'{"g": 9}\'.')
    return Args(**flags)


def saved_args(checkpoint: dict[str, Any], **changes: Any) -> Args:
    known = {flag.name for flag in fields(Args)}
    flags = {name: value for name, value in checkpoint["args"].items() if name in known}
    file = Path(checkpoint["home"], flags.get("env_id", "").rpartition(":")[0])
    if file.is_file() and checkpoint["home"] != os.getcwd():  # the run's own file, not a namesake in this folder
        flags["env_id"] = f"{file}:{flags['env_id'].rpartition(':')[2]}"
    return Args(**flags | changes)


def resumed_args(args: Args, checkpoint: dict[str, Any]) -> Args:
    """The saved settings, with the changes that resuming allows."""
    defaults, saved = plain_flags(Args()), plain_flags(saved_args(checkpoint))
    given = {name: value for name, value in plain_flags(args).items()
             if name in vars(args)["_given"] or value != defaults[name]}
    for name, value in given.items():
        require(name in FREE_FLAGS or value == saved[name], f"--{name.replace('_', '-')} cannot change from "
                f"{saved[name]} to {value} on --resume. Leave it out, or start a new run.")
    require(Path(args.run_dir or args.resume or "").resolve() == Path(args.resume or "").resolve(),
            "--resume continues in the same folder. Leave out --run-dir, or copy the folder first.")
    require(given.get("total_timesteps", math.inf) >= checkpoint["steps"],
            f"--total-timesteps is below the {checkpoint['steps']} steps that this run has taken.")
    return saved_args(checkpoint, **given | {"run_dir": args.resume})


def choose_device(args: Args) -> torch.device:
    if args.device == "auto":  # a small network spends longer reaching a GPU than computing on a CPU
        return torch.device("cuda" if max(args.hidden_sizes, default=0) >= 512 and torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{n}" for n in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda", *gpus] if gpus else []), *(["mps"] if torch.backends.mps.is_available() else [])]
    require(args.device in present, f"--device {args.device} is not available. Choose from auto, {', '.join(present)}.")
    return torch.device(args.device)


# ── Checkpoints


def write_atomically(path: Path, content: dict[str, Any]) -> None:
    """Replaces a .json or .pt file in one step, so that a crash or a full disk leaves the old one whole."""
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            if path.suffix == ".json":
                file.write(json.dumps(content, indent=2).encode())
            else:
                torch.save(content, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch reports a failed write as a RuntimeError
        partial.unlink(missing_ok=True)
        raise OSError(f"Cannot write {path}: {error.__context__ or error}. Any earlier one is whole.") from error


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    file = Path(path, "checkpoint.pt") if Path(path).is_dir() else Path(path)
    require(file.is_file(), f"There is no {file}. Give the path of a run folder.")
    try:
        with zipfile.ZipFile(file) as archive:
            require(archive.testzip() is None, "A checksum is wrong.")  # torch.load would not notice
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
        script, file_format = checkpoint["script"], checkpoint["format"]
    except Exception as error:
        raise UsageError(f"{file} is damaged, or is not a PlainRL checkpoint. Use another copy of it.") from error
    require(script == SCRIPT, f"{file} was written by {script}.py. Open it with that script.")
    require(file_format == 1, f"{file} has format {file_format}, and this script reads format 1. Use a newer script.")
    return checkpoint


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


def rebuild_space(kind: str, parts: dict[str, Any]) -> Any:
    if kind in ("Dict", "Tuple"):
        built = {key: rebuild_space(*part) for key, part in parts.items()}
        return spaces.Dict(list(built.items())) if kind == "Dict" else spaces.Tuple(built.values())
    if kind == "MultiBinary":
        return spaces.MultiBinary(parts["n"].tolist())
    space_class = {"Box": spaces.Box, "Discrete": spaces.Discrete, "MultiDiscrete": spaces.MultiDiscrete}[kind]
    arrays = {name: part.numpy()[()] for name, part in parts.items()}  # [()] turns a 0-d array into a number
    shape = {"shape": arrays["low"].shape} if kind == "Box" else {}
    return space_class(**arrays, **shape, dtype=next(iter(arrays.values())).dtype)


def restore(part: Any, state: dict[str, Any]) -> None:
    try:
        part.load_state_dict(state)
    except UsageError:
        raise
    except (RuntimeError, ValueError, KeyError) as error:
        raise UsageError(f"The checkpoint does not fit this {type(part).__name__}. Open it with the script and the "
                         f"environment that wrote it. {' '.join(str(error).split())[:200]}") from error


def load_agent(path: str | Path) -> Agent:
    """The agent of a run folder (its latest checkpoint) or of a .pt file, on the CPU."""
    checkpoint = read_checkpoint(path)
    agent = Agent(saved_args(checkpoint), *(rebuild_space(*space) for space in checkpoint["spaces"]))
    restore(agent, checkpoint["agent"])
    return agent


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


# ── The run


class Run:
    """All that surrounds the learning: flags, the run folder, logs, evaluation, checkpoints and signals."""

    def __init__(self, args: Args) -> None:
        require(not (args.play or args.render or args.video), "--render and --video go with --play, not with training.")
        self.saved = read_checkpoint(args.resume) if args.resume else {}
        if self.saved:
            require(Path(args.resume or "").is_dir(), f"--resume takes a run folder, not the file {args.resume}.")
            args = resumed_args(args, self.saved)
            sys.path.append(self.saved["home"])  # for module:Id
        self.args = args = checked(args)
        self.device, self.file = choose_device(args), Path(globals().get("__file__", f"{SCRIPT}.py"))
        self.folder = Path(args.run_dir or f"runs/{SCRIPT}_{time.strftime('%Y%m%d-%H%M%S')}_{os.urandom(2).hex()}")
        taken = any((self.folder / name).exists() for name in ("config.json", "checkpoint.pt", "best.pt"))
        require(self.saved or not taken,
                f"{self.folder} holds a run already. Choose another --run-dir, or continue it with --resume.")
        seed_everything(args.seed)
        with make_env(args) as env:
            self.observation_space, self.action_space = env.observation_space, env.action_space
        check_setup(args, self.observation_space, self.action_space)
        self.spaces = [describe_space(self.observation_space), describe_space(self.action_space)]
        self.steps: int = self.saved.get("steps", 0)
        self.eval_step: int = self.saved.get("eval_step", 0)
        self.eval_returns, self.metrics = self.saved.get("eval_returns", []), self.saved.get("metrics", {})
        best = self.folder / "best.pt"
        self.best_return = read_checkpoint(best)["eval_return"] if self.saved and best.exists() else -math.inf
        self.recent_returns: deque[float] = deque(maxlen=20)
        self.next_log_step = self.stop_signal = 0
        self.previous_threads = torch.get_num_threads()
        torch.set_num_threads(args.num_threads)

    @contextlib.contextmanager
    def training(self, agent: Agent, **parts: Any) -> Iterator[Any]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.agent, self.parts = self.args, agent, {"agent": agent, **parts}
        with contextlib.ExitStack() as cleanup:
            self.cleanup = cleanup
            cleanup.callback(torch.set_num_threads, self.previous_threads)
            if self.saved:
                for name, part in self.parts.items():
                    restore(part, self.saved.pop(name, {}))
                set_random_states(self.saved["random_states"], self.device)
            envs = start_envs(self)
            for number in (signal.SIGINT, signal.SIGTERM):
                with contextlib.suppress(ValueError):  # only the main thread can catch signals
                    cleanup.callback(signal.signal, number, signal.signal(number, self.note_signal))
            self.open_folder(cleanup)
            self.events = cleanup.enter_context((self.folder / f"events.out.tfevents.{time.time_ns()}").open("wb"))
            self.write_event(file_version="brain.Event:2")
            self.write_event(step=self.steps + 1, session_log={"status": "START"})  # voids a killed run's later logs
            self.bar = cleanup.enter_context(tqdm(total=args.total_timesteps, initial=self.steps, disable=None,
                                                  unit="step", unit_scale=True, leave=False))
            self.started_at = time.monotonic() - self.saved.get("train_seconds", 0.0)
            self.printed_at, status = time.monotonic(), "failed"
            try:
                self.save()
                yield envs
                self.save()
                if self.eval_step < self.steps or len(self.eval_returns) != args.eval_episodes:
                    self.evaluate()
                    self.save()
                status = "solved" if self.solved() else "finished"
            except (KeyboardInterrupt, SystemExit):
                self.save()
                status = "interrupted"
                command = [sys.executable, str(self.file), "--resume", str(self.folder)]
                tqdm.write(f"Saved. Continue with: {shlex.join(command)}")
                raise
            finally:
                self.result = {"script": SCRIPT, "env_id": args.env_id, "seed": args.seed, "status": status,
                               "steps": self.steps, "train_seconds": self.train_seconds(),
                               "eval_returns": self.eval_returns, "metrics": self.metrics}
                write_atomically(self.folder / "result.json", self.result)
                tqdm.write(f"{status.capitalize()} at step {self.steps:,}, after {self.train_seconds():.1f} s of "
                           f"training. The run is in {self.folder}")

    def open_folder(self, cleanup: contextlib.ExitStack) -> None:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if os.name == "posix":  # a lock, as two writers would spoil each other's checkpoints
                import fcntl
                fcntl.flock(cleanup.enter_context((self.folder / ".lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another process is training in {self.folder}. Stop it first.") from None
        except OSError as error:
            require(self.folder.is_dir(), f"Cannot create the run folder: {error}. Choose another --run-dir.")
        versions = {name: version(name) for name in ("torch", "gymnasium", "numpy", "tyro", "tensorboard")}
        config = asdict(self.args) | {"script": SCRIPT, "file": self.file.name,
                                      "versions": {"python": platform.python_version()} | versions}
        write_atomically(self.folder / "config.json", config)
        (self.folder / "result.json").unlink(missing_ok=True)
        print(f"Training {SCRIPT} on {self.args.env_id} ({self.device}) in {self.folder}", flush=True)
        if self.steps:
            print(f"Resuming at step {self.steps:,}. Schedules span the budget of {self.args.total_timesteps:,}.")

    def continues(self, steps: int) -> bool:
        """Whether to go on for `steps` more. Evaluates, saves and shows progress when each is due."""
        self.obey_signals()
        every = self.args.eval_every
        if every and self.steps // every > self.eval_step // every:
            self.evaluate()
        if time.monotonic() - self.saved_at >= self.args.checkpoint_every:
            self.save()
        if self.bar.disable and time.monotonic() - self.printed_at >= 30:
            self.report()
        self.bar.update(self.steps - self.bar.n)
        return not self.solved() and self.steps + steps <= self.args.total_timesteps

    def solved(self) -> bool:
        goal, returns = self.args.stop_return, self.eval_returns or [-math.inf]
        return self.metrics.get("solved") == 1 or (goal is not None and sum(returns) / len(returns) >= goal)

    def train_seconds(self) -> float:
        return time.monotonic() - self.started_at

    def log(self, losses: dict[str, Tensor]) -> None:
        """Stops on a loss that is not finite. Writes the losses at most every 1,000 steps."""
        values = {name: loss.item() for name, loss in losses.items()}
        broken = [name for name, value in values.items() if not math.isfinite(value)]
        if broken:
            raise FloatingPointError(f"The loss is not finite at step {self.steps}: {', '.join(broken)}.")
        if values and self.steps >= self.next_log_step:
            self.next_log_step = self.steps + 1000
            self.write_scalars(values, "losses/")
            self.write_scalars({"charts/SPS": self.steps / self.train_seconds()})
            self.events.flush()

    def write_scalars(self, scalars: dict[str, float], prefix: str = "") -> None:
        """For TensorBoard. Its SummaryWriter would cost as much for each episode as a dozen CartPole steps."""
        values = [{"tag": prefix + name, "simple_value": value} for name, value in scalars.items()]
        self.write_event(step=self.steps, summary={"value": values})

    def write_event(self, **content: Any) -> None:
        RecordWriter(self.events).write(Event(wall_time=time.time(), **content).SerializeToString())

    def log_episode(self, episode_return: float, length: int, metrics: dict[str, float]) -> None:
        self.write_scalars({"episodic_return": episode_return, "episodic_length": length} | metrics, "charts/")
        self.recent_returns.append(episode_return)
        self.bar.set_postfix_str(f"return {sum(self.recent_returns) / len(self.recent_returns):.1f}", refresh=False)

    def report(self, news: str = "") -> None:
        recent = f"  training return {np.mean(self.recent_returns):8.1f}" if self.recent_returns else ""
        tqdm.write(f"step {self.steps:>9,}  {self.steps / self.train_seconds():6.0f} steps/s{recent}{news}")
        sys.stdout.flush()
        self.printed_at = time.monotonic()

    def evaluate(self) -> None:
        began, states = time.monotonic(), random_states(self.device)
        try:
            self.eval_returns, self.metrics = evaluate(self.agent, self.args, self.steps, lambda _: self.obey_signals())
        finally:
            set_random_states(states, self.device)
            self.started_at += time.monotonic() - began
        self.eval_step, mean = self.steps, float(np.mean(self.eval_returns))
        scalars = {"return": mean, "train_seconds": self.train_seconds()} | self.metrics
        self.write_scalars({name: float(np.mean(value)) for name, value in scalars.items()}, "eval/")
        self.report(f"  greedy return {mean:8.2f}{listed(self.metrics)}")
        if mean >= self.best_return:
            self.best_return = mean
            write_atomically(self.folder / "best.pt", self.snapshot() | {"eval_return": mean})

    def snapshot(self) -> dict[str, Any]:
        """What `load_agent` needs."""
        weights = self.agent.state_dict()
        require_finite("agent's weight", [weight.sum().item() for weight in weights.values()], self.steps)
        return {"format": 1, "script": SCRIPT, "args": asdict(self.args) | {"run_dir": None, "resume": None},
                "home": self.saved.get("home", os.getcwd()), "spaces": self.spaces, "agent": weights,
                "steps": self.steps}

    def save(self) -> None:
        state = {"train_seconds": self.train_seconds(), "eval_step": self.eval_step, "eval_returns": self.eval_returns,
                 "metrics": self.metrics, "random_states": random_states(self.device)}
        parts = {name: part.state_dict() for name, part in self.parts.items()}
        write_atomically(self.folder / "checkpoint.pt", self.snapshot() | state | parts)
        self.events.flush()
        self.saved_at = time.monotonic()

    def note_signal(self, number: int, _frame: object) -> None:
        if self.stop_signal and number == signal.SIGINT:
            os._exit(130)
        self.stop_signal, self.signalled_at = number, time.monotonic()

    def obey_signals(self, patience: float = 0.0) -> None:
        """Called when no update is half done. A rollout gets some seconds of patience, to end and be learned from."""
        if self.stop_signal and time.monotonic() - self.signalled_at >= patience:
            raise KeyboardInterrupt if self.stop_signal == signal.SIGINT else SystemExit(128 + self.stop_signal)


# ── Evaluation and playback


def evaluate(agent: Agent, args: Args, at_step: int = 0, on_step: Callable[[gym.Env], Any] = lambda env: None,
             **env_options: Any) -> tuple[list[float], dict[str, Any]]:
    """Greedy returns, and the means of any info["episode_metrics"]. Each evaluation meets the same unseen episodes."""
    seed_everything(args.seed + 2**31)
    seeds, returns, metrics = [random.getrandbits(32) for _ in range(args.eval_episodes)], [], defaultdict(list)
    with make_env(args, **env_options) as env:
        cap = (env.spec and env.spec.max_episode_steps) or 10_000
        for seed in seeds:
            policy, (obs, info), total = episode_policy(agent, env), env.reset(seed=seed), 0.0
            for _ in range(cap):
                require_finite("evaluation's observation", flatten_observations(env.observation_space, [obs]), at_step)
                action = policy(obs, info)
                require_finite("evaluation's action", flatten_observations(env.action_space, [action]), at_step)
                obs, reward, terminated, truncated, info = env.step(action)
                total += np.asarray(reward, float).item()
                on_step(env)
                if terminated or truncated:
                    break
            else:
                warnings.warn(f"Evaluation cut an episode at its cap of {cap} steps. Set max_episode_steps in "
                              "--env-kwargs to choose another.", stacklevel=1)
            require_finite("evaluation's reward", total, at_step)
            returns.append(total)
            for name, value in info.get("episode_metrics", {}).items():
                metrics[name].append(value)
    return returns, {name: np.mean(values, axis=0).tolist() for name, values in metrics.items()}


def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


def record_video(agent: Agent, args: Args, file: Path, fps: float) -> None:
    """Writes the first evaluation episode, up to 2,000 frames."""
    require(file.suffix.lower() in (".gif", ".mp4"), f"--video must name a .gif or .mp4 file, not {file}.")
    frames: list[Any] = []
    evaluate(agent, replace(args, eval_episodes=1), render_mode="rgb_array",
             on_step=lambda env: frames.append(np.array(env.render())) if len(frames) < 2000 else None)
    timing: Any = {"duration": max(20, 1000 / fps), "loop": 0} if file.suffix.lower() == ".gif" else {"fps": fps}
    try:
        import imageio.v3
        file.parent.mkdir(parents=True, exist_ok=True)
        imageio.v3.imwrite(file, frames, **timing)
    except (ImportError, OSError) as error:
        raise UsageError(f'Cannot write {file}: {str(error).splitlines()[0]}. '
                         'Videos need a writable path and: pip install "imageio[ffmpeg]"') from error
    print(f"Wrote {len(frames)} frames to {file}")


def play(args: Args, path: str) -> None:
    require(not args.resume, "Give --play or --resume, not both.")
    agent = load_agent(path).to(choose_device(args))
    torch.set_num_threads(args.num_threads)
    with make_env(args) as env:
        require(spaces.flatdim(env.observation_space) == spaces.flatdim(agent.observation_space)
                and env.action_space == agent.action_space,
                f"{args.env_id} has other spaces than this agent's: {agent.observation_space}, {agent.action_space}.")
        modes, fps = env.metadata.get("render_modes", ()), env.metadata.get("render_fps") or 30
    require(modes or not args.render, f"{args.env_id} has no render mode for --render.")
    if args.video:
        require("rgb_array" in modes, f"{args.env_id} has no rgb_array render mode for --video.")
        record_video(agent, args, Path(args.video), fps)
    returns, metrics = evaluate(agent, args, render_mode="human") if args.render else evaluate(agent, args)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} greedy episodes"
          + listed(metrics))


def parse_flags(defaults: Args) -> Args:
    def whole_number(text: str) -> int:
        return int(float(text)) if "e" in text.lower() and float(text).is_integer() else int(text)

    def rule(flag: tyro.constructors.PrimitiveTypeInfo) -> tyro.constructors.PrimitiveConstructorSpec | None:
        if flag.type not in (int, dict[str, Any]):
            return None
        metavar, parse = ("INT", whole_number) if flag.type is int else ("JSON", json.loads)
        return tyro.constructors.PrimitiveConstructorSpec(
            1, metavar, lambda words: parse(words[0]), lambda _: True, lambda value: [json.dumps(value)])

    registry = tyro.constructors.ConstructorRegistry()
    registry.primitive_rule(rule)
    return tyro.cli(Args, default=defaults, registry=registry)


def main() -> None:
    try:
        args = parse_flags(Args())
        if path := args.resume or args.play:
            checkpoint = read_checkpoint(path)
            sys.path.append(checkpoint["home"])
            args = parse_flags(saved_args(checkpoint, **{"device": "auto"} if args.play else {}))
            del checkpoint
        if args.play:
            play(checked(args), args.play)
        else:
            train(args)
    except (UsageError, gym.error.DependencyNotInstalled, FloatingPointError, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | ConnectionError):
            raise  # from the environment's own code, which the traceback points to
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1 if isinstance(error, FloatingPointError | OSError) else 2)
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
