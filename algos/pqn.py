# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock"]
# ///
"""Parallelised Q-network (PQN): Q(λ) with LayerNorm, and with no replay and no target network.

DQN's buffer and target network are there to keep Q from diverging. LayerNorm does that too, and many environments give
a varied batch. So Q can be fitted to fresh rollouts, in which λ-returns carry a reward back over many steps at once.

Gallici et al. 2025, Simplifying Deep Temporal Difference Learning, https://arxiv.org/abs/2407.04811

Repeat:
  1. In N environments for T steps, act at random with probability ε and greedily otherwise.
  2. Compute each step's λ-return G, backward from the end of the rollout.
  3. For K epochs, on each minibatch:
  4.    Take a gradient step on (Q(s, a) - G)².

Beyond the paper: Adam takes the place of RAdam, and observations and rewards are normalised by running statistics.
A time limit cuts the return but keeps the next state's value.

    python pqn.py --env-id Acrobot-v1 --total-timesteps 3e5 --run-dir runs/acrobot
    python pqn.py --play runs/acrobot --video acrobot.gif
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]


def lambda_returns(reward: Tensor, next_value: Tensor, terminated: Tensor, truncated: Tensor, gamma: float,
                   q_lambda: float) -> Tensor:
    """G_t = r_t + γ (1 - terminated_t) ((1 - λ) V(s'_t) + λ G_{t+1}), where V(s') = max_a Q(s', a).

    All tensors are [steps, envs]. At a time limit and at the last step, V(s') stands in for G_{t+1}.
    """
    returns = reward + gamma * (1 - terminated) * next_value
    decay = gamma * q_lambda * (1 - terminated) * (1 - truncated)
    for t in reversed(range(len(reward) - 1)):
        returns[t] += decay[t] * (returns[t + 1] - next_value[t])
    return returns


def epsilon_greedy(q: Tensor, epsilon: float) -> Tensor:
    """Each row's best action, or with probability ε any action. q is [batch, actions]."""
    best = q.argmax(dim=-1)
    return torch.where(torch.rand(len(q), device=q.device) < epsilon, torch.randint_like(best, q.shape[-1]), best)


def linear_schedule(start: float, end: float, progress: float) -> float:
    """From `start` at progress 0 to `end` at progress 1, and `end` from then on."""
    return start + (end - start) * min(progress, 1.0)


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


class Hyperparameters(BaseModel):
    """Trains PQN on a task with discrete actions."""

    env_id: str = "CartPole-v1"  # A registered id, module:Id, file.py:EnvClass or file.py:function.
    total_timesteps: PositiveInt = 150_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 1e-3  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.99  # γ, the discount.
    q_lambda: Fraction = 0.8  # λ: 0 trusts Q, and 1 trusts the rewards, though random actions earned some of them.
    start_e: Fraction = 1.0  # ε at the start.
    end_e: Fraction = 0.02  # ε at the end of its fall.
    exploration_fraction: PositiveFloat = 0.2  # The share of the budget over which ε falls.
    num_envs: PositiveInt = 32  # N, environments stepped together.
    num_steps: PositiveInt = 32  # T, steps of each environment in a rollout.
    update_epochs: PositiveInt = 4  # K, passes over each rollout.
    num_minibatches: PositiveInt = 8  # Gradient steps in each pass.
    max_grad_norm: PositiveFloat = 10.0  # The gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [128, 128]  # Layer widths of the Q-network.
    norm_obs: bool = True  # Standardise observations by their running mean and variance.
    norm_reward: bool = True  # Divide rewards by the running standard deviation of the discounted return.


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


def layer_norm_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    *hidden, last = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for x in hidden for part in (x, nn.LayerNorm(x.out_features), nn.ReLU())], last)


class Agent(nn.Module):
    def __init__(self, args: Hyperparameters, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        require(isinstance(action_space, spaces.Discrete),
                f"This script needs Discrete actions, not {action_space}. See ppo_discrete.py and ppo_continuous.py.")
        self.observation_space, self.action_space = observation_space, action_space
        inputs = spaces.flatdim(observation_space)
        self.normalizer = Normalizer(inputs, args.norm_obs, observation_space)
        self.reward_scaler = RewardScaler(args.num_envs, args.gamma, args.norm_reward)
        self.q = layer_norm_mlp(inputs, args.hidden_sizes, int(action_space.n))
        self.epsilon = args.end_e

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(flatten(self.observation_space, observations)).to(self.normalizer.mean)

    def env_actions(self, action: Tensor) -> Any:
        return (action.cpu().numpy() + self.action_space.start).tolist()

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        q = self.q(self.normalizer(self.encode(observations)))
        return self.env_actions(q.argmax(dim=-1) if greedy else epsilon_greedy(q, self.epsilon))

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """Q(s, greedy action): the discounted return."""
        return (self.q(self.normalizer(self.encode([obs]))).max() * self.reward_scaler.scale()).item()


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


def update(agent: Agent, optimizer: torch.optim.Optimizer, max_grad_norm: float, obs: Tensor, action: Tensor,
           target: Tensor) -> dict[str, Tensor]:
    # 4. Take a gradient step.
    q = agent.q(obs).gather(-1, action.unsqueeze(-1)).squeeze(-1)
    q_loss = nn.functional.mse_loss(q, target)
    optimizer.zero_grad()
    q_loss.backward()
    clip_gradient(agent.parameters(), max_grad_norm)
    optimizer.step()
    return {"q_loss": q_loss, "q_value": q.detach().mean()}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size = run.agent, args.num_envs * args.num_steps
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-envs × --num-steps is {size}, and must lie between --num-minibatches and --total-timesteps.")
    optimizer = torch.optim.Adam(agent.parameters(), args.learning_rate, fused=True)
    step = run.compiled(partial(update, agent, optimizer, args.max_grad_norm))  # as it is, without --compile

    def explore(obs: Tensor) -> Tensor:
        progress = run.steps / args.total_timesteps / args.exploration_fraction
        return epsilon_greedy(agent.q(agent.normalizer(obs)), linear_schedule(args.start_e, args.end_e, progress))

    with run.training(optimizer=optimizer) as envs:
        while run.continues(size):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Act.
            rollout = normalize_rollout(agent, collect_rollout(envs, explore, args.num_steps))

            # 2. Compute the λ-returns. They stay fixed for the K epochs, which is all the target network there is.
            with torch.no_grad():
                returns = lambda_returns(rollout.reward, agent.q(rollout.next_obs).amax(dim=-1), rollout.terminated,
                                         rollout.truncated, args.gamma, args.q_lambda)

            # 3. For K epochs, update on each minibatch.
            batch = rollout.obs, rollout.action, returns
            for minibatch in minibatches(batch, args.update_epochs, args.num_minibatches):
                losses = step(*minibatch)
            run.log(losses)


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import os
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

SCRIPT = "pqn"  # written into checkpoints, so that a renamed copy still opens them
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
    eval_every: NonNegativeInt = 50_000  # Steps between evaluations; 0 evaluates only at the end.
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
