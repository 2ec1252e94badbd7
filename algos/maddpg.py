# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock",
#                 "pettingzoo>=1.25", "mpe2>=1.2"]
# ///
"""Multi-agent deep deterministic policy gradient (MADDPG), for cooperation and for competition.

To one learner, the others make the world seem to change as they learn. So each agent gets a critic that sees
everyone's observations and actions, for which the world holds still. Its actor sees only its own observation, and
is all that is needed once training is over.

Lowe et al. 2017, Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments,
https://arxiv.org/abs/1706.02275

Repeat:
  1. Let each agent act on its own observation, with noise, and store the joint transition.
  2. For each update that is due, draw a batch from the replay buffer, and for every agent i:
  3.    Move Q_i(s, a_1..a_n) toward r_i + γ Q'_i(s', μ'_1(o'_1)..μ'_n(o'_n)).
  4.    Move μ_i up Q_i(s, a_1..μ_i(o_i)..a_n), where the others' actions are the replayed ones.
  5.    Move the target networks.

Beyond the paper: one batch serves all agents, the noise decays, the learning rate falls linearly, and an agent may
finish before the others. The actors' gradients are clipped, and their squared outputs are penalised so that they do not
saturate. There are no policy ensembles. Discrete actions pass gradients by the straight-through Gumbel-softmax.
Observations and rewards are normalised by running statistics.

    python maddpg.py --env-id mpe2.simple_tag_v4 --env-kwargs '{"continuous_actions": true}' --run-dir runs/tag
    python maddpg.py --play runs/tag --video tag.gif
"""

import copy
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


def q_target(reward: Tensor, terminated: Tensor, next_value: Tensor, gamma: float) -> Tensor:
    """y = r + γ (1 - terminated) V(s').

    All tensors are [batch]. A time limit does not set `terminated`: the future still has value there.
    """
    return reward + gamma * (1 - terminated) * next_value


def own_action_swapped_in(replayed: Tensor, fresh: Tensor, owner: Tensor) -> Tensor:
    """For each agent i, (a_1..μ_i(o_i)..a_n): [agents, batch, actions], from two joint actions [batch, actions].

    owner is [agents, actions], with a 1 where a column belongs to an agent.
    """
    return torch.where(owner.bool().unsqueeze(1), fresh, replayed)


def mean_where_present(x: Tensor, present: Tensor) -> Tensor:
    """Each agent's mean over the rows in which it takes part, summed over agents. Both are [agents, batch]."""
    return ((x * present).sum(dim=1) / present.sum(dim=1).clamp(min=1)).sum()


def linear_schedule(start: float, end: float, progress: float) -> float:
    """From `start` at progress 0 to `end` at progress 1, and `end` from then on."""
    return start + (end - start) * min(progress, 1.0)


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


@torch.no_grad()
def polyak_update(target: nn.Module, source: nn.Module, tau: float) -> None:
    """θ' ← (1 - τ) θ' + τ θ."""
    for old, new in zip(target.parameters(), source.parameters(), strict=True):
        old.lerp_(new, tau)


def straight_through_sample(logits: Tensor) -> Tensor:
    """A one-hot draw from the softmax, with the gradient of softmax(logits + G), where G = -log E and E ~ Exp(1)."""
    soft = (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).softmax(dim=-1)  # MPS can draw 0
    return torch.zeros_like(soft).scatter(-1, soft.argmax(dim=-1, keepdim=True), 1.0) - soft.detach() + soft


class Hyperparameters(BaseModel):
    """Trains MADDPG on a PettingZoo task with several agents."""

    env_id: str = "mpe2.simple_speaker_listener_v4"  # A PettingZoo module with a parallel_env, an id or file.py:Class.
    total_timesteps: PositiveInt = 60_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 3e-3  # Adam's step size, for the actors and the critics.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.9  # γ, the discount.
    tau: Fraction = 0.02  # τ, how far the target networks move in each of their updates.
    start_noise: Fraction = 0.5  # Noise at first: a Box's standard deviation, or the chance of a random choice.
    end_noise: Fraction = 0.05  # Noise at the end of the budget. It falls linearly.
    output_penalty: NonNegativeFloat = 1e-3  # The weight of the actors' squared outputs, against saturation.
    max_grad_norm: PositiveFloat = 0.5  # A network's gradient is scaled down to this length if it is longer.
    batch_size: PositiveInt = 256  # Transitions in each update.
    buffer_size: PositiveInt = 1_000_000  # Transitions that the replay buffer holds.
    learning_starts: NonNegativeInt = 2_000  # Steps of random actions before the first update.
    num_envs: PositiveInt = 8  # Environments stepped together.
    train_frequency: PositiveInt = 1  # Steps of each environment between bursts of updates, whose total stays the same.
    updates_per_step: PositiveFloat = 0.125  # Updates for each environment step; it may be a fraction.
    hidden_sizes: list[PositiveInt] = [64, 64]  # Layer widths of each actor, and of each critic.
    norm_obs: bool = True  # Standardise observations by their running mean and variance.
    norm_reward: bool = True  # Divide rewards by the running standard deviation of the discounted return.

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


class TeamBuffer:
    """The latest `capacity` joint transitions, each as one row of numbers."""

    def __init__(self, capacity: int, state_size: int, actions: int, agents: int, dtype: Any = np.float32) -> None:
        self.widths, self.added = [state_size, actions, agents, state_size, agents, agents], 0  # as in Transitions
        self.rows = np.empty((capacity, sum(self.widths)), dtype)

    def add(self, step: Transitions) -> None:
        rows = torch.cat(step, dim=-1).cpu().numpy()
        self.rows[np.arange(self.added, self.added + len(rows)) % len(self.rows)] = rows
        self.added += len(rows)

    def sample(self, batch_size: int, device: torch.device | str = "cpu") -> Transitions:
        rows = np.random.randint(min(self.added, len(self.rows)), size=batch_size)
        obs, action, reward, next_obs, *ends = torch.from_numpy(self.rows[rows]).to(device).split(self.widths, dim=-1)
        return Transitions(obs, action.float(), reward.float(), next_obs, *(end.float() for end in ends))

    def state_dict(self) -> dict[str, Any]:
        return {"added": self.added, "rows": torch.from_numpy(self.rows[: self.added])}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self.rows[:len(state["rows"])] = state["rows"].numpy()


class Agent(nn.Module):
    """All the agents. A joint action has each one's in a row: from -1 to 1 for a Box, one-hot for a Discrete."""

    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        for name, space in action_space.items():
            is_bounded = isinstance(space, spaces.Box) and np.abs([space.low, space.high]).max() < 1e18
            require(is_bounded or isinstance(space, spaces.Discrete),
                    f"This script needs Discrete actions or a Box with finite bounds, and {name} has {space}.")
        self.observation_space, self.action_space = observation_space, action_space
        self.layout, self.noise = Layout(observation_space), args.end_noise
        self.widths = [spaces.flatdim(space) for space in action_space.values()]
        self.discrete = [isinstance(space, spaces.Discrete) for space in action_space.values()]
        self.owner = nn.Buffer(torch.block_diag(*map(torch.ones, self.widths)), persistent=False)
        self.normalizer = TeamNormalizer(self.layout, args.norm_obs)
        self.reward_scaler = RewardScaler(args.num_envs * len(self.widths), args.gamma, args.norm_reward)
        self.actors = nn.ModuleList(relu_mlp(inputs, args.hidden_sizes, outputs)
                                    for inputs, outputs in zip(self.layout.sizes, self.widths, strict=True))
        self.critics = Critics(len(self.widths), self.layout.state_size + sum(self.widths), args.hidden_sizes)

    def outputs(self, state: Tensor) -> list[Tensor]:
        """Each actor's raw output, from its own observation alone."""
        return [actor(obs) for actor, obs in zip(self.actors, self.layout.observations(state), strict=True)]

    def joint_action(self, state: Tensor, outputs: list[Tensor], sample: bool = False, noise: float = 0.0) -> Tensor:
        """With `sample`, a Discrete choice is drawn, and has the gradient of a softmax. Absent agents get zeros."""
        actions = []
        for x, discrete in zip(outputs, self.discrete, strict=True):
            if not discrete:
                actions.append((x.tanh() + noise * torch.randn_like(x)).clamp(-1, 1) if noise else x.tanh())
            elif sample:
                logits = x * (torch.rand_like(x[:, :1]) >= noise)  # equal logits give a uniform choice
                actions.append(straight_through_sample(logits))
            else:
                actions.append(torch.zeros_like(x).scatter(-1, x.argmax(dim=-1, keepdim=True), 1))  # one-hot
        return torch.cat(actions, dim=-1) * (self.layout.present(state) @ self.owner)

    def greedy_values(self, state: Tensor) -> Tensor:
        """Q_i(s, μ_1(o_1)..μ_n(o_n)), as [agents, batch]."""
        return self.critics(state, self.joint_action(state, self.outputs(state)))

    def encode(self, observations: Sequence[Any]) -> Tensor:
        states = np.concatenate([self.layout.state(obs) for obs in observations])
        return torch.from_numpy(states).to(cast(Any, self.normalizer[0]).mean)

    def env_actions(self, action: Tensor) -> list[dict[Any, Any]]:
        columns = [scale_to_bounds(space, part) if isinstance(space, spaces.Box)
                   else (part.argmax(dim=-1) + int(space.start)).tolist()
                   for space, part in zip(self.action_space.values(), action.split(self.widths, dim=-1), strict=True)]
        return [dict(zip(self.layout.names, row, strict=True)) for row in zip(*columns, strict=True)]

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        state = self.normalizer(self.encode(observations))
        action = self.joint_action(state, self.outputs(state), sample=not greedy, noise=0.0 if greedy else self.noise)
        return self.env_actions(action)

    def act(self, obs: dict[Any, Any], greedy: bool = True) -> dict[Any, Any]:
        """The observations of some agents, as the environment gives them, to their actions as it takes them."""
        return {name: choice for name, choice in self.act_on_many([obs], greedy)[0].items() if name in obs}

    @torch.inference_mode()
    def value(self, obs: dict[Any, Any]) -> dict[Any, float]:
        """Each agent's discounted return if all act greedily. Agents left out of `obs` count as absent."""
        values = (self.greedy_values(self.normalizer(self.encode([obs])))[:, 0] * self.reward_scaler.scale()).tolist()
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


def update(agent: Agent, target_agent: Agent, actor_optimizer: torch.optim.Optimizer,
           critic_optimizer: torch.optim.Optimizer, args: Hyperparameters, batch: Transitions) -> dict[str, Tensor]:
    """The agents share no weights, so one step on the sum of their losses is a step for each."""
    obs, next_obs, scale = agent.normalizer(batch.obs), agent.normalizer(batch.next_obs), agent.reward_scaler.scale()
    present = agent.layout.present(obs).T

    # 3. Move each critic toward its own agent's target.
    with torch.no_grad():
        next_value = target_agent.greedy_values(next_obs)
        target = q_target(batch.reward.T / scale, batch.terminated.T, next_value, args.gamma)
    q_loss = mean_where_present((agent.critics(obs, batch.action) - target).square(), present)
    critic_optimizer.zero_grad()
    q_loss.backward()
    critic_optimizer.step()

    # 4. Move each actor up its own critic.
    outputs = agent.outputs(obs)
    actions = own_action_swapped_in(batch.action, agent.joint_action(obs, outputs, sample=True), agent.owner)
    policy_loss = -mean_where_present(agent.critics(obs.expand(len(actions), -1, -1), actions), present)
    penalty = args.output_penalty * sum(x.square().mean() for x in outputs)
    actor_optimizer.zero_grad()
    (policy_loss + penalty).backward(inputs=list(agent.actors.parameters()))  # and not for the critics' weights
    for actor in agent.actors:
        clip_gradient(actor.parameters(), args.max_grad_norm)
    actor_optimizer.step()

    # 5. Move the target networks.
    polyak_update(target_agent, agent, args.tau)
    return {"q_loss": q_loss, "policy_loss": policy_loss}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, burst = run.agent, args.num_envs * args.train_frequency
    require(args.updates_due(args.total_timesteps // burst * burst), "--total-timesteps must pass --learning-starts.")
    buffer = TeamBuffer(args.buffer_size, agent.layout.state_size, sum(agent.widths), len(agent.widths),
                        np.float64 if "t64" in str(agent.observation_space) else np.float32)
    target_agent = copy.deepcopy(agent)
    actor_optimizer = torch.optim.Adam(agent.actors.parameters(), args.learning_rate, fused=True)
    critic_optimizer = torch.optim.Adam(agent.critics.parameters(), args.learning_rate, fused=True)
    step = run.compiled(partial(update, agent, target_agent, actor_optimizer, critic_optimizer, args))

    with run.training(target=target_agent, actor_optimizer=actor_optimizer, critic_optimizer=critic_optimizer,
                      buffer=buffer) as envs:
        while run.continues(burst):
            progress = run.steps / args.total_timesteps
            noise = linear_schedule(args.start_noise, args.end_noise, progress)
            for optimizer in (actor_optimizer, critic_optimizer) if args.anneal_lr else ():
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - progress)

            # 1. Act, and store the transitions. Until learning starts, the noise is at its greatest.
            with torch.inference_mode():
                for _ in range(args.train_frequency):
                    state = agent.normalizer(envs.obs)
                    action = agent.joint_action(state, agent.outputs(state), sample=True,
                                                noise=1.0 if run.steps < args.learning_starts else noise)
                    steps = envs.step(action)
                    agent.reward_scaler.update(steps)
                    buffer.add(steps)  # raw, since the statistics keep moving
                    if args.norm_obs and run.steps >= args.learning_starts:  # first from many steps, to tell a wild one
                        has_begun = any(cast(Any, part).count for part in agent.normalizer)
                        agent.normalizer.update((steps if has_begun else buffer.sample(1000)).obs)

            # 2. Make the updates that are due.
            for _ in range(args.updates_due(run.steps - burst), args.updates_due(run.steps)):
                run.log(step(buffer.sample(args.batch_size, run.device)))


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

SCRIPT = "maddpg"  # written into checkpoints, so that a renamed copy still opens them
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
