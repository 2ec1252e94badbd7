# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock",
#                 "pettingzoo>=1.25", "mpe2>=1.2"]
# ///
"""Multi-agent PPO (MAPPO): actors that see only their own observation, critics that see everyone's.

Each agent runs PPO on its own reward. A critic that knows what the others observe explains more of that reward, so
the advantages are less noisy. Only the actors are needed once training is over.

Yu et al. 2022, The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games, https://arxiv.org/abs/2103.01955

Repeat:
  1. Let each agent run its policy π_old in N environments for T steps.
  2. Estimate each agent's advantages A with GAE from its value of the joint state, and its returns as A + V(s).
  3. For K epochs, on each minibatch:
  4.    Add up the agents' losses: clipped surrogate + c1 (V(s) - return)² - c2 entropy.
  5.    Take a gradient step on the actors and the critics.

Beyond the paper: the joint state is the observations in a row, each standardised by running statistics, rewards are
scaled where the paper scales values, and there is neither value clipping nor a recurrent layer. An agent's return
ends when it does.

    python mappo.py --env-id mpe2.simple_spread_v4 --total-timesteps 1e6 --run-dir runs/spread
    python mappo.py --play runs/spread --video spread.gif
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
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


class Hyperparameters(BaseModel):
    """Trains MAPPO on a PettingZoo task with several agents."""

    env_id: str = "mpe2.simple_speaker_listener_v4"  # A PettingZoo module with a parallel_env, an id or file.py:Class.
    total_timesteps: PositiveInt = 160_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 3e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.9  # γ, the discount.
    gae_lambda: Fraction = 0.8  # λ: 0 trusts the critic, 1 trusts the rewards.
    num_envs: PositiveInt = 32  # N, environments stepped together.
    num_steps: PositiveInt = 50  # T, steps of each environment in a rollout.
    update_epochs: PositiveInt = 10  # K, passes over each rollout.
    num_minibatches: PositiveInt = 4  # Gradient steps in each pass.
    clip_coef: PositiveFloat = 0.2  # ε, how far the probability ratio may move from 1 and still earn credit.
    vf_coef: NonNegativeFloat = 0.5  # c1, the weight of the value loss. It matters little, as no layer is shared.
    ent_coef: NonNegativeFloat = 0.0  # c2, the weight of the entropy bonus.
    max_grad_norm: PositiveFloat = 0.5  # A network's gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [64, 64]  # Layer widths of each actor, and of each critic.
    initial_std: PositiveFloat = 0.5  # The first standard deviation of Box actions, whose bounds count as ±1.
    norm_obs: bool = True  # Standardise observations by their running mean and variance.
    norm_reward: bool = True  # Divide rewards by the running standard deviation of the discounted return.
    share_parameters: bool = True  # Agents with equal spaces share an actor and a critic, told whom they serve.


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


class Transitions(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # where an episode ends, its last observation, and not the next episode's first
    terminated: Tensor
    truncated: Tensor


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


class RewardScaler(nn.Module):
    """Tracks the spread of the discounted return. Rewards divided by it give the critic targets of about size 1."""

    def __init__(self, num_envs: int, gamma: float, is_on: bool = True) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, Normalizer(1, is_on)
        self.running_return = nn.Buffer(torch.zeros(num_envs), persistent=False)  # episodes restart on resume

    def update(self, steps: Transitions) -> None:
        returns = steps.reward.reshape(-1, len(self.running_return)).clone()
        for now, keep in zip(returns, ((1 - steps.terminated) * (1 - steps.truncated)).view_as(returns), strict=True):
            torch.mul(now.add_(self.running_return, alpha=self.gamma), keep, out=self.running_return)  # G ← r + γ G
        self.moments.update(returns.view(-1, 1), tame=False)  # a rare large reward is no fault

    def scale(self) -> Tensor:
        """The standard deviation, with a floor for returns that never vary. It is 1 until a reward has been paid."""
        spread = torch.max(self.moments.var.sqrt(), 0.1 * self.moments.mean.abs())
        return spread.where(spread > 0, 1.0)


class Layout:
    """Where each agent lies in a joint state: all the observations in a row, then a 1 for each agent that is present.

    An absent agent, one that has finished or not yet begun, has zeros.
    """

    def __init__(self, observation_space: Any) -> None:
        self.spaces, self.names = observation_space, list(observation_space.keys())
        self.sizes = [spaces.flatdim(space) for space in observation_space.values()]
        self.state_size = sum(self.sizes) + len(self.names)

    def state(self, obs: dict[Any, Any]) -> np.ndarray:
        """[1, state_size], from the observations of the agents that are present."""
        require(isinstance(obs, dict) and obs.keys() <= set(self.names),
                f"Observations must be a dict with keys among {self.names}.")
        parts = [flatten(self.spaces[name], [obs[name]])[0] if name in obs else np.zeros(size)
                 for name, size in zip(self.names, self.sizes, strict=True)]
        return np.concatenate([*parts, [name in obs for name in self.names]])[None]

    def observations(self, state: Tensor) -> Sequence[Tensor]:
        return state[..., :-len(self.names)].split(self.sizes, dim=-1)

    def present(self, state: Tensor) -> Tensor:
        return state[..., -len(self.names):].float()


class TeamNormalizer(nn.ModuleList):
    """A Normalizer for each agent's part of a joint state. An absent agent's zeros stay zeros, and are not counted."""

    def __init__(self, layout: Layout, is_on: bool = True) -> None:
        super().__init__(Normalizer(size, is_on, layout.spaces) for size in layout.sizes)
        self.layout = layout

    def parts(self, state: Tensor) -> Iterator[tuple[Any, Tensor, Tensor]]:
        return zip(self, self.layout.observations(state), self.layout.present(state).unbind(dim=-1), strict=True)

    def update(self, state: Tensor) -> None:
        for normalizer, obs, present in self.parts(state):
            if present.any():
                normalizer.update(obs[present.bool()])

    def forward(self, state: Tensor) -> Tensor:
        parts = [normalizer(obs) * present.unsqueeze(-1) for normalizer, obs, present in self.parts(state)]
        return torch.cat([*parts, self.layout.present(state)], dim=-1)


def tanh_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int, output_gain: float) -> nn.Sequential:
    """A network with orthogonal initial weights. A small output gain makes a policy start out undecided."""
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, output_gain if layer is layers[-1] else math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.Tanh())], layers[-1])


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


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


class Agent(nn.Module):
    """All the agents. A joint action has each one's in a row: from -1 to 1 for a Box, an index for a Discrete."""

    def __init__(self, args: Hyperparameters, observation_space: Any, action_space: Any) -> None:
        super().__init__()
        for name, space in action_space.items():
            is_bounded = isinstance(space, spaces.Box) and np.abs([space.low, space.high]).max() < 1e18
            require(is_bounded or isinstance(space, spaces.Discrete),
                    f"This script needs Discrete actions or a Box with finite bounds, and {name} has {space}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.layout, count = Layout(observation_space), len(action_space)
        kinds = list(zip(observation_space.values(), action_space.values(), strict=True))
        self.widths = [math.prod(space.shape) for _, space in kinds]
        self.identities = nn.Buffer(torch.eye(count), persistent=False)
        self.normalizer = TeamNormalizer(self.layout, args.norm_obs)
        self.reward_scaler = RewardScaler(args.num_envs * count, args.gamma, args.norm_reward)
        self.actors: Any = nn.ModuleList()
        self.critics = nn.ModuleList()
        for i, (size, kind) in enumerate(zip(self.layout.sizes, kinds, strict=True)):
            if args.share_parameters and (twin := kinds.index(kind)) < i:
                self.actors.append(self.actors[twin])
                self.critics.append(self.critics[twin])
            else:
                self.actors.append(make_policy(size + count, args.hidden_sizes, kind[1], args.initial_std))
                self.critics.append(relu_mlp(self.layout.state_size + count, args.hidden_sizes, 1))

    def named(self, x: Tensor, i: int) -> Tensor:
        """x with agent i's one-hot identity appended, so that shared weights can still play different roles."""
        return torch.cat([x, self.identities[i].expand(*x.shape[:-1], -1)], dim=-1)

    def joint_action(self, state: Tensor, greedy: bool = False) -> Tensor:
        actions = [(self.actors[i].greedy if greedy else self.actors[i].sample)(self.named(obs, i))
                   for i, obs in enumerate(self.layout.observations(state))]
        return torch.column_stack(actions).float()

    def log_probs_and_entropies(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Each is [..., agents]."""
        pairs, actions = [], action.split(self.widths, dim=-1)
        for i, obs in enumerate(self.layout.observations(state)):
            own = actions[i][..., 0].long() if isinstance(self.actors[i], CategoricalPolicy) else actions[i]
            pairs.append(self.actors[i].log_prob_and_entropy(self.named(obs, i), own))
        log_probs, entropies = zip(*pairs, strict=True)
        return torch.stack(log_probs, dim=-1), torch.stack(entropies, dim=-1)

    def state_values(self, state: Tensor) -> Tensor:
        """[..., agents]."""
        return torch.cat([critic(self.named(state, i)) for i, critic in enumerate(self.critics)], dim=-1)

    def encode(self, observations: Sequence[Any]) -> Tensor:
        states = np.concatenate([self.layout.state(obs) for obs in observations])
        return torch.from_numpy(states).to(cast(Any, self.normalizer[0]).mean)

    def env_actions(self, action: Tensor) -> list[dict[Any, Any]]:
        columns = [scale_to_bounds(space, part) if isinstance(space, spaces.Box)
                   else (part[:, 0].long() + int(space.start)).tolist()
                   for space, part in zip(self.action_space.values(), action.split(self.widths, dim=-1), strict=True)]
        return [dict(zip(self.layout.names, row, strict=True)) for row in zip(*columns, strict=True)]

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        action = self.joint_action(self.normalizer(self.encode(observations)), greedy)
        return self.env_actions(action)

    def act(self, obs: dict[Any, Any], greedy: bool = True) -> dict[Any, Any]:
        """The observations of some agents, as the environment gives them, to their actions as it takes them."""
        return {name: choice for name, choice in self.act_on_many([obs], greedy)[0].items() if name in obs}

    @torch.inference_mode()
    def value(self, obs: dict[Any, Any]) -> dict[Any, float]:
        """Each agent's discounted return, in the environment's own units. Agents left out of `obs` count as absent."""
        values = (self.state_values(self.normalizer(self.encode([obs])))[0] * self.reward_scaler.scale()).tolist()
        return {name: value for name, value in zip(self.layout.names, values, strict=True) if name in obs}


class Team(gym.Env):
    """A PettingZoo ParallelEnv as one environment, which pays the sum of the agents' rewards and ends when all have.

    An observation is a dict over the agents that are present.
    """

    def __init__(self, env: Any, max_episode_steps: int | None = None) -> None:
        require(hasattr(env, "possible_agents") and not hasattr(env, "agent_iter"), f"{env!r} is no ParallelEnv.")
        self.env, self.names, self.limit = env, list(env.possible_agents), max_episode_steps
        self.observation_space = spaces.Dict([(name, env.observation_space(name)) for name in self.names])
        self.action_space = spaces.Dict([(name, env.action_space(name)) for name in self.names])
        self.metadata, self.render_mode = getattr(env, "metadata", {}), getattr(env, "render_mode", None)

    def present(self) -> dict[Any, Any]:
        for name in self.env.agents:
            require(name in self.names, f"The agent {name!r} is missing from possible_agents, {self.names}.")
            require(name in self.last_seen, f"The agent {name!r} is playing, and has had no observation.")
        return {name: self.last_seen[name] for name in self.env.agents}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.last_seen = dict(self.env.reset(seed=seed)[0])
        self.returns, self.length = dict.fromkeys(self.names, 0.0), 0
        return self.present(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        """info has each agent's (reward, terminated, truncated), and the last observations of those cut short."""
        acting = list(self.env.agents)
        obs, *columns, _ = self.env.step({name: action[name] for name in acting})
        self.last_seen |= obs
        self.length += 1
        playing, outcomes = self.present(), dict.fromkeys(self.names, (0.0, False, False))
        for name in acting:
            paid, ended, timed_out = as_numbers("reward, terminated or truncated", [x.get(name, 0) for x in columns])
            terminated = bool(ended) or not (name in playing or timed_out)
            outcomes[name] = paid, terminated, not terminated and (name not in playing or self.length == self.limit)
            self.returns[name] += paid
        info = {"outcomes": list(outcomes.values()),
                "cut_short": {name: self.last_seen[name] for name in acting if outcomes[name][2]},
                "episode_metrics": {f"return_{name}": total for name, total in self.returns.items()}}
        return playing, sum(paid for paid, *_ in outcomes.values()), not playing, self.length == self.limit, info

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class Envs:
    """Teams that are stepped together, and reset as they end. `obs` holds joint states."""

    def __init__(self, envs: list[Any], agent: Agent, on_step: Callable = lambda *_: None) -> None:
        self.first_obs, _ = zip(*[env.reset(seed=random.getrandbits(32)) for env in envs], strict=True)
        self.envs, self.agent, self.on_step, self.obs = envs, agent, on_step, agent.encode(self.first_obs)

    def step(self, action: Tensor) -> Transitions:
        """Rewards and end flags are [envs, agents]. An agent that is cut short stays in next_obs: it has a value."""
        results = [env.step(a) for env, a in zip(self.envs, self.agent.env_actions(action), strict=True)]
        present, total, terminated, truncated, infos = zip(*results, strict=True)
        obs, ended = self.obs, np.flatnonzero(np.logical_or(terminated, truncated))
        next_obs = self.agent.encode([seen | info["cut_short"] for seen, info in zip(present, infos, strict=True)])
        self.obs = next_obs.clone()
        self.on_step(np.array(total), ended, infos)
        for i in (i for i, info in enumerate(infos) if i in ended or info["cut_short"]):
            seen, _ = self.envs[i].reset() if i in ended else (present[i], {})
            self.obs[i] = self.agent.encode([seen])[0]
        paid, *ends = obs.new_tensor(np.array([info["outcomes"] for info in infos])).float().unbind(dim=-1)
        return Transitions(obs, action, paid, next_obs, *ends)


def collect_joint_rollout(envs: Envs, agent: Agent, num_steps: int) -> Transitions:
    """Transitions as [steps, envs, ...]. Rewards and end flags are [steps, envs, agents]."""
    with torch.inference_mode():
        steps = [envs.step(agent.joint_action(agent.normalizer(envs.obs))) for _ in range(num_steps)]
    return Transitions(*map(torch.stack, zip(*steps, strict=True)))


def normalize_rollout(agent: Agent, rollout: Transitions) -> Transitions:
    """Adds [steps, envs, ...] to the agent's statistics, and returns them as the networks are to see them."""
    agent.reward_scaler.update(rollout)
    obs, next_obs = agent.normalizer(rollout.obs), agent.normalizer(rollout.next_obs)
    agent.normalizer.update(rollout.obs.flatten(0, 1))  # only now, so that the update sees what the policy saw
    return rollout._replace(obs=obs, next_obs=next_obs, reward=rollout.reward / agent.reward_scaler.scale())


def minibatches(tensors: Sequence[Tensor], epochs: int, count: int) -> Iterator[tuple[Tensor, ...]]:
    """In each epoch, shuffles the [steps, envs, ...] tensors alike and deals them into `count` minibatches."""
    rows = [tensor.flatten(0, 1) for tensor in tensors]
    for _ in range(epochs):
        order = torch.randperm(len(rows[0]), device=rows[0].device)
        yield from zip(*(tensor[order].tensor_split(count) for tensor in rows), strict=True)


def update(agent: Agent, optimizer: torch.optim.Optimizer, args: Hyperparameters, state: Tensor, present: Tensor,
           action: Tensor, old_log_prob: Tensor, advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
    # 4. Form the loss, over the agents that were present: their weights average 1, and the others' are 0.
    weight = present / present.float().mean()
    log_prob, entropies = agent.log_probs_and_entropies(state, action)
    log_ratio, entropy = (log_prob - old_log_prob).where(present, 0).flatten(), (weight * entropies).mean()
    policy_loss = clipped_surrogate_loss(log_ratio, (weight * advantage).flatten(), args.clip_coef)
    value_loss = (weight * (agent.state_values(state) - target).square()).mean()
    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy

    # 5. Take a gradient step.
    optimizer.zero_grad()
    loss.backward()
    for network in (agent.actors, agent.critics):  # apart, or large rewards would shrink the actors' share
        clip_gradient(network.parameters(), args.max_grad_norm)
    optimizer.step()
    return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy,
            "approx_kl": approximate_kl(log_ratio) * weight.max()}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size = run.agent, args.num_envs * args.num_steps
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-envs × --num-steps is {size}, and must lie between --num-minibatches and --total-timesteps.")
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
    step = run.compiled(partial(update, agent, optimizer, args))  # as it is, without --compile

    with run.training(optimizer=optimizer) as envs:
        while run.continues(size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Run the policies.
            rollout = collect_joint_rollout(envs, agent, args.num_steps)
            rollout = normalize_rollout(agent, rollout)
            presence = agent.layout.present(rollout.obs).bool()

            # 2. Estimate advantages and returns, as [steps, envs, agents]. Those of absent agents are never used.
            with torch.no_grad():
                old_log_probs, _ = agent.log_probs_and_entropies(rollout.obs, rollout.action)
                values, next_values = agent.state_values(rollout.obs), agent.state_values(rollout.next_obs)
                advantages = generalized_advantages(rollout.reward, values, next_values, rollout.terminated,
                                                    rollout.truncated, args.gamma, args.gae_lambda)
                returns = advantages + values
                for own, acted in zip(advantages.unbind(dim=-1), presence.unbind(dim=-1), strict=True):
                    if acted.any():
                        own[acted] = standardize(own[acted])

            # 3. For K epochs, update on each minibatch.
            batch = rollout.obs, presence, rollout.action, old_log_probs, advantages, returns
            for minibatch in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = step(*minibatch)
            run.log(losses)


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
import re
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

SCRIPT = "mappo"  # written into checkpoints, so that a renamed copy still opens them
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
    eval_every: NonNegativeInt = 20_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 20  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.
    async_envs: bool = False  # Step each environment in a subprocess, which pays for a slow one.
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


def make_env(maker: Any, /, max_episode_steps: int | None = None, **options: Any) -> Any:
    return Team(maker(**options), max_episode_steps)


def env_maker(args: Args, env: Callable | None = None) -> Callable:
    """Makes teams from `env` or, by their id, from a file, a class of this script, a module or the registry."""
    if env := env or (own if hasattr(own := globals().get(args.env_id), "observation_space") else None):
        return partial(make_env, env, **args.env_kwargs)
    source, _, name = args.env_id.rpartition(":")
    if not source and "-" not in name:
        source, name = name, "parallel_env"
    sys.path += sorted({os.path.abspath(Path(source).parent), os.getcwd()} - set(sys.path))
    require(Path(source).is_file() or not source.endswith(".py"), f"--env-id {args.env_id}: there is no such file.")
    module = source or ("mpe2" if name.startswith("mpe/") else "pettingzoo")
    pettingzoo = importlib.import_module("pettingzoo")
    makers = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(module))
    is_registered = name in getattr(pettingzoo, "parallel_registry", ())
    maker = partial(pettingzoo.make, "parallel", name) if is_registered else makers.get(name)
    require(callable(maker), f"--env-id {args.env_id} is no PettingZoo ParallelEnv, such as mpe2.simple_spread_v4.")
    return partial(make_env, maker, **args.env_kwargs)


def open_envs(stack: contextlib.ExitStack, make: Callable, count: int, known: Any) -> list[Any]:
    """Environments that `stack` closes. They must have the `known` spaces."""
    envs = [stack.enter_context(make()) for _ in range(count or 1)]
    require(len({id(env.unwrapped) for env in envs}) == len(envs), "Each call must make a new environment object.")
    for i, env in enumerate(envs):  # an environment may sample its spaces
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
    is_published = re.fullmatch(r"(mpe2|pettingzoo\.\w+)\.\w+_v\d+|[\w/]+-v\d+", old) or old in globals()
    require("env_id" in given or is_published, "Making this run's environment runs code. If you trust "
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
    conduct = [np.concatenate([*agent.value(obs).values(), *agent.act(obs).values()], None)
               for obs in saved.get("examples", ())]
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
        make = self.guarded(extra("subprocesses").in_subprocess(self.make) if args.async_envs else self.make)
        self.envs = open_envs(self.stack, make, args.num_envs, origin.get("spaces"))
        args.num_envs, (self.returns, self.lengths) = len(self.envs), np.zeros((2, len(self.envs)))
        self.agent = Agent(args, self.envs[0].observation_space, self.envs[0].action_space)

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    @contextlib.contextmanager
    def training(self, **parts: Any) -> Iterator[Envs]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        self.parts, self.stepper = parts, getattr(self.envs, "stepper", Envs)(self.envs, self.agent, self.note_step)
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
        write_atomically(self.folder / "config.json", self.args.model_dump() | about)
        (self.folder / "result.json").unlink(missing_ok=True)
        self.events = self.stack.enter_context(SummaryWriter(self.folder, purge_step=self.steps + 1, max_queue=1000))
        self.clock, self.shown_at, args, status = time.monotonic(), time.monotonic(), self.args, "failed"
        try:
            yield self.stepper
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
        load_agent(head := head | {"examples": self.stepper.first_obs[:16]})  # which adds what the agent does in them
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
