# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
# ///
"""Implicit Q-learning (IQL): learning from a log of experience, without ever valuing an action that it lacks.

Q-learning's maximum ranges over all actions, and offline the critic is only right about the logged ones. An upper
expectile of their values stands in for that maximum. The policy then clones the log, with more weight on good actions.

Kostrikov et al. 2022, Offline Reinforcement Learning with Implicit Q-Learning, https://arxiv.org/abs/2110.06169

Repeat:
  1. Draw a batch from the logged steps.
  2. Move V(s) toward an upper expectile of min_i Q'_i(s, a),
  3. both critics toward y = r + γ V(s'),
  4. and the policy up exp(β (Q'(s, a) - V(s))) log π(a|s).
  5. Move the target critics Q' a fraction τ toward the critics.

Beyond the paper: the three losses take one step together, and discrete actions work too. The policy has tanh layers,
and its mean is clipped to the bounds, not squashed. The default networks are smaller, τ and the learning rate are
higher, and the rate falls linearly for all networks. The critics have LayerNorm, observations are standardised, and
rewards are divided by their own spread, not by that of the returns. The environment serves only for evaluation, so a
step here is one logged step that is learned from.

    python iql.py --env-id Hopper-v5 --demos hopper.npz --total-timesteps 5e6 --run-dir runs/offline
    python iql.py --play runs/offline --video offline.gif
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]
NEEDED_ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminated")  # of --demos


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """L = E[|e - 1(u < 0)| u²] for the errors u = Q - V. With e above 1/2, a V that is too low costs more."""
    return (torch.where(error < 0, 1 - expectile, expectile) * error.square()).mean()


def q_target(reward: Tensor, terminated: Tensor, next_value: Tensor, gamma: float) -> Tensor:
    """y = r + γ (1 - terminated) V(s').

    All tensors are [batch]. A time limit does not set `terminated`: the future still has value there.
    """
    return reward + gamma * (1 - terminated) * next_value


def weighted_cloning_loss(log_prob: Tensor, advantage: Tensor, beta: float) -> Tensor:
    """L = -E[min(exp(β A), 100) log π(a|s)], where the advantages A are constants. Both are [batch]."""
    return -((beta * advantage.detach()).exp().clamp(max=100) * log_prob).mean()


def gaussian_log_prob(z: Tensor, log_std: Tensor) -> Tensor:
    """log N(a; μ, σ) = Σ_i -z_i²/2 - log σ_i - log √(2π), where z = (a - μ) / σ. Sums over the last axis."""
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(dim=-1)


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """θ' ← (1 - τ) θ' + τ θ."""
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.lerp_(new, tau)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


class Hyperparameters(BaseModel):
    """Trains IQL on logged experience, with discrete or continuous actions."""

    env_id: str = "Pendulum-v1"  # Only for evaluation: an id, module:Id, file.py:EnvClass or file.py:function.
    total_timesteps: PositiveInt = 1_280_000  # The budget of logged steps to learn from, repeats included.
    learning_rate: PositiveFloat = 2e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.99  # γ, the discount.
    tau: Fraction = 0.02  # τ, how far the target critics move in each update.
    expectile: Fraction = 0.7  # e: at 0.5, V values the logged behaviour, and toward 1 its best actions.
    beta: NonNegativeFloat = 3.0  # β, how strongly the policy prefers actions with an advantage; 0 clones them all.
    batch_size: PositiveInt = 128  # Logged steps in each update.
    hidden_sizes: list[PositiveInt] = [64, 64]  # Layer widths of the policy, of V and of each critic.
    initial_std: PositiveFloat = 0.6  # The first standard deviation of Box actions, whose bounds count as ±1.
    layer_norm: bool = True  # Standardise each hidden layer of the critics, which bounds Q where there is no data.
    norm_obs: bool = True  # Standardise observations by the data's mean and variance.
    norm_reward: bool = True  # Divide rewards by their standard deviation in the data.
    demos: str | Path | None = None  # An .npz or HDF5 file, or a local Minari data set. The default task has its own.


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


def scale_to_bounds(space: spaces.Box, action: Tensor) -> np.ndarray:
    """Maps [batch, actions] from [-1, 1] onto the environment's bounds, and clips what falls outside."""
    unit = as_numbers("action", action.tolist(), space.shape).astype(np.float32)
    scaled = ((1 - unit) / 2 * space.low + (1 + unit) / 2 * space.high).clip(space.low, space.high)
    return (scaled if space.dtype.kind == "f" else scaled.round()).astype(space.dtype)


def unit_actions(space: Any, actions: np.ndarray) -> Tensor:
    """A batch of the environment's actions in the policy's units: counted from 0, or from -1 to 1."""
    if isinstance(space, spaces.Discrete):
        return torch.tensor(actions - space.start).long()
    low, high = space.low.astype(float), space.high.astype(float)
    return torch.tensor((2 * actions.astype(float) - low - high) / np.maximum(high - low, 1e-12)).float().view(
        len(actions), -1)


class Normalizer(nn.Module):
    """Standardises by the mean and variance of all that `update` has seen. Past ±10, it grows as a logarithm."""

    def __init__(self, size: int, is_on: bool = True, space: gym.Space | None = None) -> None:
        super().__init__()
        self.is_on, self.count, self.tail = is_on, nn.Buffer(torch.tensor(0)), nn.Buffer(torch.tensor(1.0))
        dtype = torch.double if "t64" in str(space) else torch.float  # 1e9 ± 1 needs the digits of a float64 or int64
        self.mean, self.var = nn.Buffer(torch.zeros(size, dtype=dtype)), nn.Buffer(torch.zeros(size, dtype=dtype))

    def update(self, x: Tensor, tame: bool = True) -> None:
        if self.is_on:  # x is [batch, size]. Tamed, a wild value counts as 30 deviations, or it would ruin the rest
            mid = self.mean if self.count else x.median(dim=0).values  # at first, the median and the median distance
            far = 30 * self.var.sqrt() if self.count else 5 * (x - mid).abs().where(x != mid, math.nan).nanmedian(0)[0]
            x = x.clamp(mid - far, mid + far).where(tame & (far > 0), x).to(self.mean)
            (var, mean), share = torch.var_mean(x, dim=0, correction=0), len(x) / int(self.count.add_(len(x)))
            var = var.fmax((0.7 * tame * var / (x - mean).abs().mean(dim=0)) ** 2)  # keeps a rare value near 3 σ
            self.var.lerp_(var + (1 - share) * (mean - self.mean).square(), share)  # Chan's rule joins two samples
            self.mean.lerp_(mean, share)

    def forward(self, x: Tensor) -> Tensor:
        z = ((x - self.mean) * self.var.rsqrt().nan_to_num(posinf=1.0) if self.is_on else x).float()  # a σ of 0 is 1
        return z.clamp(-10, 10) + self.tail * nn.functional.softshrink(z, 10).asinh().clamp(-9, 9) if self.is_on else z


class Experience(NamedTuple):
    """Logged steps as [steps, ...], with actions in the policy's units. A checkpoint holds its own copy."""

    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor
    terminated: Tensor

    def sample(self, batch_size: int) -> "Experience":
        rows = torch.randint(len(self.obs), [batch_size])
        return Experience(*(column[rows] for column in self))

    def state_dict(self) -> dict[str, Tensor]:
        return self._asdict()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """`learn` has taken them from the checkpoint already."""


def tanh_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int, output_gain: float) -> nn.Sequential:
    """A network with orthogonal initial weights. A small output gain makes a policy start out undecided."""
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.Tanh())], layers[-1])


class CategoricalPolicy(nn.Module):
    """A softmax over the actions."""

    def __init__(self, inputs: int, hidden_sizes: Sequence[int], actions: int) -> None:
        super().__init__()
        self.logits = tanh_mlp(inputs, hidden_sizes, actions, output_gain=0.01)

    def greedy(self, obs: Tensor) -> Tensor:
        return self.logits(obs).argmax(dim=-1)

    def sample(self, obs: Tensor) -> Tensor:
        return sample_softmax(self.logits(obs))

    def log_prob_and_entropy(self, obs: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return softmax_log_prob_and_entropy(self.logits(obs), action)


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


def make_policy(inputs: int, hidden_sizes: Sequence[int], action_space: gym.Space,
                initial_std: float) -> CategoricalPolicy | GaussianPolicy:
    if isinstance(action_space, spaces.Discrete):
        return CategoricalPolicy(inputs, hidden_sizes, int(action_space.n))
    require(isinstance(action_space, spaces.Box) and np.abs([action_space.low, action_space.high]).max() < 1e18,
            f"This script needs Discrete actions or a Box with finite bounds, not {action_space}. See ppo_discrete.py.")
    return GaussianPolicy(inputs, hidden_sizes, spaces.flatdim(action_space), initial_std)


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


class Critics(nn.Module):
    """Independent ReLU networks Q_i(s, a), as [critics, batch]. They are stacked, so that a layer is one product."""

    def __init__(self, count: int, inputs: int, hidden_sizes: Sequence[int], layer_norm: bool = False) -> None:
        super().__init__()
        self.layer_norm, self.layers = layer_norm, cast(Any, nn.ModuleList())
        for m, n in pairwise([inputs, *hidden_sizes, 1]):  # a weight and a bias, drawn as nn.Linear's are
            self.layers.append(nn.ParameterList(torch.empty(count, k, n).uniform_(-1, 1) / m**0.5 for k in (m, 1)))

    def forward(self, obs: Tensor, action: Tensor, only_first: bool = False) -> Tensor:
        *hidden, (last_weight, last_bias) = [(w[:1], b[:1]) for w, b in self.layers] if only_first else self.layers
        x = torch.cat([obs, action], dim=-1).expand(len(last_weight), -1, -1)
        for weight, bias in hidden:
            x = torch.baddbmm(bias, x, weight)
            x = (nn.functional.layer_norm(x, x.shape[-1:]) if self.layer_norm else x).relu()
        return (x * last_weight.mT).sum(dim=-1) + last_bias[:, 0]


def action_features(space: gym.Space, action: Tensor) -> Tensor:
    """An action as the environment felt it: one-hot, or clipped to the bounds."""
    if isinstance(space, spaces.Discrete):
        return (action.unsqueeze(-1) == torch.arange(int(space.n), device=action.device)).float()
    return action.clamp(-1, 1)


class FixedScale(nn.Module):
    """What rewards are divided by: their standard deviation or, if they never vary, their size."""

    def __init__(self, is_on: bool = True) -> None:
        super().__init__()
        self.is_on, self.size = is_on, nn.Buffer(torch.tensor(1.0))

    def measure(self, reward: Tensor) -> None:
        if self.is_on:
            spread, mean = torch.std_mean(reward.cpu().double(), correction=0)
            self.size.fill_(spread.item() or abs(mean.item()) or 1.0)

    def scale(self) -> Tensor:
        return self.size


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        inputs = spaces.flatdim(observation_space)
        self.normalizer = Normalizer(inputs, args.norm_obs, observation_space)
        self.reward_scaler = FixedScale(args.norm_reward)
        self.actor = make_policy(inputs, args.hidden_sizes, action_space, args.initial_std)
        self.critics = Critics(2, inputs + spaces.flatdim(action_space), args.hidden_sizes, args.layer_norm)
        self.v = relu_mlp(inputs, args.hidden_sizes, 1)

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(flatten(self.observation_space, observations)).to(self.normalizer.mean)

    def env_actions(self, action: Tensor) -> Any:
        space = self.action_space
        if isinstance(space, spaces.Box):
            return scale_to_bounds(space, action)
        return (action.cpu().numpy() + space.start).tolist()

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        x = self.normalizer(self.encode(observations))
        return self.env_actions(self.actor.greedy(x) if greedy else self.actor.sample(x))

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """V(s): the discounted return of the log's better actions."""
        return (self.v(self.normalizer(self.encode([obs]))) * self.reward_scaler.scale()).item()


def in_standard_units(agent: Agent, steps: Experience) -> Experience:
    """The steps as the networks see them: observations standardised, and rewards divided by their spread."""
    return steps._replace(obs=agent.normalizer(steps.obs), next_obs=agent.normalizer(steps.next_obs),
                          reward=steps.reward / agent.reward_scaler.scale())


def as_columns(agent: Agent, arrays: dict[str, Any]) -> dict[str, Tensor]:
    """From the environment's own form to the networks'. What the algorithm does not read may be left out."""
    obs = agent.encode(arrays["observations"])
    next_obs = agent.encode(arrays["next_observations"]) if "next_observations" in arrays else obs
    numbers = {"terminated": arrays.get("terminated", np.zeros(len(obs)))}
    numbers |= {"reward": arrays["rewards"]} if "rewards" in arrays else {}
    return {"obs": obs, "action": unit_actions(agent.action_space, np.array(arrays["actions"])).to(obs.device),
            "next_obs": next_obs} | {name: obs.new_tensor(np.array(x, np.float32)) for name, x in numbers.items()}


def update(agent: Agent, target_critics: Critics, optimizer: torch.optim.Optimizer, args: Hyperparameters,
           batch: Experience) -> dict[str, Tensor]:
    batch = in_standard_units(agent, batch)
    action = action_features(agent.action_space, batch.action)
    with torch.no_grad():
        q, next_value = target_critics(batch.obs, action).amin(dim=0), agent.v(batch.next_obs).squeeze(-1)

    # 2. V follows the better of the logged actions.
    advantage = q - agent.v(batch.obs).squeeze(-1)
    value_loss = expectile_loss(advantage, args.expectile)

    # 3. The critics follow the reward and the next V, which asks for no next action.
    target = q_target(batch.reward, batch.terminated, next_value, args.gamma)
    q_loss = (agent.critics(batch.obs, action) - target).square().mean()

    # 4. The policy clones the logged actions, each by the weight of its advantage.
    log_prob, _ = agent.actor.log_prob_and_entropy(batch.obs, batch.action)
    policy_loss = weighted_cloning_loss(log_prob, advantage, args.beta)
    optimizer.zero_grad()
    (value_loss + q_loss + policy_loss).backward()
    optimizer.step()

    # 5. Move the target critics.
    polyak_update(target_critics, agent.critics, args.tau)
    return {"value_loss": value_loss, "q_loss": q_loss, "policy_loss": policy_loss}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, demos = run.agent, Experience(**run.demonstrations())
    require(args.batch_size <= args.total_timesteps, "--total-timesteps must be at least --batch-size.")
    for _ in range(0 if agent.normalizer.count else 12):  # each pass admits further values, if there are many of them
        agent.normalizer.update(demos.obs)
    agent.reward_scaler.measure(demos.reward)
    target_critics = copy.deepcopy(agent.critics)
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    step = run.compiled(partial(update, agent, target_critics, optimizer, args))  # as it is, without --compile

    with run.training(target_critics=target_critics, optimizer=optimizer, demos=demos):
        while run.continues(args.batch_size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Draw a batch, and learn from it.
            losses = step(demos.sample(args.batch_size))
            run.steps += args.batch_size
            run.log(losses)


def swing_up(obs: np.ndarray) -> np.ndarray:
    """Pumps in the energy that the pendulum has when it stands, and catches it near the top."""
    cos, sin, spin = obs
    missing_energy = 15 * (1 - cos) - spin**2 / 2
    torque = -10 * sin - 2 * spin if cos > 0.9 else missing_energy * spin
    return np.clip([torque], -2, 2, dtype=np.float32)


def built_in_controllers() -> dict[str, list[Callable[[np.ndarray], Any]]]:
    """A mixed log: a quarter of the episodes swing up, a quarter are random, and half do the opposite of the first."""
    def noisy(sign: int, spread: float) -> Callable[[np.ndarray], Any]:
        return lambda obs: np.clip(sign * swing_up(obs) + generator.normal(0, spread), -2, 2, dtype=np.float32)

    generator = np.random.default_rng(0)
    return {"Pendulum-v1": [noisy(1, 0.5), noisy(0, 2.0), noisy(-1, 0.5), noisy(-1, 1.0)] * 40}


def built_in_steps(env: Any, env_id: str) -> dict[str, Any]:
    """The default data: an episode played by each controller."""
    controllers, steps = built_in_controllers(), []
    require(env_id in controllers, f"--env-id {env_id} needs --demos FILE. `plainrl record` makes one from a run.")
    for seed, controller in enumerate(controllers[env_id]):
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            action = controller(obs)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            steps.append({"observations": obs, "actions": action, "rewards": reward, "next_observations": next_obs,
                          "terminated": terminated})
            obs, ended = next_obs, terminated or truncated
    return {name: [step[name] for step in steps] for name in NEEDED_ARRAYS}


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
import random
import runpy
import signal
import sys
import time
import zipfile

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "iql"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    env_kwargs: dict[str, Any] = {}  # A JSON object of arguments for the environment, max_episode_steps included.
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: show the episodes in a window.
    video: str | None = None  # With --play: write the first episode to this .gif or .mp4 file.
    eval_every: NonNegativeInt = 256_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 20  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.
    compile: bool = False  # Run each update as one compiled graph. It needs a C++ compiler.
    bfloat16: bool = False  # With --compile: make wide products in 16 bits.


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


def make_env(maker: Any, /, **options: Any) -> Any:
    limit = options.pop("max_episode_steps", getattr(maker, "max_episode_steps", None))
    if not callable(maker) or gym.Env in getattr(maker, "__mro__", ()):
        return gym.make(gym.envs.registration.EnvSpec("Own", maker) if callable(maker) else maker, limit, **options)
    with contextlib.suppress(TypeError):  # a function that takes the limit can also raise it
        return maker(**options, max_episode_steps=limit) if limit else maker(**options)
    return gym.wrappers.TimeLimit(maker(**options), limit)


def env_maker(args: Args, env: Callable | None = None) -> Callable:
    """Makes environments from `env` or, by their id, from a file, a class of this script or Gymnasium's registry."""
    file, _, name = args.env_id.rpartition(":")
    sys.path += sorted({os.path.abspath(Path(file).parent), os.getcwd()} - set(sys.path)) if file else []
    own = {name: kind for name, kind in globals().items() if gym.Env in getattr(kind, "__mro__", ())}
    makers = runpy.run_path(file) if file.endswith(".py") and Path(file).is_file() else own
    return partial(make_env, env or makers.get(name, args.env_id), **args.env_kwargs)


def open_envs(stack: contextlib.ExitStack, make: Callable, count: int, known: Any) -> list[Any]:
    """Environments that `stack` closes, or a vector environment's slots. They must have the `known` spaces."""
    envs = [stack.enter_context(contextlib.closing(make()))]
    envs += [stack.enter_context(make()) for _ in range(count - 1) if not isinstance(envs[0], gym.vector.VectorEnv)]
    require(len({id(env.unwrapped) for env in envs}) == len(envs), "Each call must make a new environment object.")
    envs = extra("vectors").Slots(envs[0]) if isinstance(envs[0], gym.vector.VectorEnv) else envs
    for i, env in enumerate([*envs, *(env.unwrapped for env in envs)]):  # an environment may sample its spaces
        spaces.Tuple([env.observation_space, env.action_space]).seed(torch.initial_seed() * 10**6 + i)
    found = [envs[0].observation_space, envs[0].action_space]  # compared as text: == overlooks the order of keys
    require(str(known or found) == str(found), f"The environment has other spaces than the run: {found}, not {known}.")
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
    """A checkpoint's settings, under the flags that the user gave. A checkpoint never chooses code to run."""
    old, new = saved["env_id"], given.get("env_id", saved["env_id"])
    require("env_id" in given or not {*":<"} & {*old}, "Making this run's environment runs code. If you trust "
            f"it, give {'env= again, or --env-id' if '<' in old else '--env-id ' + old}")
    if "<" in old + new or Path(old).name == Path(new).name:  # the same one, whose file may have moved
        saved = saved | {"env_id": new}
        given = given | {"env_kwargs": saved["env_kwargs"] | given.get("env_kwargs", {})}
    for name in {*Hyperparameters.model_fields, "seed", "env_kwargs"} & given.keys() - {"total_timesteps"}:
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
        self.make = env_maker(args, env)
        with contextlib.ExitStack() as briefly:  # for its spaces
            first, *_ = open_envs(briefly, self.guarded(self.make), 1, origin.get("spaces"))
        self.agent = Agent(args, first.observation_space, first.action_space)

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    def demonstrations(self) -> dict[str, Tensor]:
        """The steps of --demos or of the default task. On --resume, they are the checkpoint's own copy."""
        if self.saved:
            return {name: column.to(self.device) for name, column in self.saved["demos"].items()}
        if self.args.demos:
            known = self.agent.observation_space, self.agent.action_space
            return as_columns(self.agent, extra("demonstrations").read(str(self.args.demos), *known, NEEDED_ARRAYS))
        with self.make() as env:
            return as_columns(self.agent, built_in_steps(env, self.args.env_id))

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


def train(args: Args, env: Callable | None = None, callback: Callable | None = None) -> dict[str, Any]:
    """Trains on --env-id, or on what `env` makes, and returns the contents of result.json."""
    flags = plain(args.model_dump(exclude_unset=True), np.ndarray.tolist) | ({"env_id": "<env>"} if env else {})
    with contextlib.ExitStack() as stack:
        learn(run := Run(stack, flags, env, callback), run.args)
    return run.result


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "cpu", "eval_envs": 1}, flags)
    agent, args.eval_episodes = load_agent(path).to(args.device.replace("auto", "cpu")), args.eval_episodes or 20
    make = extra("video").shown(env_maker(args), dict(args)) if args.video or args.render else env_maker(args)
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
