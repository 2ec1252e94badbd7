# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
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
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]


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


class Hyperparameters(BaseModel):
    """Trains PPO to divide wealth among assets, from a table of prices."""

    total_timesteps: PositiveInt = 150_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 2e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.9  # γ, the discount. A decision reaches later days only through the cost of undoing it.
    gae_lambda: Fraction = 0.5  # λ: 0 trusts the critic, 1 trusts the rewards.
    num_envs: PositiveInt = 32  # N, stretches of days stepped together.
    num_steps: PositiveInt = 64  # T, steps of each environment in a rollout.
    update_epochs: PositiveInt = 4  # K, passes over each rollout.
    num_minibatches: PositiveInt = 4  # Gradient steps in each pass.
    clip_coef: PositiveFloat = 0.2  # ε, how far the probability ratio may move from 1 and still earn credit.
    ent_coef: NonNegativeFloat = 0.0  # c2, the weight of the entropy bonus.
    max_grad_norm: PositiveFloat = 0.5  # A network's gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [32]  # Layer widths of the actor's network for one asset, and of the critic's.
    initial_std: PositiveFloat = 1.0  # The first standard deviation of the scores.
    window: Annotated[int, Field(ge=3)] = 20  # Days of prices in an observation.
    cost: Annotated[float, Field(ge=0, lt=0.5)] = 0.0025  # c, the share of each trade that is lost.
    episode_days: PositiveInt = 100  # The length of a training episode, which starts in cash on a random training day.
    validation_fraction: Fraction = 0.2  # The share of the days, after the training days, that choose κ and best.pt.
    validate_every: NonNegativeInt = 30_000  # Steps between choices of κ, the trust in learned weights; 0 keeps it 1.
    test_fraction: Fraction = 0.2  # The share of the days, at the end, that the metrics describe.
    signal: NonNegativeFloat = 0.004  # The size of the synthetic assets' slowly changing drift; 0 makes a random walk.
    data: str | Path | None = None  # A CSV file of prices, or a folder with one for each asset. By default, made up.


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


class Transitions(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # where an episode ends, its last observation, and not the next episode's first
    terminated: Tensor
    truncated: Tensor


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


def split_days(prices: Prices, args: Hyperparameters) -> tuple[range, ...]:
    """The days of the training, validation and test decisions. Each is paid by the next day's prices."""
    first, last = args.window - 1, len(prices.closes) - 1
    test = last - round(args.test_fraction * (last - first))
    validation = test - round(args.validation_fraction * (last - first))
    return range(first, validation), range(validation, test), range(test, last)


class Market(gym.Env):
    """Each day, the action is the share of wealth to hold in cash and in each asset. It pays the log growth."""

    def __init__(self, prices: Prices, window: int, cost: float, days: range, episode_days: int) -> None:
        self.closes, self.window, self.cost = prices.closes, window, cost
        self.days, self.episode_days, assets = days, min(episode_days, len(days)), self.closes.shape[1]
        self.action_space = spaces.Box(0, 1, (1 + assets,))
        self.observation_space = spaces.Dict(prices=spaces.Box(0, np.inf, (assets, window)),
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

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(flatten(self.observation_space, observations).astype("f")).to(self.caution.trust)

    def env_actions(self, scores: Tensor) -> np.ndarray:
        return scores.softmax(dim=-1).cpu().numpy()

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        x = self.encode(observations)
        if not greedy:
            return self.env_actions(self.sample(x))
        return self.caution(self.scorer(asset_features(x, self.assets)).softmax(dim=-1)).cpu().numpy()

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return self.state_values(asset_features(self.encode([obs]), self.assets)).item() / 100


class Envs:
    """Environments that are stepped together, and reset as they end. `obs` and `infos` are the current ones."""

    def __init__(self, envs: list[Any], agent: Agent, on_step: Callable = lambda *_: None) -> None:
        self.first_obs, self.infos = map(list, zip(*[x.reset(seed=random.getrandbits(32)) for x in envs], strict=True))
        self.envs, self.agent, self.on_step, self.obs = envs, agent, on_step, agent.encode(self.first_obs)

    def step(self, action: Tensor, cut: Any = False) -> Transitions:
        """Truncates the episodes where `cut` is true. `step_infos` are this step's own, an episode's last included."""
        results = [env.step(a) for env, a in zip(self.envs, self.agent.env_actions(action), strict=True)]
        observations, reward, terminated, truncated, self.step_infos = zip(*results, strict=True)
        outcome = as_numbers("reward, terminated or truncated", [*reward, *terminated, *truncated]).reshape(3, -1)
        obs, next_obs, outcome[2] = self.obs, self.agent.encode(observations), np.maximum(outcome[2], cut)
        self.obs, self.infos, ended = next_obs.clone(), list(self.step_infos), (outcome[1] + outcome[2]).nonzero()[0]
        self.on_step(outcome[0], ended, self.step_infos)
        for i in ended:
            first_obs, self.infos[i] = self.envs[i].reset()
            self.obs[i] = self.agent.encode([first_obs])[0]
        paid, *ends = torch.from_numpy(outcome.astype("f")).to(obs.device).unbind()
        return Transitions(obs, action, paid, next_obs, *ends)


def collect_rollout(envs: Envs, policy: Callable[[Tensor], Tensor], num_steps: int) -> Transitions:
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


def traded(agent: Agent, market: Market, trust: float) -> Market:
    """The market after the agent has traded all its days, with κ set to `trust` meanwhile."""
    chosen, (obs, _) = agent.caution.trust.item(), market.reset()
    agent.caution.trust.fill_(trust)
    for _ in market.days:
        obs, *_ = market.step(agent.act(obs))
    agent.caution.trust.fill_(chosen)
    return market


def validate(agent: Agent, market: Market) -> None:
    """Sets κ by the lead in log growth that the learned weights have over equal ones, on the validation days."""
    learned, equal = (np.array(traded(agent, market, trust).growths) for trust in (1, 0))
    agent.caution.trust.fill_(earned_trust(learned - equal))


def update(agent: Agent, optimizer: torch.optim.Optimizer, args: Hyperparameters, state: Tensor, scores: Tensor,
           old_log_prob: Tensor, advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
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


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size = run.agent, args.num_envs * args.num_steps
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-envs × --num-steps is {size}, and must lie between --num-minibatches and --total-timesteps.")
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, eps=1e-5, fused=True)
    step = run.compiled(partial(update, agent, optimizer, args))  # as it is, without --compile

    training, validation, _ = split_days(run.task, args)
    market = partial(Market, run.task, args.window, args.cost)
    with run.training(optimizer=optimizer):
        envs = Envs([market(training, args.episode_days) for _ in range(args.num_envs)], agent, run.note_step)
        while run.continues(size):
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
                losses = step(*minibatch)
            run.log(losses | {"trust": agent.caution.trust})

            # 6. Choose κ, from time to time and at the end.
            is_last = run.steps + size > args.total_timesteps
            if args.validate_every and (is_last or run.steps % args.validate_every < size):
                validate(agent, market(validation, len(validation)))


# ── The market
class Backtest(gym.Env):
    """Trades the validation days and then the test days, each from cash.

    Only validation pays, so the test days have no say in best.pt. The metrics and the picture are of the test days.
    Given the agent, it also reports the learned policy alone, which `Caution` could otherwise hide.
    """

    def __init__(self, prices: Prices, args: Hyperparameters, title: str = "", agent: Agent | None = None) -> None:
        _, validation, test = split_days(prices, args)
        new_market = partial(Market, prices, args.window, args.cost)
        self.validation, self.test = (new_market(days, len(days)) for days in (validation, test))
        self.observation_space, self.action_space = self.test.observation_space, self.test.action_space
        self.title, self.dates = f"{title}: test days", prices.dates[test.start:]
        self.periods_per_year = len(test) / ((self.dates[-1] - self.dates[0]) / np.timedelta64(1, "D") / 365.25)
        self.agent, self.unguarded = agent, {"policy": new_market(test, len(test))} if agent else {}
        self.baselines = {name: new_market(test, len(test)) for name in ("buy_and_hold", "uniform")}
        for name, market in self.baselines.items():
            market.reset()
            equal = np.append(0, np.ones(len(market.held) - 1))
            for day in test:
                market.step(equal if name == "uniform" or day == test.start else market.held)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.market = self.validation
        for market in (self.test, *self.unguarded.values()):
            market.reset()
        return self.validation.reset()

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        obs, growth, _, ended, _ = self.market.step(action)
        if self.market is self.validation:
            self.market = self.test if ended else self.validation
            return self.market.observe(), growth, False, False, {}
        return obs, 0.0, False, ended, {"episode_metrics": self.metrics()} if ended else {}

    def metrics(self) -> dict[str, float]:
        if self.agent:
            traded(self.agent, self.unguarded["policy"], trust=1)
        markets = {"": self.test} | {f"{name}_": market for name, market in (self.unguarded | self.baselines).items()}
        metrics = {prefix + name: value for prefix, market in markets.items()
                   for name, value in performance(market.growths, market.trades, self.periods_per_year).items()}
        best = max(metrics[f"{name}_final_value"] for name in self.baselines)
        if (own := metrics.get("policy_final_value", best)) < best:
            print(f"The learned policy loses on the test days: it turns 1 into {own:.3f}, a baseline into {best:.3f}.")
        return metrics | {"value_over_best_baseline": metrics["final_value"] / best,
                          "value_over_uniform": metrics["final_value"] / metrics["uniform_final_value"]}

    def sketch(self) -> tuple[str, dict[str, Any]]:
        """The kind of picture that shows it, and what is in that."""
        growths = {name: x.growths for name, x in ({"agent": self.test} | self.baselines | self.unguarded).items()}
        return "wealth", {"title": self.title, "dates": self.dates, "growths": growths}


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
import signal
import sys
import time
import zipfile
import zlib

import filelock
import tyro
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_portfolio"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    assets: list[str] = []  # The columns or tickers of --data to trade; "*" takes every column.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: show the episodes in a window.
    video: str | None = None  # With --play: write the first episode to this .gif or .mp4 file.
    eval_every: NonNegativeInt = 30_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 1  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.
    compile: bool = False  # Run each update as one compiled graph. It needs a C++ compiler.
    bfloat16: bool = False  # With --compile: make wide products in 16 bits.

    def model_post_init(self, context: Any) -> None:  # so that the run opens from any folder
        vars(self).update({name: os.path.abspath(path) for name, path in self if name.endswith("data") and path})

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-market"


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


def read_task(args: Args) -> Prices:
    require(args.data or set(args.assets) <= {"*"}, "--assets goes with --data.")
    if not args.data:
        print("The market is synthetic. Give --data FILE for real prices.")
    prices = (Prices(*extra("prices").read_prices(Path(args.data), args.assets)) if args.data
              else synthetic_prices(args.signal, args.seed))
    counts = [len(days) for days in split_days(prices, args)]
    require(min(counts) >= 10, f"{args.env_id} has too few rows: its {len(prices.closes)} give {counts} days for "
            "training, validation and testing, and each needs 10. Add rows, or change --window, --validation-fraction "
            "or --test-fraction.")
    return prices


def env_maker(args: Args, prices: Prices, agent: Agent | None) -> Callable:
    def make(render_mode: str | None = None) -> gym.Env:
        env = gym.wrappers.TimeLimit(Backtest(prices, args, args.env_id, agent), len(prices.closes))
        return extra("pictures").drawn(env, render_mode) if render_mode else env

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


class DataStamp:
    """A checksum of what --data held, which a checkpoint keeps. A file may move before --resume, but not change."""

    def __init__(self, arrays: Sequence[Any]) -> None:
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] in (self.checksum, None), "--data does not hold the data that this run began with.")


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
        self.task = task = read_task(args)
        first, *_ = open_envs(self.stack, env_maker(args, task, None), 1, origin.get("spaces"))
        self.agent = Agent(args, first.observation_space, first.action_space)
        self.make, self.stamp = env_maker(args, task, self.agent), DataStamp([task.closes] if args.data else [])
        self.returns, self.lengths = np.zeros((2, args.num_envs))

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

    @contextlib.contextmanager
    def training(self, **parts: Any) -> Iterator[None]:
        """Surrounds the loop. The agent and `parts` (anything with a state_dict) are saved, and restored on resume."""
        args, self.parts, status = self.args, {"data": self.stamp} | parts, "failed"
        for name in self.parts if self.saved else ():
            self.parts[name].load_state_dict(self.saved.pop(name))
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
        run = Run(stack, flags, None, callback)
        learn(run, run.args)
        if pictures := extra("pictures", needed=False):
            pictures.save(pictures.played(run.agent.eval(), run.make()), run.folder)
    return run.result


def play(path: str, flags: dict[str, Any]) -> None:
    args = saved_args(read_checkpoint(path)["args"] | {"device": "cpu", "eval_envs": 1}, flags)
    agent, args.eval_episodes = load_agent(path).to(args.device.replace("auto", "cpu")), args.eval_episodes or 20
    make = env_maker(args, read_task(args), agent)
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
