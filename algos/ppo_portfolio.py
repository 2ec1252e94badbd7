# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "imageio[ffmpeg]>=2.35", "pandas>=2.2",
#                 "matplotlib>=3.8"]
# ///
"""PPO manages a portfolio: an environment of your own, made from a table of prices.

Each day the agent divides its wealth among cash and N assets, and pays for what it trades. One small network judges
every asset, so each asset's history teaches it about all. It trains on the early days and is judged on later ones.
This shows how to pose the problem; on real prices, expect it not to beat simply holding them.

Jiang, Xu and Liang 2017, A Deep Reinforcement Learning Framework for the Financial Portfolio Management Problem,
https://arxiv.org/abs/1706.10059

Repeat:
  1. In N stretches of the training days, for T days: draw a score for each asset, and hold their softmax.
  2. Estimate each step's advantage A with GAE, and its return as A + V(s).
  3. For K epochs, on each minibatch:
  4.    Form the loss: clipped surrogate + (V(s) - return)² - c2 entropy.
  5.    Take a gradient step.
  6. Trust the learned weights as far as they beat equal ones on the validation days. The rest is held equally.

Beyond the paper: it differentiates the reward itself, and we use PPO, which needs no model of the market. The network
is a perceptron on closing prices, and the cost is the first-order one, c × the share traded. Step 6 is ours:
a network finds patterns in any training days, and to trade on false ones costs money.

    python ppo_portfolio.py --data prices.csv --run-dir runs/fund
    python ppo_portfolio.py --play runs/fund/best.pt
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
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


def log_growth(held: np.ndarray, weights: np.ndarray, change: np.ndarray, cost: float) -> tuple[float, float]:
    """r = log((1 - c τ) w·y), and the share of wealth traded, τ = Σ_assets |w_i - h_i|.

    Each array is [cash and assets]. h is what yesterday's weights have drifted to, and y is tomorrow's price / today's.
    """
    traded = float(np.abs(weights - held)[1:].sum())
    return math.log((1 - cost * traded) * (weights @ change)), traded


def drifted(weights: np.ndarray, change: np.ndarray) -> np.ndarray:
    """h = w ⊙ y / w·y: the weights after prices have moved. Nothing is traded, so this costs nothing."""
    return weights * change / (weights @ change)


def performance(growths: Sequence[float], trades: Sequence[float], periods_per_year: float) -> dict[str, float]:
    """From each period's log growth and share traded. Wealth starts at 1, and cash earns nothing."""
    wealth, gains = np.exp(np.cumsum([0, *growths])), np.expm1(growths)
    sharpe = gains.mean() / gains.std(ddof=1) * math.sqrt(periods_per_year) if gains.std() > 1e-12 else 0.0
    return {"final_value": wealth[-1], "sharpe": sharpe,
            "max_drawdown": (1 - wealth / np.maximum.accumulate(wealth)).max(), "turnover": float(np.mean(trades))}


def earned_trust(lead: np.ndarray) -> float:
    """κ = 1 - (2 / t)², or 0 if t ≤ 2, where t is the mean of the daily leads over its standard error."""
    mean, error = lead.mean(), lead.std(ddof=1) / math.sqrt(len(lead))
    return 1 - (2 * error / mean) ** 2 if mean > 2 * error else 0.0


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


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains PPO to divide wealth among assets, from a table of prices."""

    learning_rate: PositiveFloat = 2e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.9
    """γ, the discount. A decision reaches later days only through the cost of undoing it."""
    gae_lambda: Fraction = 0.5
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_envs: PositiveInt = 32
    """N, stretches of days stepped together."""
    num_steps: PositiveInt = 64
    """T, steps of each environment in a rollout."""
    update_epochs: PositiveInt = 4
    """K, passes over each rollout."""
    num_minibatches: PositiveInt = 4
    """Gradient steps in each pass."""
    clip_coef: PositiveFloat = 0.2
    """ε, how far the probability ratio may move from 1 and still earn credit."""
    ent_coef: NonNegativeFloat = 0.0
    """c2, the weight of the entropy bonus."""
    max_grad_norm: PositiveFloat = 0.5
    """A network's gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sequence[PositiveInt] = (32,)
    """Layer widths of the actor's network for one asset, and of the critic's."""
    initial_std: PositiveFloat = 1.0
    """The first standard deviation of the scores."""
    window: PositiveInt = 20
    """Days of prices in an observation; at least 3."""
    cost: Fraction = 0.0025
    """c, the share of each trade that is lost; below 0.5."""
    episode_days: PositiveInt = 100
    """The length of a training episode, which starts in cash on a random training day."""
    validation_fraction: Fraction = 0.2
    """The share of the days, after the training days, on which κ and best.pt are chosen."""
    validate_every: NonNegativeInt = 30_000
    """Steps between choices of κ, the trust in the learned weights; 0 trusts them wholly."""
    test_fraction: Fraction = 0.2
    """The share of the days, at the end, that the metrics describe."""
    signal: NonNegativeFloat = 0.004
    """In the synthetic market, the size of each asset's slowly changing daily drift; 0 makes a random walk."""
    data: str | None = None
    """A CSV file of prices, or a folder with one for each asset. By default, a synthetic market."""

    total_timesteps: PositiveInt = 150_000
    """The budget of environment steps, summed over the environments."""


class Prices(NamedTuple):
    dates: np.ndarray  # [days], oldest first
    closes: np.ndarray  # [days, assets]


def synthetic_prices(signal: float, seed: int, days: int = 6000, assets: int = 5) -> Prices:
    """A day's log return is 1% of noise plus a drift that fades over about 20 days, so a trend tends to go on."""
    noise, shocks = np.random.default_rng(seed).normal(size=(2, days, assets))
    drift = np.zeros((days, assets))
    for day in range(1, days):
        drift[day] = 0.95 * drift[day - 1] + signal * math.sqrt(1 - 0.95**2) * shocks[day]
    dates = np.datetime64("2000-01-01") + (np.arange(days) * 365.25 / 252).astype(int)
    return Prices(dates, 100 * np.exp(np.cumsum(drift + 0.01 * noise - 0.01**2 / 2, axis=0)))


def split_days(args: "Args") -> tuple[range, ...]:
    """The days of the training, validation and test decisions. Each is paid by the next day's prices."""
    first, last = args.window - 1, len(args.prices.closes) - 1
    test = last - round(args.test_fraction * (last - first))
    validation = test - round(args.validation_fraction * (last - first))
    return range(first, validation), range(validation, test), range(test, last)


class Market(gym.Env):
    """Each day, the action is the share of wealth to hold in cash and in each asset. It pays the log growth."""

    def __init__(self, args: "Args", days: range, episode_days: int) -> None:
        self.closes, self.window, self.cost = args.prices.closes, args.window, args.cost
        self.days, self.episode_days, assets = days, min(episode_days, len(days)), self.closes.shape[1]
        self.action_space = spaces.Box(0, 1, (1 + assets,))
        self.observation_space = spaces.Dict(prices=spaces.Box(0, np.inf, (assets, args.window)),
                                             weights=spaces.Box(0, 1, (1 + assets,)))

    def observe(self) -> dict[str, np.ndarray]:
        """The window that ends today, relative to today's close; and the weights now held."""
        window = self.closes[self.day + 1 - self.window: self.day + 1] / self.closes[self.day]
        return {"prices": window.T.astype(np.float32), "weights": self.held.astype(np.float32)}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        super().reset(seed=seed)
        self.day = self.days[self.np_random.integers(len(self.days) - self.episode_days + 1)]
        self.held, self.growths, self.trades = np.eye(1 + self.closes.shape[1])[0], list[float](), list[float]()
        return self.observe(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        weights = np.asarray(action, float) / np.sum(action, dtype=float)
        change = np.append(1, self.closes[self.day + 1] / self.closes[self.day])
        growth, traded = log_growth(self.held, weights, change, self.cost)
        self.day, self.held = self.day + 1, drifted(weights, change)
        self.growths.append(growth)
        self.trades.append(traded)
        return self.observe(), growth, False, len(self.growths) == self.episode_days, {}


class Transitions(NamedTuple):
    """Steps of experience. Where an episode ends, next_obs is its last observation, not the next one's first."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor
    truncated: Tensor


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


def asset_features(obs: Tensor, assets: int) -> Tensor:
    """[..., assets, window], from flat observations: an asset's daily log returns, then its weight.

    The returns are divided by their size over all the assets, so that calm and wild markets look alike.
    """
    prices, held = obs[..., :-1 - assets].unflatten(-1, (assets, -1)), obs[..., -assets:]
    returns = prices.log().diff(dim=-1)
    size = returns.square().mean(dim=(-2, -1), keepdim=True).sqrt()
    return torch.cat([returns / (size + 1e-8), held.unsqueeze(-1)], dim=-1)


class Scorer(nn.Module):
    """One network scores every asset from its own features. Cash has a learned constant. Softmax makes them weights."""

    def __init__(self, window: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.score, self.cash = relu_mlp(window, hidden_sizes, 1), nn.Parameter(torch.zeros(1))

    def forward(self, features: Tensor) -> Tensor:
        """[..., cash and assets]."""
        return torch.cat([self.cash.expand(*features.shape[:-2], 1), self.score(features).squeeze(-1)], dim=-1)


class Caution(nn.Module):
    """κ w + (1 - κ) u, where u holds every asset equally. With no trust κ, the agent only rebalances."""

    def __init__(self, trust: float) -> None:
        super().__init__()
        self.trust = nn.Buffer(torch.tensor(trust))
        self.register_load_state_dict_pre_hook(allow_absence)

    def forward(self, weights: Tensor) -> Tensor:
        equal = nn.functional.pad(torch.ones_like(weights[..., 1:]), (1, 0)) / (weights.shape[-1] - 1)
        return equal.lerp(weights, self.trust)


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        self.assets = action_space.shape[0] - 1
        self.scorer, self.critic = Scorer(args.window, args.hidden_sizes), relu_mlp(args.window, args.hidden_sizes, 1)
        self.log_std = nn.Parameter(torch.tensor([math.log(args.initial_std)]))
        self.caution = Caution(trust=0.0 if args.validate_every else 1.0)

    def sample(self, obs: Tensor) -> Tensor:
        mean = self.scorer(asset_features(obs, self.assets))
        return mean + self.log_std.exp() * torch.randn_like(mean)

    def log_prob(self, features: Tensor, scores: Tensor) -> Tensor:
        return gaussian_log_prob((scores - self.scorer(features)) / self.log_std.exp(), self.log_std)

    def state_values(self, features: Tensor) -> Tensor:
        """In percent, as the mean of the assets' contributions."""
        return self.critic(features).mean(dim=(-2, -1))

    def env_actions(self, scores: Tensor) -> np.ndarray:
        return scores.softmax(dim=-1).cpu().numpy()

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        x = as_input(self, *observations)
        if not greedy:
            return self.env_actions(self.sample(x))
        return self.caution(self.scorer(asset_features(x, self.assets)).softmax(dim=-1)).cpu().numpy()

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return self.state_values(asset_features(as_input(self, obs), self.assets)).item() / 100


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


def validate(agent: Agent, args: "Args") -> None:
    """Sets κ by the lead in log growth that the learned weights have over equal ones, on the validation days."""
    days, growths = split_days(args)[1], []
    for trust in (1, 0):
        agent.caution.trust.fill_(trust)
        market = Market(args, days, len(days))
        obs, _ = market.reset()
        for _ in days:
            obs, *_ = market.step(agent.act(obs))
        growths.append(market.growths)
    agent.caution.trust.fill_(earned_trust(np.subtract(growths[0], growths[1])))


def train(args: "Args", callback: Callable | None = None) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args, callback=callback)  # counts steps, logs, evaluates and saves; it is below the line, with `envs`
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space).to(run.device)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
    rollout_size = args.num_envs * args.num_steps

    @compilable(run, optimizer)
    def update(state: Tensor, scores: Tensor, old_log_prob: Tensor, advantage: Tensor,
               target: Tensor) -> dict[str, Tensor]:
        # 4. Form the loss.
        log_ratio = agent.log_prob(state, scores) - old_log_prob
        policy_loss = clipped_surrogate_loss(log_ratio, advantage, args.clip_coef)
        value_loss = nn.functional.mse_loss(agent.state_values(state), target)
        entropy = (1 + agent.assets) * (agent.log_std[0] + 0.5 * math.log(2 * math.pi * math.e))
        loss = policy_loss + value_loss - args.ent_coef * entropy

        # 5. Take a gradient step.
        optimizer.zero_grad()
        loss.backward()
        clip_gradient([*agent.scorer.parameters(), agent.log_std], args.max_grad_norm)
        clip_gradient(agent.critic.parameters(), args.max_grad_norm)
        optimizer.step()
        return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy,
                "approx_kl": approximate_kl(log_ratio)}

    with run.training(agent, optimizer=optimizer, data=DataStamp(run, args.prices.closes)) as envs:
        while run.continues(rollout_size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Run the policy.
            rollout = collect_rollout(envs, agent.sample, args.num_steps)
            states, next_states = (asset_features(obs, agent.assets) for obs in (rollout.obs, rollout.next_obs))

            # 2. Estimate advantages and returns, in percent.
            with torch.no_grad():
                old_log_probs, values = agent.log_prob(states, rollout.action), agent.state_values(states)
                advantages = generalized_advantages(100 * rollout.reward, values, agent.state_values(next_states),
                                                    rollout.terminated, rollout.truncated, args.gamma, args.gae_lambda)

            # 3. For K epochs, update on each minibatch.
            batch = states, rollout.action, old_log_probs, standardize(advantages), advantages + values
            for minibatch in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = update(*minibatch)
            run.log(losses | {"trust": agent.caution.trust})

            # 6. Choose κ, from time to time and at the end.
            is_last = run.steps + rollout_size > args.total_timesteps
            if args.validate_every and (is_last or run.steps % args.validate_every < rollout_size):
                validate(agent, args)
    save_picture(run, "wealth.png")
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import codecs
import contextlib
import copy
import csv
import errno
import functools
import gc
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
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Collection
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from itertools import zip_longest
from pathlib import Path
from typing import ClassVar, Self, cast, get_origin

import filelock
import tyro
from gymnasium.envs.registration import EnvSpec
from pydantic import TypeAdapter, ValidationError
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_portfolio"  # written into checkpoints, so that a renamed copy still opens them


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
    assets: Sequence[str] = ()
    """The columns or tickers of --data to trade. By default, those that behave like prices; "*" takes every column."""
    seed: NonNegativeInt = 1
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: PositiveInt = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: NonNegativeInt = 30_000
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
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the problem is in this file
    former: ClassVar[dict[str, Any]] = {"assets": ["*"], "validate_every": 0}

    def __new__(cls, **flags: Any) -> Self:
        args = super().__new__(cls)
        args.given = tuple(flags)
        return args

    def __post_init__(self) -> None:
        self.data = self.data and os.path.abspath(self.data)  # so that the run opens from any folder

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-market"

    @cached_property
    def prices(self) -> "Prices":
        return read_prices(Path(self.data), self.assets) if self.data else synthetic_prices(self.signal, self.seed)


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


def require_minibatches(args: Args) -> None:
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rollout, --num-envs × --num-steps.")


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
def allow_absence(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A checkpoint that is older than a module leaves it as it is."""
    state.update(module.state_dict(prefix=prefix) | state)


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


# ── Pictures
def shown(env: gym.Env, render_mode: str | None) -> gym.Env:
    """An environment whose `render` gives pixels, put in a window if the mode is "human"."""
    env.render_mode = render_mode and "rgb_array"
    return gym.wrappers.HumanRendering(env) if render_mode == "human" else env


def new_figure(width: float, height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise UsageError("Pictures need: pip install matplotlib") from error
    return Figure(figsize=(width, height), dpi=80, layout="constrained")


def figure_pixels(figure: Any) -> np.ndarray:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def save_picture(run: "Run", name: str) -> None:
    """Plays one more evaluation episode, and writes its last picture into the run folder."""
    envs = deque[Any](maxlen=1)
    if not run.args.eval_episodes:
        return
    with run.paused():
        evaluate(run.agent, run.args, on_step=lambda env, _: envs.append(env))
    try:
        (run.folder / name).unlink(missing_ok=True)  # it may be a link
        envs[0].figure().savefig(run.folder / name, dpi=120)
        print(f"Wrote {run.folder / name}")
    except UsageError as error:
        print(f"There is no {name}. {error}")


# ── Data files
MAX_FILE_MEGABYTES = 200
MISSING = ("", "?", ".", "-", "--", "–", "—", "NA", "N/A", "n/a", "n.a.", "#N/A", "#N/A N/A", "#NV", "#N/D", "ND",
           "NaN", "nan", "null", "NULL", "None")
TRUTHS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
NUMERAL = r"[\W\d]*\d[\W\deE]*"  # a number or a date, in any locale


def read_text(file: Path) -> str:
    """A text file in any encoding that spreadsheets write."""
    require(file.is_file(), f"There is no file {file}.")
    require(file.stat().st_size <= MAX_FILE_MEGABYTES * 1e6, f"{file} is over the limit of {MAX_FILE_MEGABYTES} MB.")
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}. Close any program that has it open.") from error
    for encoding in ["utf-16"] if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else ["utf-8-sig", "cp1252"]:
        with contextlib.suppress(UnicodeError):
            if "\0" not in (text := data.decode(encoding)):
                return text.replace("\r\n", "\n").replace("\r", "\n")
    raise UsageError(f"{file} is not a text file. From a spreadsheet, save it as CSV.")


def require_cells(file: Path, cells: Any, bad: Any, complaint: str) -> None:
    """Names the first cell of a table at which `bad` is true."""
    for row, column in np.argwhere(np.asarray(bad))[:1]:
        raise UsageError(f'{file}, row {cells.index[row]}, column {cells.columns[column]}: '
                         f'"{str(cells.iat[row, column])[:40]}" {complaint}')


def import_pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise UsageError("Reading a table needs: pip install pandas") from error
    return pandas


def folded(name: str) -> str:
    """Letter case, Unicode's forms of one letter and ARFF's backslashes make no difference to a name."""
    return unicodedata.normalize("NFKC", name).replace("\\", "").casefold()


def matching(name: str, names: Collection[str]) -> str | None:
    """The name as it is spelled among the names."""
    return name if name in names else next((other for other in names if folded(other) == folded(name)), None)


def require_distinct(file: Path, names: Iterable[str]) -> None:
    for name, count in Counter(filter(None, names)).most_common(1):
        require(count == 1, f"{file}: {count} columns are named {name}.")


def header_row(file: Path, rows: Any) -> int:
    """The last full row of words before the numbers begin. Any above it are titles."""
    filled, digits = rows != "", rows.map(lambda cell: bool(re.search(r"\d", cell)))
    values = rows.map(lambda cell: bool(re.fullmatch(NUMERAL, cell)) or cell.lower() in TRUTHS)
    full = (2 * filled.sum(axis=1) >= filled.sum(axis=1).mode().max()) & (
        filled.iloc[:, 1:].any(axis=1) | (rows.shape[1] == 1))
    numeric = values.iloc[len(rows) // 2:].any()
    words = (filled & ~values & ~rows.isin(MISSING)).loc[:, numeric].sum(axis=1)
    first = (full & values.any(axis=1) & (values.sum(axis=1) >= words)).idxmax()
    numbers = rows.loc[first, values.loc[first]].tolist()
    counted = numbers[:3] == ["0", "1", "2"]  # as pandas names columns that have no name
    if (above := full & (rows.index < first)).any():
        return (above.astype(int) + (above & ~values.any(axis=1)))[::-1].idxmax()
    named = ~digits.loc[first] & ~rows.loc[first].isin(MISSING) & (digits.mean() >= 0.5)
    require(counted or named.any() or not (numbers and rows.at[first, rows.columns[0]]),
            f"{file}, row {first}: the column names are missing.")
    return first


def read_csv(file: Path) -> Any:
    """A pandas table of the cells as text, indexed by row number, without titles, notes and blank rows and columns.

    attrs["upper"] is the row above the names, which in a header of two levels is the other level.
    """
    pandas, text = import_pandas(), read_text(file)
    lines = [line for line in text[:1_000_000].split("\n")[:200] if line.strip()]
    separator = next((mark for mark in "\t;|" if 2 * sum(mark in line for line in lines) > len(lines)), ",")
    try:  # pandas.read_csv cannot tell a short row from one with empty cells
        split = list(csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise UsageError(f"{file} is not a CSV file: {error}.") from error
    rows = pandas.DataFrame(np.array(list(zip_longest(*split, fillvalue="")), object).T, dtype=object).map(str.strip)
    rows.index += 1
    rows = rows.loc[(rows != "").any(axis=1), (rows != "").any()]
    require(len(rows) > 1, f"{file} needs a row of column names, and rows of numbers below it.")
    header = header_row(file, rows.head(200))
    names, cells = rows.loc[header], rows.loc[header + 1:]
    for number in cells.index[(cells.loc[:, len(split[header - 1]):] != "").any(axis=1)][:1]:
        raise UsageError(f"{file}, row {number} has more cells than row {header} has names.")
    if rows.shape[1] > 1:  # words alone in a row: the name of pandas' index at the top, or a note at the bottom
        alone = (cells.iloc[:, 1:] == "").all(axis=1) & cells.iloc[:, 0].str.contains(r"[^\W\d]{2}")
        cells = cells[~(alone.cummin() | alone[::-1].cummin()[::-1])]
    kept = (cells != "").any() | (names != "")
    cells = cells.loc[:, kept].set_axis(names[kept].tolist(), axis=1)
    cells.attrs = {"separator": separator, "upper": tuple(rows.shift(fill_value="").loc[header, kept])}
    return cells


def as_numbers(file: Path, cells: Any) -> np.ndarray:
    """Reads 1234.5, 1,234.5, 1.234,5 and $1 234.50, or gives NaN. The whole table decides on the decimal mark."""
    pandas = import_pandas()
    codes, distinct = pandas.factorize(cells.to_numpy().ravel())
    texts = pandas.Series(distinct, dtype=str).str.replace("[\\s\u00a0\u202f'’$¢-¥฿₠-₿￥]", "", regex=True)
    texts = texts.str.replace("−", "-").str.lower().replace(TRUTHS)

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[codes].reshape(cells.shape), complaint)

    def groups_thousands(mark: str, other: str) -> Any:  # India writes 1,23,456
        return texts.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{2,3}})*[{mark}]\d{{3}}(?:[{other}]\d*)?")

    def is_decimal(mark: str, other: str) -> Any:
        return texts.str.fullmatch(rf"[+-]?[\d{other}]*[{mark}]\d+(?:e[+-]?\d+)?") & ~groups_thousands(mark, other)

    points, commas = is_decimal(".", ","), is_decimal(",", ".")
    refuse(min(points, commas, key=sum), "has another decimal mark than the rest of the file.")
    if not (points.any() or commas.any()):
        doubtful = "," if cells.attrs["separator"] == "," else ",."
        refuse(texts.str.fullmatch(rf"[+-]?\d+[{doubtful}]\d{{3}}"), "may have decimals or thousands. Save the file "
               "with another number of decimals, or without thousands separators.")
    decimal, thousands = ",." if commas.any() else ".,"
    texts = texts.mask(groups_thousands(thousands, decimal), texts.str.replace(thousands, "")).str.replace(decimal, ".")
    numbers = pandas.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan)
    return np.where(np.abs(numbers) < 1e30, numbers, np.nan)[codes].reshape(cells.shape)


def require_numbers(file: Path, cells: Any, numbers: Any) -> None:
    require_cells(file, cells, np.isnan(np.asarray(numbers)) & ~cells.isin(MISSING), "is not a finite number.")


class DataStamp:
    """A checksum of what --data held, which a checkpoint keeps. A file may move before --resume, but not change.

    Synthetic data is not checked: the flags fix it, and another processor may round it otherwise.
    """

    def __init__(self, run: "Run", *arrays: Any) -> None:
        self.from_file = bool(run.args.data or run.saved.get("args", {}).get("data"))
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] == self.checksum or not self.from_file,
                "--data does not hold the data that this run began with.")


# ── Dates
DATE = (r"(?i)\d[./-] ?\d\d?[./-] ?\d|^\d{4}(?:[/ -]\d|-?Q\d|年)|^\d\d?/\d{4}$"
        r"|(?:\b|\d)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d")
UNIX_TIME = r"1\d{9}(?:000)?"


def date_column(cells: Any) -> int | None:
    """The place of the column named Date, or else of the first that is spelled like dates, or that counts days."""
    def counts_days(column: Any, is_first: bool) -> bool:
        years_or_serials = r"|(?:1[6-9]|2[01])\d\d(?:\.\d\d?)?|\d{5,6}"  # elsewhere they could be prices
        if not column.str.fullmatch(rf"(?:19|20)\d{{6}}|{UNIX_TIME}" + years_or_serials * is_first).all():
            return False
        steps = np.sign(np.diff(column.astype(float)))
        return abs(steps.sum()) > 0.8 * np.abs(steps).sum() and (column.is_unique or len(column.iloc[0]) > 4)

    columns = [column[column != ""] for _, column in cells.head(200).items()]
    places = [place for place, name in enumerate(cells) if name.lower() == "date"]
    places += [place for place, column in enumerate(columns) if column.str.contains(DATE).mean() > 0.5]
    places += [place for place, column in enumerate(columns) if counts_days(column, place == 0)]
    return places[0] if places else None


def as_dates(file: Path, cells: Any) -> Any:
    """Reads a table of one column. In dates like 01/02/2020, the whole column decides whether the day comes first."""
    pandas, pattern = import_pandas(), r"^(\d\d?)[./-] ?(\d\d?)[./-] ?(\d\d)"
    texts = cells.iloc[:, 0].replace({r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+": "", "[年月]": "-", "日": "",
                                      r"(?<=[ T]00:00:00)[+-][\d:]+$": ""}, regex=True)  # a day has no time zone

    def refuse(bad: Any, complaint: str) -> None:
        require_cells(file, cells, np.asarray(bad)[:, None], complaint)

    first, second, _ = texts.str.extract(pattern).astype(float).to_numpy().T
    refuse(min(first > 12, second > 12, key=sum), "has its day and month in another order than the rest.")
    if not ((first > 12) | (second > 12)).any():
        refuse(np.abs(first - second) > 0, "may have the day or the month first. Write dates as 2020-12-31.")
    texts = texts.str.replace(r"^([A-Za-z]{3})-(\d\d)$", r"1-\1-\2", regex=True)  # a month, as Jan-20
    texts = texts.str.replace(pattern, r"\2/\1/\3" if (first > 12).any() else r"\1/\2/\3", regex=True)
    if texts.str.fullmatch(r"\d{5}").all():  # a spreadsheet's count of days
        dates = pandas.to_datetime(texts.astype(int), unit="D", origin="1899-12-30", utc=True)
    elif texts.str.fullmatch(UNIX_TIME).all():
        dates = pandas.to_datetime(texts.str[:10].astype(int), unit="s", utc=True)
    else:
        whole = texts.str.contains(r"\d{4}|^\w+[ ./-]+\w+[ ,./-]+\d")  # pandas would make up a missing year
        dates = pandas.to_datetime(texts.where(whole), format="mixed", errors="coerce", utc=True)
    refuse(dates.isna(), "is not a date. Write dates as 2020-12-31.")
    return dates.dt.tz_localize(None)


def require_order(file: Path, cells: Any, dates: Any) -> None:
    """Oldest or newest first. Any other order is a sign of dates that were misread."""
    steps = np.sign(dates.diff().dt.total_seconds().to_numpy())[:, None]
    require_cells(file, cells, steps == 0, "repeats the date above it.")
    require_cells(file, cells, steps == (-1 if np.nansum(steps) >= 0 else 1),
                  "is out of order. Sort the rows by date, and write dates as 2020-12-31.")


# ── Which columns are prices
CLOSE_NAMES = ("adjclose", "adjustedclose", "closeadj", "adjusted", "close", "closelast", "closeprice", "closingprice",
               "last", "price")  # the best first


def named_like(names: Iterable[str], wanted: Sequence[str]) -> list[str]:
    """In the order of `wanted`, by their letters alone: "4. Close" is like "close"."""
    letters = {re.sub(r"[\W\d_]", "", name.lower()): name for name in names}
    return [letters[name] for name in wanted if name in letters]


def why_no_price(column: Any) -> tuple[str, bool]:
    """What a column of numbers, oldest first, is instead of a price, if anything; and whether that is beyond doubt."""
    column = column.dropna()
    values, steps, days = column.to_numpy(), np.diff(column), column.index
    if len(values) < 10:  # too few to judge
        return "" if len(values) else "empty", True
    if (negative := (values < 0).mean() > 0.1) or (values <= 0).mean() > 0.5:
        return "often 0 or less", negative
    if whole := (values % 1 == 0).all():
        if days.dtype.kind == "M" and any(np.array_equal(values, part) for part in (
                days.year, days.quarter, days.month, days.isocalendar().week, days.day, days.day_of_year,
                days.day_of_week, days.day_of_week + 1, 100 * days.year + days.month)):
            return "part of the date", True
        if not len(changes := steps[steps != 0]):
            return "" if values[0] in (1, 10, 100, 1000) else "constant", False  # cash has a round price
        one_way = abs(np.sign(changes).mean())
        if one_way == 1 or (one_way >= 0.5 and np.median(np.abs(changes)) == 1):
            return "a count", set(steps) in ({1}, {-1}) and values.min() <= 2
    logs, size = np.log(values[values > 0]), np.median(values)
    move, lag = np.abs(np.diff(logs)).mean(), min(20, max(2, len(logs) // 5))
    reverts = (logs[lag:] - logs[:-lag]).var() < 0.35 * lag * np.diff(logs).var()  # a price's variances add up
    daily, large = np.median(np.diff(days)) < np.timedelta64(4, "D"), size > (1e3 if whole else 1e5)
    limit = (0.06 if large else 0.1) * (1 if daily or size > 1e6 else 2.5) * (1 if reverts else 2.5)
    return "as jumpy as a volume" if move > limit else "", whole and (size > 1e6 or (daily and large and move > 0.15))


def of_one_asset(one: np.ndarray, other: np.ndarray) -> bool:
    """From two columns of log prices. The gap between two assets wanders, and that within one does not."""
    gap, steps, moves = one - other, np.diff(one), np.diff(other)
    move, memory = np.abs(moves).mean(), 1 - np.diff(gap).var() / (2 * gap.var() + 1e-20)  # the gap's autocorrelation
    bounding = (gap >= 0).all() or (gap <= 0).all()  # as a high or a low
    reach, limit = (4, min(0.7, 1 - 20 / len(gap))) if bounding else (1.5, 0.35)
    beside = 0.15 * move < np.abs(gap).mean() < reach * move and memory < limit  # nearer are two funds of one index
    scaled = np.median(np.abs(np.diff(gap))) < 0.01 * np.median(np.abs(moves))  # as a market value
    smooth = np.diff(steps).var() < 0.5 * steps.var() and np.diff(moves).var() > moves.var()
    trailing = smooth and np.corrcoef(steps, -gap[1:])[0, 1] > 0.7  # as a moving average
    return bool(beside or scaled or trailing)


def twin_columns(closes: Any) -> list[str]:
    """Two columns of one asset, if there are any. Each is compared with the one that it follows most closely."""
    logs = np.log(closes.tail(250))
    if len(logs) < 20 or closes.iloc[0].nunique() < 2:  # assets rebased to one value begin as near as twins
        return []
    covariance = np.cov(logs.to_numpy().T)
    spreads = covariance.diagonal()[:, None] + covariance.diagonal() - 2 * covariance
    np.fill_diagonal(spreads, np.inf)
    pairs = zip(logs.columns, logs.columns[spreads.argmin(axis=1)], strict=True)
    twins = next((pair for pair in pairs if of_one_asset(*logs[list(pair)].to_numpy().T)), ())
    return [name for name in closes if name in twins]


def close_of_bars(table: Any) -> list[str]:
    """Of an open, a high, a low and a close in any order, the one that the next open follows, if that is plain."""
    logs = np.log(table.where(table > 0).dropna())
    if len(logs) < 10 or logs.shape[1] != 4:
        return []
    low, *inner, high = logs.mean().sort_values().index
    bracketed = (logs[low] == logs.min(axis=1)) & (logs[high] == logs.max(axis=1))
    if bracketed.mean() < 0.95 or (logs[high] - logs[low]).median() > 4 * logs[inner[0]].diff().abs().mean():
        return []
    overnight = {close: (logs[open_] - logs[close].shift()).abs().mean() for close, open_ in (inner, inner[::-1])}
    return [close for close in inner if overnight[close] < 0.8 * max(overnight.values())]


def price_columns(place: str, table: Any, assets: Sequence[str], one_asset: bool) -> list[str]:
    """The columns of a table of numbers to trade: those of --assets, or a close by its name, or by their behaviour."""
    if named := [column for name in assets if (column := matching(name, table.columns))]:
        return list(dict.fromkeys(named))
    closes = named_like(table.dropna(axis=1, how="all"), CLOSE_NAMES)
    bars = named_like(table, ("open", "high", "low", "volume"))
    verdicts = {name: why_no_price(column) for name, column in table.items()}
    prices = [name for name, (reason, _) in verdicts.items() if not reason]
    if "*" in assets and not one_asset and len(closes + bars) < 3:
        for name in table.columns.difference(prices):
            print(f"Warning: {name} is traded, but it is {verdicts[name][0]}. Start a new run with --assets NAME...")
        return list(table)
    if closes and (one_asset or len(closes + bars) > 1):
        return closes[:1]
    if close := close_of_bars(table[prices]):
        return close
    require(len(prices) < 2 or not one_asset, f"{place}: which of {', '.join(prices)} is the closing price? Name it "
            "with --assets.")
    doubts = [f"{name} is {reason}. " for name, (reason, sure) in verdicts.items() if reason and not (sure and prices)]
    require(prices and (one_asset or not doubts), f"{place}: which columns are prices? {''.join(doubts[:5])}"
            f"Name them, as in --assets {shlex.join(prices) or 'NAME...'}")
    return prices


# ── Files of prices
ABRIDGED = r"(?<=\d) ?[kKMB%]$"  # a volume of 1.5M, or a change of 0.2%


def without_currency(column: Any) -> Any:
    """Takes off a short word that the column's numbers share, as in 12 zł or USD 12."""
    shapes = column[~column.isin(MISSING)].head(50).str.replace(r"-?\d(?:.*\d)?", "#", regex=True).mode()
    if shapes.empty or len(shapes[0]) > 5 or not re.search(r"[^\W\d].*#|#.*[^\W\d]", shapes[0]):
        return column
    before, _, after = shapes[0].partition("#")
    return column.str.removeprefix(before).str.removesuffix(after)


def as_quotes(file: Path, cells: Any) -> Any:
    """A table of numbers. What is abridged is no price and becomes NaN, after it has shown the decimal mark."""
    whole = cells.map(lambda cell: re.sub(ABRIDGED, "", cell) if cell.endswith((*"kKMB%",)) else cell)
    texts = whole.apply(without_currency)
    texts.attrs = cells.attrs
    return import_pandas().DataFrame(as_numbers(file, texts), cells.index, cells.columns).where(whole == cells)


def header_levels(fields: list[str], upper: list[str]) -> tuple[list[str], list[str]]:
    """Each column's field and ticker, where two rows name them in either order, as from yfinance."""
    if all(upper) and named_like(upper, CLOSE_NAMES):
        return upper, fields
    return fields, upper if upper and all(upper) and len(set(fields)) < len(fields) else [""] * len(fields)


def ticker_column(cells: Any, dates: Any) -> str | None:
    """In the long format, the column that tells the rows of one date apart."""
    def is_key(name: str) -> bool:
        column = cells[name]
        return (column.nunique() <= len(column) / 2 and column.str.contains(r"[^\W\d]|^\d{4,}$").mean() > 0.9
                and (column + dates.astype(str)).duplicated().mean() < 0.05)

    others = cells if dates.duplicated().mean() > 0.1 else ()
    return next(filter(is_key, [*named_like(cells, ("symbol", "ticker")), *others]), None)


def read_tickers(file: Path) -> tuple[dict[str, tuple[Any, Any]], Any, Any]:
    """Each ticker's cells and their numbers, under "" if the file has no tickers; the dates' cells; and the dates."""
    pandas, cells = import_pandas(), read_csv(file)
    require(len(cells) > 1, f"{file} has too few rows.")
    place = date_column(cells)
    kept = [i for i, name in enumerate(cells) if i != place and name and not name.startswith("Unnamed: ")]
    require(kept, f"{file} has no named column of prices.")
    fields, tickers = header_levels(list(cells.columns[kept]), [cells.attrs["upper"][i] for i in kept])
    require_distinct(file, [f"{ticker} {field}".strip() for field, ticker in zip(fields, tickers, strict=True)])
    numbers = as_quotes(file, cells.iloc[:, kept]).set_axis(fields, axis=1)
    if place is None:  # any text may be dates or tickers, and then the rows are not simply one day after another
        numeral = r"\D{0,4}[\d.,'’\s]+(?:[eE][+-]?\d+)?\D{0,4}"
        place = next((i for i, (_, column) in enumerate(cells.head(200).items())
                      if (column.isin(MISSING) | column.str.fullmatch(numeral)).mean() < 0.5), None)
    when, cells = cells.iloc[:, [place or 0]], cells.iloc[:, kept].set_axis(fields, axis=1)
    if place is None:
        dates = pandas.Series(pandas.to_timedelta(np.arange(len(cells)) * 365.25 / 252, unit="D"), cells.index)
    else:
        clock = [column for _, column in cells.items() if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", column.iloc[0])]
        dates = as_dates(file, when.add(" " + clock[0], axis=0) if clock and ":" not in when.iat[0, 0] else when)
    if not any(tickers) and (key := ticker_column(cells, dates)):
        require_cells(file, cells[[key]], cells[[key]] == "", "is empty, but should name the row's asset.")
        return {ticker: (part.drop(columns=key), numbers.loc[part.index].drop(columns=key))
                for ticker, part in cells.groupby(key)}, when, dates
    columns = {ticker: np.equal(tickers, ticker) for ticker in tickers}
    return {ticker: (cells.loc[:, its], numbers.loc[:, its]) for ticker, its in columns.items()}, when, dates


def read_closes(file: Path, assets: Sequence[str], owner: str) -> tuple[dict[tuple[str, str], Any], list[str]]:
    """Each asset's prices by date, under its ticker and its column's name; and the names of what is left out."""
    (tickers, when, dates), closes, others = read_tickers(file), dict[tuple[str, str], Any](), []
    require(dates.dtype.kind == "M" or not owner, f"{file} has no dates, by which to match it with the other files.")
    for ticker in [ticker for ticker in tickers if matching(ticker, assets)] or tickers:
        cells, numbers = tickers[ticker]
        require_order(file, when.loc[cells.index], dates[cells.index])
        if ticker and cells.isin(MISSING).all(axis=None):  # a download that failed
            others.append(ticker)
            continue
        table = numbers.set_axis(dates[cells.index]).sort_index()
        is_text = 2 * numbers.count() < (~cells.isin(MISSING)).sum()
        chosen = price_columns(f"{file} {ticker}".strip(), table.loc[:, ~is_text], assets, bool(ticker or owner))
        require_numbers(file, cells[chosen], numbers[chosen])
        require_cells(file, cells[chosen], numbers[chosen] <= 0, "is not above 0, as a price must be. If it is "
                      "missing, leave it empty.")
        closes |= {(ticker or owner, name): table[name] for name in chosen}
        others += [name for name in cells if name not in chosen]
    return closes, others


def print_prices(quoted: Any, closes: Any, others: list[str]) -> None:
    days, gaps = closes.index, quoted.loc[closes.index].isna().sum()
    period = (f"from {days[0].date()} to {days[-1].date()}" if days.dtype.kind == "M" else
              "without dates, taken as trading days, oldest first")
    print(f"Assets: {', '.join(closes)}. {len(days)} rows {period}.")
    if others:
        print(f"Left out: {', '.join(dict.fromkeys(others))}. To choose otherwise, give --assets.")
    if len(days) < len(quoted):
        print(f"{quoted.notna().idxmax().idxmax()} starts later, so {len(quoted) - len(days)} early rows are left out.")
    if gaps.any():
        print(f"Gaps that keep the last price: {', '.join(f'{n} in {name}' for name, n in gaps.items() if n)}.")


def read_prices(path: Path, assets: Sequence[str] = ()) -> Prices:
    """The period begins once every asset has a price. In a gap an asset keeps its last one, so nothing looks ahead."""
    files = sorted(path.glob("[!.~]*.[cCtT][sS][vV]")) or sorted(path.glob("[!.~]*.txt"))
    require(files or not path.is_dir(), f"--data {path} holds no CSV file.")
    series, others = dict[tuple[str, str], Any](), list[str]()
    for file in [file for file in files if matching(file.stem, assets)] or files or [path]:
        closes, names = read_closes(file, assets, owner=file.stem if len(files) > 1 else "")
        require(not series.keys() & closes.keys(), f"{file} has an asset that an earlier file of its folder has too.")
        series, others = series | closes, others + names
    known = [name for key in series for name in key if name] + [file.stem for file in files]
    for name in assets:
        require(name == "*" or matching(name, known), f"--assets {name}: {path} has no ticker or column of numbers "
                f"of that name. It has {', '.join(dict.fromkeys(known + others))}.")
    require(series, f"{path} has no prices.")
    if len(files) > 1 and all(prices.index.normalize().is_unique for prices in series.values()):  # daily, at any hour
        series = {key: prices.set_axis(prices.index.normalize()) for key, prices in series.items()}
    quoted = import_pandas().DataFrame({f"{ticker} ({name})" if ticker else name: prices
                                        for (ticker, name), prices in series.items()}).sort_index().dropna(how="all")
    closes = quoted.ffill().dropna()
    require(len(closes), f"{path} has no price of {quoted.count().idxmin()}. Leave it out with --assets.")
    twins = [] if assets else twin_columns(closes)
    require(not twins, f"{path}: {' and '.join(twins)} seem to describe one asset. Name the closing prices with "
            f"--assets, from: {', '.join(closes)}.")
    print_prices(quoted, closes, others)
    return Prices(closes.index.to_numpy(f"{closes.index.dtype.kind}8[s]"), closes.to_numpy().copy("C"))


# ── The market
class Backtest(gym.Env):
    """Trades the validation days and then the test days, each from cash.

    Only validation pays, so the test days have no say in best.pt. The metrics and the picture are of the test days.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, args: Args) -> None:
        _, validation, test = split_days(args)
        self.validation, self.test = (Market(args, days, len(days)) for days in (validation, test))
        self.observation_space, self.action_space = self.test.observation_space, self.test.action_space
        self.spec = EnvSpec("Backtest", max_episode_steps=len(validation) + len(test))
        self.title, self.dates = f"{args.env_id}: test days", args.prices.dates[test.start:]
        self.periods_per_year = len(test) / ((self.dates[-1] - self.dates[0]) / np.timedelta64(1, "D") / 365.25)
        self.baselines = {name: Market(args, test, len(test)) for name in ("buy_and_hold", "uniform")}
        for name, market in self.baselines.items():
            market.reset()
            equal = np.append(0, np.ones(len(market.held) - 1))
            for day in test:
                market.step(equal if name == "uniform" or day == test.start else market.held)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.market, self.picture = self.validation, cast(Any, None)
        self.test.reset()
        return self.validation.reset()

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        obs, growth, _, ended, _ = self.market.step(action)
        if self.market is self.validation:
            self.market = self.test if ended else self.validation
            return self.market.observe(), growth, False, False, {}
        return obs, 0.0, False, ended, {"episode_metrics": self.metrics()} if ended else {}

    def metrics(self) -> dict[str, float]:
        markets = {"": self.test} | {f"{name}_": market for name, market in self.baselines.items()}
        metrics = {prefix + name: value for prefix, market in markets.items()
                   for name, value in performance(market.growths, market.trades, self.periods_per_year).items()}
        best = max(metrics[f"{name}_final_value"] for name in self.baselines)
        return metrics | {"value_over_best_baseline": metrics["final_value"] / best,
                          "value_over_uniform": metrics["final_value"] / metrics["uniform_final_value"]}

    def figure(self) -> Any:
        figure = new_figure(6.4, 4)
        axes, days = figure.subplots(), self.dates if self.dates.dtype.kind == "M" else range(len(self.dates))
        for name, market in ({"agent": self.test} | self.baselines).items():
            wealth = np.exp(np.cumsum([0, *market.growths]))
            axes.plot(days[:len(wealth)], wealth, label=name.replace("_", " "))
        axes.set(title=self.title.replace("$", r"\$"), ylabel="Wealth", yscale="log")
        decades = np.ptp(np.log10(axes.get_ylim()))
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="{x:g}" if decades < 1 else "")
        axes.legend(frameon=False, loc="upper left")
        return figure

    def render(self) -> Any:
        """Redrawn 30 times over the test days, as a plot is slow to draw."""
        left = len(self.test.days) - len(self.test.growths)
        if self.picture is None or (self.test.growths and left % math.ceil(len(self.test.days) / 30) == 0):
            self.picture = figure_pixels(self.figure())
        return self.picture


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(args.data or set(args.assets) <= {"*"}, "--assets goes with --data.")
    require(args.window >= 3, f"--window must be at least 3, not {args.window}.")
    require(args.cost < 0.5, f"--cost must be below 0.5, not {args.cost}: a trade could cost all the wealth.")
    counts = [len(days) for days in split_days(args)]
    require(min(counts) >= 10, f"{args.env_id} has too few rows: its {len(args.prices.closes)} give {counts} days for "
            "training, validation and testing, and each needs 10. Add rows, or change --window, --validation-fraction "
            "or --test-fraction.")
    return shown(Backtest(args), render_mode)


def start_envs(run: "Run") -> Envs:
    args = run.args
    if not args.data:
        print("The market is synthetic. Give --data FILE for real prices.")
    return Envs(run, [Market(args, split_days(args)[0], args.episode_days) for _ in range(args.num_envs)])


# ── This script's own
def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_minibatches(args)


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
