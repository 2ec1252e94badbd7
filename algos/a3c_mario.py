# /// script
# requires-python = ">=3.13"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "imageio[ffmpeg]>=2.35",
#                 "gym-super-mario-bros>=9.1", "nes-py>=9"]
# ///
"""Asynchronous advantage actor-critic (A3C) on one level of Super Mario Bros, from pixels.

Several processes each play their own games, and each sends its gradients straight into one set of shared weights.
The game pays for new ground to the right, and charges for time and for death. Training stops once the greedy agent
reaches the flag. The emulator needs Python 3.13.

Mnih et al. 2016, Asynchronous Methods for Deep Reinforcement Learning, https://arxiv.org/abs/1602.01783

Each worker does this. Repeat:
  1. Copy the shared weights.
  2. Run the policy in N games for T steps.
  3. Clip the rewards. Estimate each step's advantage A with GAE, and its return as A + V(s).
  4. Take the gradient of -A log π(a|s) + c (V(s) - return)² - β entropy.
  5. Apply it to the shared weights, through the shared optimiser.

Beyond the paper: Adam replaces RMSprop, GAE replaces n-step returns, and a worker steps several games, as a batch
costs little more than one. Frames are 42 × 42, and each pixel is standardised. An episode is one life.

    python a3c_mario.py --world 1 --stage 1 --num-workers 4 --run-dir runs/mario
    python a3c_mario.py --play runs/mario --video mario.gif
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, cast

import gymnasium as gym
import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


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


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits) over the last axis."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=-1)


def epsilon_greedy(q: Tensor, epsilon: float) -> Tensor:
    """Each row's best action, or with probability ε any action. q is [batch, actions]."""
    best = q.argmax(dim=-1)
    return torch.where(torch.rand(len(q), device=q.device) < epsilon, torch.randint_like(best, q.shape[-1]), best)


def actor_critic_loss(log_prob: Tensor, entropy: Tensor, value: Tensor, advantage: Tensor, vf_coef: float,
                      ent_coef: float) -> tuple[Tensor, dict[str, Tensor]]:
    """L = E[-A log π(a|s) + c (V(s) - R)² - β H], with A and R = A + V(s) held fixed; and its three terms.

    All tensors are [steps, envs].
    """
    policy_loss = -(advantage * log_prob).mean()
    value_loss = nn.functional.mse_loss(value, advantage + value.detach())
    loss = policy_loss + vf_coef * value_loss - ent_coef * entropy.mean()
    return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean()}


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), for the gradient g of all the parameters together."""
    nn.utils.clip_grad_norm_(parameters, max_norm)


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains A3C, in several processes, on a level of Super Mario Bros."""

    learning_rate: PositiveFloat = 3e-4
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.9
    """γ, the discount."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_workers: PositiveInt = 2
    """Worker processes; one for each core is best. A seed repeats a run only with one."""
    num_envs: PositiveInt = 4
    """N, the games of each worker."""
    num_steps: PositiveInt = 10
    """T, steps of each environment in a rollout."""
    reward_clip: PositiveFloat = 30.0
    """For learning, rewards are clipped to ± this and divided by it."""
    vf_coef: NonNegativeFloat = 0.5
    """c, the weight of the value loss."""
    ent_coef: NonNegativeFloat = 0.01
    """β, the weight of the entropy bonus."""
    max_grad_norm: PositiveFloat = 0.5
    """The gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sequence[PositiveInt] = (256,)
    """Widths of the layers after the convolutions."""
    lstm_size: NonNegativeInt = 0
    """The width of an LSTM after those layers; 0 makes the network feed-forward."""
    frame_size: PositiveInt = 42
    """The side of the square that frames are shrunk to."""
    norm_obs: bool = True
    """Standardise each pixel by its running mean and variance."""
    greedy_workers: NonNegativeInt = 0
    """Workers that always take the likeliest action. Their gradients are biased."""
    epsilon_workers: NonNegativeInt = 0
    """Workers that take the likeliest action or, with probability ε, any. Their gradients are biased."""
    epsilon: Fraction = 0.1
    """ε, for those workers."""
    world: PositiveInt = 1
    """The world, from 1 to 8."""
    stage: PositiveInt = 1
    """The stage of that world, from 1 to 4."""
    moves: Literal["run", "right", "simple", "complex"] = "run"
    """The move set: run with or without jumping (2 moves), any way to the right (5), also left (7), or all (12)."""
    frame_skip: PositiveInt = 6
    """Frames for which a move is held. That is one step."""
    stop_at_flag: bool = True
    """Stop as solved at the first evaluation that reaches the flag."""

    total_timesteps: PositiveInt = 800_000
    """The budget of environment steps, summed over the environments."""


class Transitions(NamedTuple):
    """Steps of experience. Where an episode ends, next_obs is its last observation, not the next one's first."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor


def screen_tensor(frames: Tensor, size: int) -> Tensor:
    """A batch of images as bytes, channels first or last, to [batch, channels × size × size] from 0 to 1."""
    if frames.ndim > 3 and frames.shape[-1] <= 4:
        frames = frames.movedim(-1, 1)
    pixels = frames.reshape(len(frames), -1, *frames.shape[-2:]) / 255
    if pixels.shape[-2:] != (size, size):  # on MPS, only sizes that divide would do
        pixels = nn.functional.adaptive_avg_pool2d(pixels.cpu() if pixels.is_mps else pixels, size)
    return pixels.flatten(1).to(frames.device)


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


class Normalizer(nn.Module):
    """Standardises by the mean and variance of all that `update` has seen. Until then it changes nothing."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.count = nn.Buffer(torch.tensor(0))
        self.mean, self.var = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))

    def update(self, x: Tensor) -> None:
        """Chan's rule for the moments of two samples joined. x is [batch, size]."""
        self.count.add_(len(x))
        share, shift = len(x) / self.count, x.mean(dim=0) - self.mean
        self.mean.add_(share * shift)
        self.var.copy_(self.var.lerp(x.var(dim=0, correction=0), share) + share * (1 - share) * shift.square())

    def forward(self, x: Tensor) -> Tensor:
        standardized = ((x - self.mean) / (self.var + 1e-8).sqrt()).clamp(-10, 10)
        return torch.where(self.count > 0, standardized, x)  # an `if` would wait for a GPU


class SharedAdam(nn.Module):
    """Adam with its state in buffers, so that shared memory can hold one copy for all the workers."""

    def __init__(self, agent: nn.Module, num_workers: int) -> None:
        super().__init__()
        size = sum(parameter.numel() for parameter in agent.parameters())
        self.m, self.v = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.zeros(size))
        self.updates = nn.Buffer(torch.zeros(num_workers, dtype=torch.long))  # one each: a joint += 1 could lose some

    @torch.no_grad()
    def step(self, shared: nn.Module, local: nn.Module, learning_rate: float, worker: int) -> None:
        """θ ← θ - α m̂ / (√v̂ + ε): the local network's gradient moves the shared one's weights. No lock is held."""
        gradient = torch.cat([cast(Tensor, parameter.grad).flatten() for parameter in local.parameters()])
        self.updates[worker] += 1
        t, weights = int(self.updates.sum()), list(shared.parameters())
        m_hat = self.m.lerp_(gradient, 1 - 0.9) / (1 - 0.9**t)
        v_hat = self.v.lerp_(gradient.square(), 1 - 0.999) / (1 - 0.999**t)
        direction = m_hat / (v_hat.sqrt() + 1e-8)
        for weight, change in zip(weights, direction.split([weight.numel() for weight in weights]), strict=True):
            weight.sub_(change.view_as(weight), alpha=learning_rate)


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.frame_size, self.reward_clip, self.lstm_size = args.frame_size, args.reward_clip, args.lstm_size
        inputs = screen_tensor(torch.zeros(1, *observation_space.shape or ()), args.frame_size).numel()
        self.normalizer = Normalizer(inputs)
        self.torso, features = conv_net(inputs // args.frame_size**2, args.frame_size, [(16, 4, 2), (32, 4, 2)],
                                        args.hidden_sizes)
        self.lstm = nn.LSTMCell(features, args.lstm_size) if args.lstm_size else None
        self.actor = tanh_mlp(args.lstm_size or features, [], int(action_space.n), output_gain=0.01)
        self.critic = tanh_mlp(args.lstm_size or features, [], 1, output_gain=0.1)
        self.reset()

    def forward(self, frames: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits [batch, actions], values [batch], and the next memory: the LSTM's (h, c) side by side, or empty."""
        features = self.torso(self.normalizer(screen_tensor(frames, self.frame_size)))
        if self.lstm is not None:
            features, cell = self.lstm(features, memory.chunk(2, dim=-1))
            memory = torch.cat([features, cell], dim=-1)
        return self.actor(features), self.critic(features).squeeze(-1), memory

    def env_actions(self, action: Tensor) -> np.ndarray:
        return (action.cpu().numpy() + self.action_space.start).astype(self.action_space.dtype)

    def reset(self) -> None:
        """Forgets the episode so far. Call it before each one."""
        self.memory = torch.zeros(1, 2 * self.lstm_size, device=next(self.parameters()).device)

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        logits, _, self.memory = self(as_frames(self, *observations), self.memory.expand(len(observations), -1))
        return self.env_actions(logits.argmax(dim=-1) if greedy else sample_softmax(logits))

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted sum of clipped rewards, if `obs` comes next."""
        return self(as_frames(self, obs), self.memory)[1].item() * self.reward_clip


def worker_policy(args: Hyperparameters, index: int) -> Callable[[Tensor], Tensor]:
    """From logits to actions. The first workers are the greedy ones, then the ε-greedy; the rest sample from π."""
    if index >= args.greedy_workers + args.epsilon_workers:
        return sample_softmax
    return lambda logits: epsilon_greedy(logits, 0.0 if index < args.greedy_workers else args.epsilon)


def learn(worker: "Worker") -> None:
    """One worker's loop. `agent` is its own copy; `shared` lies in memory that all the workers see."""
    args, agent, shared = worker.args, worker.agent, worker.shared
    envs, choose = PixelEnvs(worker, make_vector_env(worker)), worker_policy(args, worker.index)
    memory = torch.zeros(args.num_envs, 2 * args.lstm_size)
    while worker.continues():
        # 1. Copy the shared weights.
        agent.load_state_dict(shared.state_dict())

        # 2. Run the policy, keeping the graph for step 4.
        steps, outputs, memory = [], [], memory.detach()
        for _ in range(args.num_steps):
            logits, value, next_memory = agent(envs.obs, memory)
            steps.append(envs.step(choose(logits.detach())))
            outputs.append((logits, value, next_memory))
            memory = next_memory * (1 - envs.restarted).unsqueeze(-1)
        rollout = Transitions(*map(torch.stack, zip(*steps, strict=True)))
        logits, values, next_memories = map(torch.stack, zip(*outputs, strict=True))

        # 3. Estimate advantages. V(s') is the next step's V(s), except after a time limit and at the rollout's end.
        with torch.no_grad():
            next_values, unknown = values.roll(-1, dims=0), rollout.truncated.bool()
            unknown[-1] = True
            next_values[unknown] = agent(rollout.next_obs[unknown], next_memories[unknown])[1]
            rewards = (rollout.reward / args.reward_clip).clamp(-1, 1)
            advantages = generalized_advantages(rewards, values, next_values, rollout.terminated, rollout.truncated,
                                                args.gamma, args.gae_lambda)

        # 4. Take the gradient.
        log_probs, entropy = softmax_log_prob_and_entropy(logits, rollout.action)
        loss, terms = actor_critic_loss(log_probs, entropy, values, advantages, args.vf_coef, args.ent_coef)
        agent.zero_grad()
        loss.backward()
        clip_gradient(agent.parameters(), args.max_grad_norm)

        # 5. Apply it to the shared weights, with SharedAdam.step.
        if args.norm_obs:
            with worker.lock:  # weights can bear a lost write, but a mean and a variance must move together
                shared.normalizer.update(screen_tensor(rollout.obs.flatten(0, 1), args.frame_size))
        worker.apply_gradient(terms)


def train(args: "Args", callback: Callable | None = None) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args, callback=callback)  # counts steps, logs, evaluates and saves; it is below the line, with `workers`
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space)
    optimizer = SharedAdam(agent, args.num_workers)

    # Both are copied into shared memory, and each worker process calls `learn`. This process copies them back from
    # time to time, so that it evaluates and saves weights that hold still while the workers go on.
    with run.training(agent, optimizer=optimizer) as workers, workers.running():
        while run.continues(args.num_envs * args.num_steps):
            workers.follow()
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import contextlib
import copy
import errno
import functools
import gc
import json
import multiprocessing
import multiprocessing.connection
import os
import random
import re
import runpy
import shlex
import signal
import sys
import threading
import time
import traceback
import warnings
import zipfile
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, field
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self, get_origin

import filelock
import tyro
from gymnasium import spaces
from gymnasium.vector.utils import CloudpickleWrapper
from pydantic import JsonValue, TypeAdapter, ValidationError
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "a3c_mario"  # written into checkpoints, so that a renamed copy still opens them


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
    eval_every: NonNegativeInt = 5_000
    """Steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: NonNegativeInt = 1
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

    @property
    def env_id(self) -> str:
        return f"SuperMarioBros-{self.world}-{self.stage}-v0"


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


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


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


# ── Environments
def open_envs(run: Any, count: int) -> list[Any]:
    """Fills run.envs up to `count`. A spare one shows, before any training, that evaluation can have its own."""
    args, envs, spare = run.args, run.envs, hasattr(run, "evaluate") and run.args.eval_episodes > 0
    remedy = "--num-envs 1 --eval-episodes 0" if count > 1 else "--eval-episodes 0"
    try:
        envs.extend(make_env(args) for _ in range(len(envs), count + spare))
    except Exception as error:
        raise UsageError(f"Another instance of {args.env_id} did not open: {error!r}. "
                         f"If it opens only once, give {remedy}.") from error
    require(len({id(env.unwrapped) for env in envs}) == len(envs), f"{args.env_id} hands out the same object twice. "
            f"Make a new environment in each call, or give {remedy}.")
    close_envs(envs, keep=count)
    return envs


def close_envs(envs: list[Any], keep: int = 0) -> None:
    while len(envs) > keep:
        envs.pop().close()


def reset_with_seed(env: Any, seed: int) -> Any:
    """Seeds the spaces too, as an environment may sample them."""
    for layer in (env, getattr(env, "unwrapped", None)):
        for offset, name in enumerate(("observation_space", "action_space"), start=1):
            if isinstance(space := getattr(layer, name, None), gym.Space):
                space.seed(seed + offset)
    return env.reset(seed=seed)


def checked_step(obs: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]) -> tuple[Any, ...]:
    if not (isinstance(reward, float) and type(terminated) is type(truncated) is bool):
        reward = float(as_number("The reward", reward))
        terminated, truncated = bool(as_number("`terminated`", terminated)), bool(as_number("`truncated`", truncated))
    return obs, reward, terminated, truncated, info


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
def batch_policy(agent: Agent, envs: Sequence[gym.Env], greedy: bool = True) -> Callable[[Any, Any], Any]:
    """From each environment's observation and info, to each one's action."""
    return lambda observations, infos: agent.act_on_many(observations, greedy)


def play_side_by_side(agent: Agent, args: Args, envs: list[Any], seeds: Sequence[int], at_step: int,
                      on_step: Callable[..., Any], first: int) -> Iterator[tuple[float, dict[str, Any]]]:
    """Plays an episode for each seed to its end, so that short ones count no more than long ones."""
    env, totals, playing = envs[0], dict.fromkeys(range(len(seeds)), 0.0), list(range(len(seeds)))
    limit = (env.spec and env.spec.max_episode_steps) or args.env_kwargs.get("max_episode_steps")
    policy = batch_policy(agent, envs[:len(seeds)], args.eval_greedy)
    obs, infos = map(list, zip(*map(reset_with_seed, envs, seeds), strict=True))
    for _ in range(limit if isinstance(limit, int) and limit > 0 else 10_000):
        rows = [i if i in playing else playing[0] for i in totals]  # an agent's memory needs a batch of one size
        seen = [obs[i] for i in rows]
        require_finite("evaluation's observation", flatten_observations(env.observation_space, seen), at_step)
        actions = policy(seen, [infos[i] for i in rows])
        if not isinstance(env.action_space, spaces.Discrete):
            require_finite("evaluation's action", flatten_observations(env.action_space, actions), at_step)
        for i in playing.copy():
            obs[i], reward, terminated, truncated, infos[i] = checked_step(*envs[i].step(actions[i]))
            totals[i] += reward
            if terminated or truncated:
                playing.remove(i)
        on_step(env, first)
        if not playing:
            break
    else:
        warnings.warn("Evaluation cut an episode at its cap of 10000 steps. Set max_episode_steps.", stacklevel=1)
    return zip(totals.values(), infos, strict=True)


def play_episodes(agent: Agent, args: Args, env: Any, seeds: list[int], at_step: int,
                  on_step: Callable[..., Any]) -> Iterator[tuple[float, dict[str, Any]]]:
    """Each one's return, and its last step's info."""
    envs, forget = [env], getattr(agent, "reset", lambda: None)
    width = min(len(seeds), args.eval_envs or (1 if vars(args).get("num_envs") == 1 else 20))
    with contextlib.suppress(Exception):  # a simulator may open only so many times
        while len(envs) < width and (other := make_env(args)).unwrapped is not env.unwrapped:
            envs.append(other)
    try:
        for first in range(0, len(seeds), len(envs)):
            forget()
            yield from play_side_by_side(agent, args, envs, seeds[first:first + len(envs)], at_step, on_step, first)
    finally:
        forget()
        close_envs(envs, keep=1)


def evaluate(agent: Agent, args: Args, at_step: int = 0, on_step: Callable[..., Any] = lambda *_: None,
             **env_options: Any) -> tuple[list[float], dict[str, Any]]:
    """Returns, and the means of any info["episode_metrics"]. Each evaluation meets the same unseen episodes."""
    seed_everything(args.seed + 2**31)
    seeds, metrics = [random.getrandbits(32) for _ in range(args.eval_episodes)], defaultdict(list)
    with make_env(args, **env_options) as env:
        require_same_spaces([describe_space(agent.observation_space), describe_space(agent.action_space)], env)
        require(env.metadata.get("render_modes") or not env_options, f"{args.env_id} has no render mode.")
        returns, infos = zip(*play_episodes(agent, args, env, seeds, at_step, on_step), strict=True)
    require_finite("evaluation's reward", returns, at_step)
    for info in infos:
        for name, value in (info.get("episode_metrics") or {}).items():
            require(np.asarray(value).dtype.kind in "biuf", f"The metric {name} must be a number, not {value!r}.")
            metrics[name].append(np.asarray(value))
    return list(returns), {name: np.mean(values, axis=0).tolist() for name, values in metrics.items()}


def listed(metrics: dict[str, Any]) -> str:
    return "".join(f"  {name} {np.round(value, 3).tolist()}" for name, value in metrics.items())


def record_video(agent: Agent, args: Args, file: Path) -> tuple[list[float], dict[str, Any]]:
    """Evaluates, and writes up to 2,000 frames of the first episode."""
    def film(env: gym.Env, episode: int) -> None:
        require("rgb_array" in env.metadata["render_modes"], f"{args.env_id} has no rgb_array render mode for --video.")
        timing["fps"] = env.metadata.get("render_fps") or 30
        if episode == 0 and len(frames) < 2000:
            frames.append(np.array(env.render()))

    require(file.suffix.lower() in (".gif", ".mp4"), f"--video must name a .gif or .mp4 file, not {file}.")
    frames, timing = list[Any](), dict[str, Any]()
    scores = evaluate(agent, args, on_step=film, render_mode="rgb_array")
    timing = {"duration": max(20, 1000 / timing["fps"]), "loop": 0} if file.suffix.lower() == ".gif" else timing
    try:
        import imageio.v3
        file.parent.mkdir(parents=True, exist_ok=True)
        imageio.v3.imwrite(file, frames, **timing)
    except (ImportError, OSError) as error:
        raise UsageError(f'Cannot write {file}: {str(error).splitlines()[0]}. '
                         'Videos need a writable path and: pip install "imageio[ffmpeg]"') from error
    print(f"Wrote {len(frames)} frames to {file}")
    return scores


def play(args: Args, path: str) -> None:
    agent, args.eval_episodes = load_agent(path).to(choose_device(args)), args.eval_episodes or Args.eval_episodes
    if args.video or args.render:
        vars(args).update(eval_envs=1)
    if args.video:
        returns, metrics = record_video(agent, args, Path(args.video))
    if args.render or not args.video:
        returns, metrics = evaluate(agent, args, render_mode="human") if args.render else evaluate(agent, args)
    print(f"Mean return {np.mean(returns):.2f} ± {np.std(returns):.2f} over {len(returns)} "
          f"{'greedy' if args.eval_greedy else 'sampled'} episodes{listed(metrics)}")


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


# ── Subprocesses
def packed(args: Args) -> Any:
    """The flags in a form that reaches another process, with any `env` that a notebook defined."""
    return CloudpickleWrapper(cast(Any, dict(vars(args))))


def unpacked(package: Any) -> Args:
    args = Args()
    vars(args).update(package.fn)
    return args


def follow_parent() -> None:
    """For a worker. It ends with its parent, hung or not, and outlives a signal long enough for that to save."""
    def end_with_parent() -> None:
        cast(Any, multiprocessing.parent_process()).join()
        time.sleep(2)  # one that is not hung may close its environment and end by itself
        with contextlib.suppress(OSError):
            os.write(2, b"A worker stops, as its parent process died. Continue with --resume.\n")
        os._exit(1)

    def end_soon(number: int, _frame: object) -> None:
        ending = threading.Timer(5, os._exit, [128 + number])
        ending.daemon = True
        ending.start()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, end_soon)
    threading.Thread(target=end_with_parent, daemon=True).start()


def wait_for(processes: list[Any]) -> None:
    deadline = time.monotonic() + 2
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))


def stop_processes(processes: list[Any]) -> None:
    wait_for(processes)
    for process in processes:
        process.kill()
        process.join()


# ── A3C's workers
START_METHOD = "spawn"  # a forked child would inherit locks that the parent's other threads hold
BUDGET_SPENT = 75  # a worker's exit code; an environment that calls sys.exit(0) must not pass for done


def require_cpu(args: Args) -> None:
    require(args.device in ("auto", "cpu"), f"--device {args.device} is not available: A3C's workers share CPU memory.")


class Workers:
    """The parent's side. It logs what the workers report, and keeps a still copy of what they share."""

    def __init__(self, run: "Run") -> None:
        require(run.file.is_file(), f"The workers start from the script's file. Save this code as {SCRIPT}.py.")
        close_envs(run.envs)
        self.run, self.context = run, cast(Any, multiprocessing.get_context(START_METHOD))
        self.shared = {name: {key: tensor.clone().share_memory_() for key, tensor in part.state_dict().items()}
                       for name, part in run.parts.items()}
        self.reports, self.claimed_steps = self.context.Queue(), self.context.Value("q", run.steps)
        self.processes: list[Any] = []
        self.earlier_seconds, self.seconds = run.saved.get("train_seconds", 0.0), 0.0
        run.device = torch.device("cpu")

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Each worker runs this file by its path, so that the file need not be importable."""
        run = self.run
        try:
            for index in range(run.args.num_workers):
                job = (index, random.getrandbits(32), packed(run.args), run.spaces, self.shared, self.claimed_steps,
                       self.reports)
                process = self.context.Process(target=runpy.run_path, args=(str(run.file), {"JOB": job}, "__worker__"))
                process.start()
                self.processes.append(process)
            yield
        except (KeyboardInterrupt, SystemExit):
            self.wind_down()
            wait_for(self.processes)
            self.take_reports()
            raise
        finally:
            self.wind_down()
            stop_processes(self.processes)

    def wind_down(self) -> None:
        """Takes the budget away, so that the workers end their rollouts and close their games."""
        self.claimed_steps.get_obj().value = self.run.args.total_timesteps  # a dead worker may hold the lock

    def follow(self) -> None:
        """Lets the workers train for a moment."""
        multiprocessing.connection.wait([process.sentinel for process in self.processes if process.is_alive()], 0.1)
        self.run.obey_signals()
        dead = [process for process in self.processes if process.exitcode not in (None, BUDGET_SPENT)]
        self.take_reports()  # a worker may have said why it stopped
        if dead:
            self.run.save()
            raise ChildProcessError(f"The worker process {dead[0].pid} died with exit code {dead[0].exitcode}. "
                                    f"Continue with --resume {self.run.folder}")

    def take_reports(self) -> None:
        run = self.run
        while not self.reports.empty():
            report = self.reports.get()
            if isinstance(report, Exception):
                raise report if isinstance(report, FloatingPointError) else UsageError(str(report))
            steps, seconds, episodes, losses = report
            if not self.seconds:
                open_envs(run, 0)  # only the spare one, now that a worker has its own
            run.steps, self.seconds = run.steps + steps, max(self.seconds, seconds)
            run.started_at = time.monotonic() - self.earlier_seconds - self.seconds  # they go on during evaluations
            run.log_episodes(episodes)
            run.log(losses)
        for name, part in run.parts.items():
            part.load_state_dict(self.shared[name])


class Worker(contextlib.ExitStack):
    """A worker's side: its own agent, and views of the shared agent and optimiser. To `Envs`, it is the run."""

    def __init__(self, index: int, seed: int, package: Any, described_spaces: list[Any], shared: dict[str, Any],
                 claimed_steps: Any, reports: Any) -> None:
        super().__init__()
        seed_everything(seed)
        self.index, self.args, self.claimed_steps, self.reports = index, unpacked(package), claimed_steps, reports
        self.observation_space, action_space = (rebuild_space(*space) for space in described_spaces)
        self.agent, self.shared = (Agent(self.args, self.observation_space, action_space) for _ in range(2))
        self.optimizer = SharedAdam(self.agent, self.args.num_workers)
        self.shared.load_state_dict(shared["agent"], assign=True)  # takes the tensors themselves, and copies nothing
        self.optimizer.load_state_dict(shared["optimizer"], assign=True)
        self.lock, self.steps, self.device = claimed_steps.get_lock(), claimed_steps.value, torch.device("cpu")
        self.envs, self.episodes = list[Any](), list[Any]()
        self.callback(close_envs, self.envs)
        self.rollout_steps, self.started_at = self.args.num_envs * self.args.num_steps, 0.0

    def continues(self) -> bool:
        """Claims a rollout from the budget, if one is left."""
        with self.lock:
            self.steps = self.claimed_steps.value
            self.claimed_steps.value += self.rollout_steps
        self.started_at = self.started_at or time.monotonic()
        return self.steps + self.rollout_steps <= self.args.total_timesteps

    def apply_gradient(self, losses: dict[str, Any]) -> None:
        """Updates the shared agent and reports to the parent. A loss that is not finite spoils no shared weight."""
        args, values = self.args, {name: torch.as_tensor(loss).item() for name, loss in losses.items()}
        require_finite("loss", list(values.values()), self.steps)
        remaining = 1 - (self.steps - self.rollout_steps) / args.total_timesteps if args.anneal_lr else 1
        self.optimizer.step(self.shared, self.agent, remaining * args.learning_rate, self.index)
        self.reports.put((self.rollout_steps, time.monotonic() - self.started_at, self.episodes, values))
        self.episodes = []

    def log_episodes(self, episodes: list[Any]) -> None:
        self.episodes += copy.deepcopy(episodes)  # an environment may reuse its metrics

    def obey_signals(self, patience: float) -> None:
        """Signals are for the parent, which stops us."""


def work(*job: Any) -> None:
    """The life of a worker process."""
    follow_parent()
    torch.set_num_threads(1)
    with Worker(*job) as worker:
        try:
            learn(worker)
        except (FloatingPointError, UsageError) as error:  # the parent could not unpickle our own class
            worker.reports.put(error if isinstance(error, FloatingPointError) else ValueError(str(error)))
    sys.exit(BUDGET_SPENT)


def start_envs(run: "Run") -> Workers:
    return Workers(run)


# ── Images
def as_frames(agent: Agent, *observations: Any) -> Tensor:
    """Observations, as the environment gives them, to a batch on the agent's device."""
    rows = flatten_observations(agent.observation_space, observations)
    require(rows.min() >= 0 and rows.max() <= 1, "The observation is not finite, or not bytes from 0 to 255.")
    return torch.from_numpy(np.array(observations, np.uint8)).to(next(agent.parameters()).device)


class CheckedScreens(gym.Wrapper):
    """Names what a vector environment would silently convert, and copies a screen that the next reset may reuse."""

    def screen(self, obs: Any) -> np.ndarray:
        screen, shape = np.array(obs), self.observation_space.shape
        require(screen.shape == shape, f"An observation has shape {screen.shape}, but its space has {shape}.")
        if screen.dtype != np.uint8:
            require(((screen >= 0) & (screen <= 255)).all(), "An observation is not finite, or not from 0 to 255.")
        return screen.astype(np.uint8, copy=False)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        obs, info = self.env.reset() if seed is None else reset_with_seed(self.env, seed)
        return self.screen(obs), info

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = checked_step(*self.env.step(action))
        metrics = info.get("episode_metrics", {}) if terminated or truncated else {}
        kept = {"metrics": [metrics]} | ({"lives": info["lives"]} if "lives" in info else {})  # a list stays whole
        return self.screen(obs), reward, terminated, truncated, kept

    def close(self) -> None:
        """Whoever opened the environment closes it."""


def make_vector_env(run: Any) -> gym.vector.VectorEnv:
    envs = open_envs(run, run.args.num_envs)
    return gym.vector.SyncVectorEnv([functools.partial(CheckedScreens, env) for env in envs],
                                    autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class PixelEnvs:
    """The training games. Frames stay bytes. A lost life is terminal for learning; the log has whole games' scores."""

    def __init__(self, run: Any, games: Any) -> None:
        self.run, self.games = run, run.enter_context(contextlib.closing(games))
        obs, info = games.reset(seed=random.getrandbits(32))
        self.obs, self.lives = torch.from_numpy(obs).to(run.device), info.get("lives", 0)
        self.returns, self.lengths = np.zeros(len(obs)), np.zeros(len(obs), int)

    def step(self, action: Tensor) -> Transitions:
        run, obs = self.run, self.obs
        run.obey_signals(patience=2.0)
        frames, reward, terminated, truncated, info = self.games.step(run.agent.env_actions(action))
        run.steps += len(frames)
        require_finite("reward", reward, run.steps)
        self.returns += reward
        self.lengths += 1
        self.obs = next_obs = torch.from_numpy(frames).to(run.device)
        restarted, lives = terminated | truncated, info.get("lives", 0)
        ends, metrics = np.flatnonzero(restarted).tolist(), info.get("final_info", {}).get("metrics")
        run.log_episodes([(self.returns[i], self.lengths[i], {} if metrics is None else metrics[i][0]) for i in ends])
        for i in ends:
            next_obs, self.returns[i], self.lengths[i] = next_obs.clone(), 0, 0
            next_obs[i] = torch.from_numpy(info["final_obs"][i])
        lost_life, self.lives = (lives < self.lives) & ~restarted, lives
        outcome = torch.from_numpy(np.array([reward, terminated | lost_life, truncated, restarted], np.float32))
        paid, ended, timed_out, self.restarted = outcome.to(run.device)
        return Transitions(obs, action, paid, next_obs, ended, timed_out)


# ── This script's own
def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_cpu(args)
    require(args.greedy_workers + args.epsilon_workers <= args.num_workers,
            "--greedy-workers and --epsilon-workers together cannot exceed --num-workers.")


RIGHTWARD = ("NOOP", "right", "right A", "right B", "right A B")  # A jumps and B runs
MOVES = {"run": RIGHTWARD[3:], "right": RIGHTWARD, "simple": (*RIGHTWARD, "A", "left"),
         "complex": (*RIGHTWARD, "A", "left", "left A", "left B", "left A B", "down", "up")}


class MarioLevel(gym.Wrapper):
    """Holds each move for some frames, shows the last 4 steps' screens small and grey, and reports the progress."""

    def __init__(self, env: gym.Env, args: Args) -> None:
        super().__init__(env)
        self.args, self.screens = args, deque[np.ndarray](maxlen=4)
        self.observation_space = spaces.Box(0, 255, (4, args.frame_size, args.frame_size), np.uint8)
        self.metadata = env.metadata | {"render_fps": 60 / args.frame_skip}

    def shrink(self, screen: np.ndarray) -> np.ndarray:
        grey = torch.from_numpy(screen[32:] @ np.array([0.299, 0.587, 0.114], np.float32))  # below the score board
        return nn.functional.adaptive_avg_pool2d(grey[None], self.args.frame_size)[0].byte().numpy()

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        screen, _ = self.env.reset(seed=seed)
        self.screens.extend([self.shrink(screen)] * 4)
        self.distance = 0
        return np.stack(self.screens), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.args.frame_skip):
            screen, reward, terminated, truncated, info = self.env.step(int(action))
            total, self.distance = total + float(reward), max(self.distance, info["x_pos"])
            if terminated or truncated:
                break
        self.screens.append(self.shrink(screen))
        progress = {"distance": self.distance, "solved" if self.args.stop_at_flag else "flag": int(info["flag_get"])}
        return np.stack(self.screens), total, terminated, truncated, {"episode_metrics": progress}


def make_env(args: Args, **options: Any) -> gym.Env:
    require(args.world <= 8 and args.stage <= 4, "--world goes from 1 to 8, and --stage from 1 to 4.")
    try:
        from gym_super_mario_bros import SuperMarioBrosEnv
        from nes_py.wrappers import JoypadSpace
    except ImportError:
        SuperMarioBrosEnv = object
    require(issubclass(SuperMarioBrosEnv, gym.Env),  # older Pythons get a release for the old gym
            'Mario needs Python 3.13 or later, and there: pip install "gym-super-mario-bros>=9.1"')
    settings: Any = args.env_kwargs | ({"render_mode": "rgb_array"} if options else {})
    limit = settings.pop("max_episode_steps", 10_000)  # the game's own clock runs out sooner
    try:
        game = SuperMarioBrosEnv(target=(args.world, args.stage), **settings)
    except TypeError as error:
        raise UsageError(f"Mario cannot take these --env-kwargs: {error}") from error
    moves = [move.split() for move in MOVES[args.moves]]
    level = gym.wrappers.TimeLimit(MarioLevel(JoypadSpace(game, moves), args), limit)
    return gym.wrappers.HumanRendering(level) if options.get("render_mode") == "human" else level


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


if __name__ == "__worker__":
    work(*globals()["JOB"])


if __name__ == "__main__":
    main()
