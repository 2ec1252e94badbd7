# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "imageio[ffmpeg]>=2.35"]
# ///
"""Data-parallel PPO for continuous actions, for simulators so slow that one process is not enough.

Each rank (a process, on any machine) has the same weights and its own environments. The ranks average their
gradients before every step, so together they act as one PPO with all of their experience in each minibatch.

Schulman et al. 2017, Proximal Policy Optimization Algorithms, https://arxiv.org/abs/1707.06347
Wijmans et al. 2020, DD-PPO, https://arxiv.org/abs/1911.00357

Each rank does this. Repeat:
  1. Run the policy π_old in N environments for T steps.
  2. Estimate each step's advantage A with GAE, and its return as A + V(s).
  3. For K epochs, on each minibatch:
  4.    Form the loss: clipped surrogate + c1 (V(s) - return)² - c2 entropy.
  5.    Average its gradient over the ranks, and take a step.

Beyond the papers: advantages, observations and rewards are normalised by the statistics of all ranks together,
gradients are clipped, and the learning rate falls linearly. Every rank finishes its rollout; DD-PPO cuts stragglers
short. The policy acts in [-1, 1], which is mapped onto the environment's bounds.

    python ppo_distributed.py --env-id Hopper-v5 --run-dir runs/one
    torchrun --standalone --nproc-per-node 4 ppo_distributed.py --env-id Hopper-v5 --run-dir runs/four
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, distributed, nn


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


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """L = -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)], where ρ = π(a|s) / π_old(a|s). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) ≈ E[ρ - 1 - log ρ], which is unbiased and never negative. log_ratio is [batch]."""
    return (log_ratio.expm1() - log_ratio).mean()


def gaussian_log_prob(z: Tensor, log_std: Tensor) -> Tensor:
    """log N(a; μ, σ) = Σ_i -z_i²/2 - log σ_i - log √(2π), where z = (a - μ) / σ. Sums over the last axis."""
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(dim=-1)


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), for the gradient g of all the parameters together."""
    nn.utils.clip_grad_norm_(parameters, max_norm)


def joined(x: Tensor) -> Tensor:
    """Every rank's [steps, envs, ...] side by side: [steps, ranks × envs, ...]. All ranks must call it."""
    if not distributed.is_initialized():
        return x
    parts = [torch.empty_like(x) for _ in range(distributed.get_world_size())]
    distributed.all_gather(parts, x.contiguous())
    return torch.cat(parts, dim=1)


def average_gradients(parameters: Iterable[Tensor]) -> None:
    """g ← Σ_ranks g / ranks, sent as one message. For equal minibatches, it is the gradient on their union."""
    if distributed.is_initialized():
        grads = [parameter.grad for parameter in parameters if parameter.grad is not None]
        total = torch.cat([grad.flatten() for grad in grads])
        sum_over_ranks(total)
        for grad, part in zip(grads, total.split([grad.numel() for grad in grads]), strict=True):
            grad.copy_(part.view_as(grad) / distributed.get_world_size())


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains PPO, on one machine or many, on a slow task with continuous actions."""

    learning_rate: PositiveFloat = 3e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.99
    """γ, the discount."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_envs: PositiveInt = 8
    """N, the environments of each rank."""
    num_steps: PositiveInt = 128
    """T, steps of each environment in a rollout."""
    update_epochs: PositiveInt = 8
    """K, passes over each rollout."""
    num_minibatches: PositiveInt = 4
    """Gradient steps in each pass."""
    clip_coef: PositiveFloat = 0.2
    """ε, how far the probability ratio may move from 1 and still earn credit."""
    vf_coef: NonNegativeFloat = 0.5
    """c1, the weight of the value loss. It matters little here, as the actor and the critic share no layers."""
    ent_coef: NonNegativeFloat = 0.01
    """c2, the weight of the entropy bonus."""
    max_grad_norm: PositiveFloat = 0.5
    """A network's gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sequence[PositiveInt] = (64, 64)
    """Layer widths of the actor, and of the critic."""
    initial_std: PositiveFloat = 1.0
    """The policy's first standard deviation, where the action bounds are -1 and 1."""
    norm_obs: bool = True
    """Standardise observations by their running mean and variance."""
    norm_reward: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""
    action_repeat: PositiveInt = 1
    """Simulator steps for which an action is held. They count as one step, which pays the sum of their rewards."""

    env_id: str = "Pendulum-v1"
    """A registered id, module:Id, file.py:EnvClass or file.py:function."""
    total_timesteps: PositiveInt = 100_000
    """The budget of environment steps, summed over the environments."""


class Transitions(NamedTuple):
    """Steps of experience. Where an episode ends, next_obs is its last observation, not the next one's first."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor


def tanh_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int, output_gain: float) -> nn.Sequential:
    """A network with orthogonal initial weights. A small output gain makes a policy start out undecided."""
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.Tanh())], layers[-1])


class GaussianPolicy(nn.Module):
    """Independent Gaussians whose means depend on the observation and whose widths are learned constants."""

    def __init__(self, inputs: int, hidden_sizes: Sequence[int], actions: int, initial_std: float) -> None:
        super().__init__()
        self.mean = tanh_mlp(inputs, hidden_sizes, actions, output_gain=0.01)
        self.log_std = nn.Parameter(torch.full([actions], math.log(initial_std)))

    def greedy(self, obs: Tensor) -> Tensor:
        return self.mean(obs)

    def sample(self, obs: Tensor) -> Tensor:
        mean = self.mean(obs)
        return mean + self.log_std.exp() * torch.randn_like(mean)

    def log_prob_and_entropy(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        log_prob = gaussian_log_prob((action - self.mean(obs)) / self.log_std.exp(), self.log_std)
        return log_prob, (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum().expand_as(log_prob)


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


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        inputs = spaces.flatdim(observation_space)
        self.normalizer, self.reward_scaler = Normalizer(inputs), RewardScaler(args.num_envs, args.gamma)
        self.actor = GaussianPolicy(inputs, args.hidden_sizes, spaces.flatdim(action_space), args.initial_std)
        self.critic = tanh_mlp(inputs, args.hidden_sizes, 1, output_gain=1.0)

    def state_values(self, obs: Tensor) -> Tensor:
        return self.critic(obs).squeeze(-1)

    def env_actions(self, action: Tensor) -> np.ndarray:
        return scale_to_bounds(self.action_space, action)

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        x = self.normalizer(as_input(self, *observations))
        return self.env_actions(self.actor.greedy(x) if greedy else self.actor.sample(x))

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return (self.state_values(self.normalizer(as_input(self, obs))) * self.reward_scaler.scale()).item()


def collect_rollout(envs: "Envs", policy: Callable[[Tensor], Tensor], num_steps: int) -> Transitions:
    """Transitions as [steps, envs, ...]. An environment whose episode ends starts the next by itself."""
    with torch.inference_mode():
        steps = [envs.step(policy(envs.obs)) for _ in range(num_steps)]
    return Transitions(*map(torch.stack, zip(*steps, strict=True)))


def minibatches(tensors: Sequence[Tensor], epochs: int, count: int) -> Iterator[tuple[Tensor, ...]]:
    """In each epoch, shuffles the [steps, envs, ...] tensors alike and deals them into `count` minibatches."""
    rows = [tensor.flatten(0, 1) for tensor in tensors]
    for _ in range(epochs):
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        yield from zip(*(tensor[order].tensor_split(count) for tensor in rows), strict=True)


def train(args: "Args", env: Callable | None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json, which is empty on all ranks but 0."""
    rank = Rank(args, env, callback)  # joins the other ranks; rank 0 alone logs, evaluates and saves. See below
    args = rank.args  # those of rank 0
    agent = Agent(args, rank.observation_space, rank.action_space).to(rank.device)
    agent.reward_scaler = RewardScaler(rank.count * args.num_envs, args.gamma).to(rank.device)  # it follows them all
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)

    @compilable(rank, optimizer)
    def update(obs: Tensor, action: Tensor, old_log_prob: Tensor, advantage: Tensor,
               target: Tensor) -> dict[str, Tensor]:
        # 4. Form the loss.
        log_prob, entropy = agent.actor.log_prob_and_entropy(obs, action)
        log_ratio = log_prob - old_log_prob
        policy_loss = clipped_surrogate_loss(log_ratio, advantage, args.clip_coef)
        value_loss = nn.functional.mse_loss(agent.state_values(obs), target)
        loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy.mean()

        # 5. Average the gradient, and take a step.
        optimizer.zero_grad()
        loss.backward()
        average_gradients(agent.parameters())
        for network in (agent.actor, agent.critic):  # apart, or large rewards would shrink the actor's share
            clip_gradient(network.parameters(), args.max_grad_norm)
        optimizer.step()
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(),
                "approx_kl": approximate_kl(log_ratio)}

    with rank.training(agent, optimizer) as envs:  # begins by copying both from rank 0
        while rank.continues():
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - rank.steps / args.total_timesteps)

            # 1. Run the policy. Statistics come from everyone's rollouts, so that they stay the same on all ranks.
            rollout = collect_rollout(envs, lambda obs: agent.actor.sample(agent.normalizer(obs)), args.num_steps)
            all_rollouts = Transitions(*map(joined, rollout))
            if args.norm_reward:
                agent.reward_scaler.update(all_rollouts)
            rewards = rollout.reward / agent.reward_scaler.scale()
            states, next_states = agent.normalizer(rollout.obs), agent.normalizer(rollout.next_obs)

            # 2. Estimate advantages and returns.
            with torch.no_grad():
                old_log_probs, _ = agent.actor.log_prob_and_entropy(states, rollout.action)
                values, next_values = agent.state_values(states), agent.state_values(next_states)
                advantages = generalized_advantages(rewards, values, next_values, rollout.terminated,
                                                    rollout.truncated, args.gamma, args.gae_lambda)
                returns = advantages + values
                advantages = standardize(joined(advantages)).chunk(rank.count, dim=1)[rank.index]

            # 3. For K epochs, update on each minibatch.
            batch = states, rollout.action, old_log_probs, advantages, returns
            for minibatch in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = update(*minibatch)

            if args.norm_obs:  # only now, so that the update saw what the policy saw
                agent.normalizer.update(all_rollouts.obs.flatten(0, 1))
            rank.log(losses)
    return rank.run.result if rank.run else {}


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import contextlib
import copy
import errno
import functools
import gc
import importlib
import importlib.util
import io
import json
import os
import random
import re
import shlex
import shutil
import signal
import sys
import threading
import time
import traceback
import warnings
import zipfile
from collections import Counter, defaultdict, deque
from dataclasses import asdict, field
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self, cast, get_origin

import filelock
import tyro
from gymnasium.envs.registration import EnvSpec
from pydantic import JsonValue, NonNegativeInt, TypeAdapter, ValidationError
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_distributed"  # written into checkpoints, so that a renamed copy still opens them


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
    compile: bool = False
    """Run each update as one compiled graph. It needs a C++ compiler, and about half a minute the first time."""
    bfloat16: bool = False
    """With --compile, make convolutions and wide matrix products in 16 bits. It pays on a processor that has them."""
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
    eval_every: NonNegativeInt = 20_000
    """Steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: NonNegativeInt = 20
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


# ── Spaces
def require_actions(space: gym.Space, *kinds: type) -> None:
    remedies = {spaces.Box: "Use ppo_continuous.py", spaces.Discrete: "Use ppo_discrete.py",
                spaces.MultiDiscrete: "Use ppo_discrete.py"}
    wrap = "Give --env-id file.py:function, where gymnasium.wrappers.TransformAction makes them"
    require(isinstance(space, kinds), f"{SCRIPT}.py needs {' or '.join(kind.__name__ for kind in kinds)} actions, "
            f"not {space}. {remedies.get(type(space), wrap + ' so')}.")
    require(not isinstance(space, spaces.Box) or np.abs([space.low, space.high], dtype=float).max() < 1e18,
            f"The actions {space} need finite bounds, of the size of a useful action. {wrap} a narrower Box.")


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


def scale_to_bounds(space: spaces.Box, action: Tensor) -> np.ndarray:
    """Maps [batch, actions] from [-1, 1] onto the environment's bounds, and clips what falls outside."""
    unit = action.cpu().numpy().reshape(-1, *space.shape)
    scaled = (1 - unit) / 2 * space.low + (1 + unit) / 2 * space.high
    clipped = np.minimum(np.maximum(scaled, space.low), space.high)
    return (clipped if space.dtype.kind == "f" else clipped.round()).astype(space.dtype)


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


def env_from_id(args: Args, kinds: Any = gym.Env, **options: Any) -> Any:
    """Makes a registered id, module:Id, a class or function from a file or from this script, or `train`'s env."""
    options = args.env_kwargs | options
    try:
        maker = find_maker(args, args.env_id.rpartition(":")[0], kinds)
        if maker is None or (isinstance(maker, type) and issubclass(maker, gym.Env)):
            spec = EnvSpec("Own", cast(Any, maker), max_episode_steps=getattr(maker, "max_episode_steps", None))
            return gym.make(spec if maker else args.env_id, **options)
        try:
            env = maker(**options)
        except TypeError as error:  # it need not know about time limits, as one is put around a single environment
            if not re.search("'max_episode_steps'|takes no arguments", str(error)):
                raise
            env, kinds = maker(**{name: x for name, x in options.items() if name != "max_episode_steps"}), gym.Env
    except Exception as error:
        refuse_mistake(args, error, options)
        raise
    require(isinstance(env, kinds), f"{args.env_id} gave {env!r}, where a gymnasium.Env is needed. A VectorEnv sets "
            "its own time limit, and suits ppo_discrete, ppo_continuous, sac_continuous and pqn.")
    limit = isinstance(env, gym.Env) and options.get("max_episode_steps")
    return gym.wrappers.TimeLimit(env, limit) if limit else env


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


# ── The training environments
class Envs:
    """They are stepped together, and reset as they end. `obs` and `infos` are the current ones."""

    def __init__(self, run: Any, envs: list[Any]) -> None:
        self.run, self.envs = run, envs
        self.returns, self.lengths = np.zeros(len(envs)), np.zeros(len(envs), int)
        obs, infos = zip(*[reset_with_seed(env, random.getrandbits(32)) for env in envs], strict=True)
        self.obs, self.infos = self.observe(obs), list(infos)

    def observe(self, batch: Sequence[Any]) -> Tensor:
        obs = flatten_observations(self.run.observation_space, batch)
        require_finite("observation", obs, self.run.steps)
        return torch.from_numpy(obs).to(self.run.device)

    def results(self, actions: Any) -> Iterable[Any]:
        started = [env.step(action) for env, action in zip(self.envs, actions, strict=True)]  # subprocesses overlap
        return zip(*[checked_step(*result) for result in started], strict=True)

    def step(self, action: Tensor) -> Transitions:
        run, obs = self.run, self.obs
        run.obey_signals(patience=2.0)
        if action.is_floating_point():
            require_finite("policy's action", action.cpu().numpy(), run.steps)
        observations, reward, terminated, truncated, infos = self.results(run.agent.env_actions(action))
        run.steps += len(self.envs)
        outcome = np.array([reward, terminated, truncated], np.float32)
        require_finite("reward", outcome, run.steps)
        self.obs = next_obs = self.observe(observations)
        self.infos, self.returns, self.lengths = list(infos), self.returns + reward, self.lengths + 1
        if ended := [i for i in range(len(self.envs)) if terminated[i] or truncated[i]]:
            run.log_episodes([(self.returns[i], self.lengths[i], infos[i].get("episode_metrics", {})) for i in ended])
            self.obs = next_obs.clone()  # next_obs keeps the last observations
        for i in ended:
            first_obs, self.infos[i] = self.envs[i].reset()
            self.obs[i], self.returns[i], self.lengths[i] = self.observe([first_obs])[0], 0, 0
        paid, *end_flags = torch.from_numpy(outcome).to(run.device).unbind()
        return Transitions(obs, action, paid, next_obs, *end_flags)


# ── Running statistics, which free the learning from the environment's units
class RewardScaler(nn.Module):
    """Tracks the spread of the discounted return. Rewards divided by it give the critic targets of about size 1."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, Normalizer(1)
        self.running_return = nn.Buffer(torch.zeros(num_envs), persistent=False)  # episodes restart on resume

    def update(self, rollout: Transitions) -> None:
        returns, running = [], self.running_return
        continues = (1 - rollout.terminated) * (1 - rollout.truncated)
        for reward, goes_on in zip(rollout.reward.flatten(1), continues.flatten(1), strict=True):  # a team's too
            returns.append(reward + self.gamma * running)
            running = returns[-1] * goes_on
        self.running_return.copy_(running)
        self.moments.update(torch.stack(returns).view(-1, 1))

    def scale(self) -> Tensor:
        """The standard deviation, with a floor for returns that never vary. It is 1 until a reward has been paid."""
        spread = torch.max(self.moments.var.sqrt(), 0.1 * self.moments.mean.abs())
        return torch.where(spread > 0, spread + 1e-8, 1.0)


# ── Compiling the update
Update = Callable[..., dict[str, Tensor]]


def compilable(run: Any, *optimizers: torch.optim.Optimizer) -> Callable[[Update], Update]:
    """A decorator for the update, which steps these optimisers. Without --compile it changes nothing."""
    compiler = os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    require(not run.args.compile or shutil.which(compiler),
            f"--compile needs a C++ compiler, and there is no {compiler}. Install one, or give --no-compile.")
    require(run.args.compile or not run.args.bfloat16, "--bfloat16 needs --compile. Give both, or --no-bfloat16.")
    return lambda update: (CompiledUpdate(update, optimizers, run.args.bfloat16) if run.args.compile
                           else with_advice(update, run))


def with_advice(update: Update, run: Any) -> Update:
    """Mentions --compile once, if the first seconds of updates foretell two minutes more."""
    spent, first_step = 0.0, 0

    def timed(*inputs: Any) -> dict[str, Tensor]:
        nonlocal spent, first_step
        began, first_step = time.monotonic(), first_step or run.steps
        losses = update(*inputs)
        if spent >= 0:
            spent += time.monotonic() - began
        if spent > 3 and spent * (run.args.total_timesteps - run.steps) > 120 * (run.steps - first_step) > 0:
            tqdm.write("This run will spend minutes on updates. --compile speeds up those of small networks.")
            spent = -1.0
        return losses

    return timed


@torch.no_grad()
def traceable_adam_step(optimizer: torch.optim.Optimizer, rates: Tensor) -> None:
    """What `optimizer.step` does, in operations that the compiler can fuse. PyTorch's own is opaque to it."""
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        (beta1, beta2), decay = group["betas"], group["weight_decay"]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state, gradient = optimizer.state[weight], weight.grad
            if isinstance(optimizer, torch.optim.AdamW) or group.get("decoupled_weight_decay"):
                weight.mul_(1 - rate * decay)
            elif decay:
                gradient = gradient + decay * weight
            step = state["step"].add_(1)
            # β^step. The compiler would work out a power anew for each element, and `exp` only once.
            power1, power2 = ((step * math.log(beta or 1e-30)).exp() for beta in (beta1, beta2))
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1) * (1 / (1 - power1))
            square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2) * (1 / (1 - power2))
            weight.sub_(rate * mean / (square.sqrt() + group["eps"]))


def in_bfloat16(product: Any, *inputs: Any) -> Any:
    """Narrow products, such as the one that gives a value, gain nothing and need their digits."""
    *_, left, right = (x for x in inputs if torch.is_tensor(x))
    is_narrow = "mm" in product.__name__ and (min(*left.shape[-2:], right.shape[-1]) < 64
                                              or left.numel() * right.shape[-1] < 2**22)
    if is_narrow or left.dtype != torch.float32:
        return NotImplemented
    result = product(*(x.bfloat16() if torch.is_tensor(x) else x for x in inputs))
    return result.float() if torch.is_tensor(result) else tuple(x if x is None else x.float() for x in result)


def rewritings(bfloat16: bool) -> dict[Any, Callable]:
    """Forms of some operations from which the compiler makes quicker code."""
    aten = torch.ops.aten
    products = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward)
    return {aten.tanh.default: lambda x: 2 * (2 * x).sigmoid() - 1,
            aten._foreach_norm.Scalar: lambda parts, order=2: [torch.linalg.vector_norm(x, order) for x in parts],
            **{op.default: functools.partial(in_bfloat16, op.default) for op in products if bfloat16}}


class CompiledUpdate:
    """Records all that one update does to tensors, from the loss to Adam's step, and replays it as one graph.

    Tensors, named tuples of them and floats are the graph's inputs, as are the learning rates. Other arguments choose
    among graphs. Whatever else the update reads in Python is frozen, so it is recorded twice more to see any change.
    """

    def __init__(self, update: Update, optimizers: tuple[torch.optim.Optimizer, ...], bfloat16: bool) -> None:
        require(all(type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) and not optimizer.defaults["amsgrad"]
                    and not optimizer.defaults["maximize"] for optimizer in optimizers), "--compile needs plain Adam.")
        self.update, self.optimizers, self.is_replayable = update, optimizers, True
        self.calls, self.graphs, self.rewritings = Counter[tuple](), dict[tuple, Any](), rewritings(bfloat16)

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        given = [torch.tensor(x) if isinstance(x, float) else x for x in inputs]
        parts = [part for x in given for part in (x if isinstance(x, tuple) else [x])]
        kind = tuple(part.shape if isinstance(part, Tensor) else part for part in parts)
        self.calls[kind] += 1
        if self.calls[kind] == 1 or not self.is_replayable:  # the first call makes Adam's state
            return self.update(*inputs)
        tensors = [part.contiguous() for part in parts if isinstance(part, Tensor)]
        tensors += [tensors[0].new_tensor([group["lr"] for group in optimizer.param_groups], dtype=torch.float)
                    for optimizer in self.optimizers]
        if self.calls[kind] in (2, 70, 10_000):
            return self.record(kind, given, tensors)
        _, replay, names = self.graphs[kind]
        try:
            with torch.no_grad():
                return {name: x.clone() for name, x in zip(names, replay(*tensors), strict=True)}  # CUDA reuses them
        except RuntimeError as error:
            if self.calls[kind] > 3:
                raise
            cause = " ".join(str(error).split())[:200]
            raise UsageError(f"The update does not compile. Go on with --no-compile. {cause}") from error

    def record(self, kind: tuple, given: list[Any], tensors: list[Tensor]) -> dict[str, Tensor]:
        """Makes the update in the ordinary way meanwhile."""
        def of_tensors(*flat: Tensor) -> list[Tensor]:
            def swapped(x: Any) -> Any:
                return type(x)(*map(swapped, x)) if isinstance(x, tuple) else next(rest) if torch.is_tensor(x) else x

            rest = iter(flat)
            inputs = list(map(swapped, given))
            with contextlib.ExitStack() as undo:
                for optimizer, rates in zip(self.optimizers, rest, strict=True):
                    vars(optimizer)["step"] = functools.partial(traceable_adam_step, optimizer, rates)
                    undo.callback(delattr, optimizer, "step")
                losses.update(self.update(*inputs))
            return [loss.detach() for loss in losses.values()]

        losses: dict[str, Tensor] = {}
        try:
            copies = [x.clone() for x in tensors]  # or one tensor given twice would stay one
            graph = make_fx(of_tensors, self.rewritings)(*copies)
        except RuntimeError as error:
            raise UsageError("--compile cannot follow an update that turns a tensor into a Python value, as `item` and "
                             f"`if` do. Go on with --no-compile. {str(error)[:100]}") from error
        for node in reversed(graph.graph.nodes):  # `zero_grad` leaves marks for a profiler, which do not compile
            if getattr(node.target, "namespace", "") == "profiler":
                graph.graph.erase_node(node)
        graph.recompile()
        if kind not in self.graphs:
            tqdm.write("Compiling the update. A later run with the same sizes finds it in PyTorch's cache.")
            options: Any = {"triton.cudagraphs" if tensors[0].is_cuda else "cpp_wrapper": True, "fallback_random": True}
            # Not `fullgraph`, under which the handler of a signal that comes in mid-call can be an error.
            self.graphs[kind] = graph, torch.compile(graph.forward, dynamic=False, options=options), [*losses]
        elif not same_graph(graph, self.graphs[kind][0]):
            self.is_replayable = False
            warnings.warn("The update reads a Python value that has changed since it was compiled, so it goes on "
                          "uncompiled. Pass that value to it as an argument.", stacklevel=1)
        return losses


def same_graph(new: torch.fx.GraphModule, old: torch.fx.GraphModule) -> bool:
    constants = zip(new.state_dict().values(), old.state_dict().values(), strict=False)
    return new.code == old.code and all(torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in constants)


# ── Ranks
def join_ranks(args: Args) -> None:
    """Under torchrun, joins the process group. torchrun cannot stop its ranks if it is killed, so they watch for it."""
    def end_with_launcher(launcher: int) -> None:
        while os.getppid() == launcher:
            time.sleep(0.2)
        with contextlib.suppress(OSError):
            os.write(2, b"A rank stops, as its parent process died.\n")
        os.kill(os.getpid(), signal.SIGTERM)

    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized():
        threading.Thread(target=end_with_launcher, args=(os.getppid(),), daemon=True).start()
        on_gpu = args.device.startswith("cuda") or (args.device == "auto" and torch.cuda.is_available())
        # Adam would import this later, and it would then keep the group, whose live threads can abort Python's exit.
        importlib.import_module("torch.distributed.nn")
        distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu and distributed.is_nccl_available() else "gloo")
        atexit.register(distributed.destroy_process_group)


def from_rank_zero(value: Any) -> Any:
    message = [value]
    if distributed.is_initialized():
        distributed.broadcast_object_list(message, device=torch.device("cpu"))
    return message[0]


@torch.library.custom_op("plainrl::sum_over_ranks", mutates_args=["x"])
def sum_over_ranks(x: Tensor) -> None:
    """An all-reduce in place, as an operator that a compiled update can hold."""
    distributed.all_reduce(x)


class Rank(contextlib.ExitStack):
    """One process of the team. Rank 0 holds the `Run`, and tells the others what to do. To `Envs`, this is the run."""

    def __init__(self, args: Args, env: Callable | None = None, callback: Callable | None = None) -> None:
        super().__init__()
        if args.cleanup is not None:
            args.cleanup.push(self)
        join_ranks(args)
        team = distributed.is_initialized()
        self.index, self.count = (distributed.get_rank(), distributed.get_world_size()) if team else (0, 1)
        with self.watching_others():
            self.run = run = Run(args, env, callback) if self.index == 0 else None
            flags, described_spaces = from_rank_zero(run and (vars(run.args) | {"factory": None}, run.spaces))
        self.args = Args()
        vars(self.args).update(flags, factory=env)
        self.observation_space, self.action_space = (rebuild_space(*space) for space in described_spaces)
        self.device, self.episodes, self.steps = choose_device(self.args), list[Any](), 0
        if team and self.device == torch.device("cuda"):
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
            torch.cuda.set_device(self.device)
        if run:
            run.device, self.envs = self.device, run.envs
        else:
            self.envs = []
            self.callback(close_envs, self.envs)
            self.callback(set_random_states, random_states(self.device), self.device)
            self.callback(torch.set_num_threads, torch.get_num_threads())

    @contextlib.contextmanager
    def watching_others(self) -> Iterator[None]:
        """A rank that ends closes its connections, so the next message to it fails."""
        try:
            yield
        except RuntimeError as error:
            if not (isinstance(error, distributed.DistError) or "gloo" in str(error)):
                raise
            if (run := getattr(self, "run", None)) and hasattr(run, "saved_at"):
                run.obey_signals()
                run.save()
            raise ChildProcessError(f"Rank {self.index} stops, as another rank has ended. If a run was started, "
                                    "continue it with --resume.") from error

    @contextlib.contextmanager
    def training(self, agent: Agent, optimizer: torch.optim.Optimizer) -> Iterator["Envs"]:
        self.agent, run = agent, self.run
        with self:
            if run:
                self.enter_context(run.training(agent, optimizer=optimizer))
            self.enter_context(self.watching_others())
            state = io.BytesIO()  # as bytes, so that the tensors leave rank 0's GPU
            torch.save((agent.state_dict(), optimizer.state_dict()), state)
            state, seed, self.steps = from_rank_zero(run and (state, hash(random.getstate()[1]) % 2**32, run.steps))
            if not run:
                weights, moments = torch.load(io.BytesIO(state.getvalue()), map_location="cpu", weights_only=True)
                agent.load_state_dict(weights)
                optimizer.load_state_dict(moments)
                torch.set_num_threads(self.args.num_threads)
                seed_everything(seed + self.index)  # equal weights, but different experience
            began, envs = time.monotonic(), Envs(self, open_envs(self, self.args.num_envs))
            if distributed.is_initialized():
                distributed.all_reduce(torch.zeros(1))  # a barrier that needs no GPU
            if run:
                run.started_at += time.monotonic() - began  # the clock starts once every rank has its simulators
            yield envs

    def continues(self) -> bool:
        run, steps = self.run, self.count * self.args.num_envs * self.args.num_steps
        goes_on, self.steps = from_rank_zero(run and (run.continues(steps), run.steps))
        return goes_on

    def log(self, losses: dict[str, Any]) -> None:
        """Ends an update. The log gets all ranks' episodes, and rank 0's losses."""
        everyones = [self.episodes] * self.count
        if distributed.is_initialized():
            distributed.all_gather_object(everyones, self.episodes)
        self.episodes = []
        if self.run:
            self.run.steps += self.count * self.args.num_envs * self.args.num_steps
            self.run.log_episodes([episode for episodes in everyones for episode in episodes])
            self.run.log(losses)

    def log_episodes(self, episodes: list[Any]) -> None:
        self.episodes += copy.deepcopy(episodes)  # an environment may reuse its metrics

    def obey_signals(self, patience: float) -> None:
        """The other ranks have nothing to save, so a signal just ends them."""
        if self.run:
            self.run.obey_signals(patience=patience)


def start_envs(run: "Run") -> Any:
    """Rank 0's open now, so that a refusal comes before the folder does. Each rank starts its own in Rank.training."""
    open_envs(run, run.args.num_envs)


# ── This script's own
def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_actions(action_space, spaces.Box)
    steps = int(os.environ.get("WORLD_SIZE", 1)) * args.num_envs * args.num_steps
    require(args.total_timesteps >= steps, f"--total-timesteps {args.total_timesteps} is too small for one update: "
            f"raise it to ranks × --num-envs × --num-steps = {steps}, or lower those.")
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rank's rollout, --num-envs × --num-steps.")


class ActionRepeat(gym.Wrapper):
    def __init__(self, env: gym.Env, repeats: int) -> None:
        super().__init__(env)
        self.repeats = repeats

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        total = 0.0
        for _ in range(self.repeats):
            obs, reward, terminated, truncated, info = checked_step(*self.env.step(action))
            total += reward
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


def make_env(args: Args, **options: Any) -> gym.Env:
    env = env_from_id(args, **options)
    return ActionRepeat(env, args.action_repeat) if args.action_repeat > 1 else env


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
