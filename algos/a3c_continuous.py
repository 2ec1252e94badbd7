# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18",
#                 "numpy>=1.26", "tqdm>=4.66", "imageio[ffmpeg]>=2.35"]
# ///
"""Asynchronous advantage actor-critic (A3C) for continuous actions.

Several processes each play their own episodes, and each sends its gradients straight into one set of shared weights.
Nobody waits and nothing is locked: a gradient may be a few updates old when it lands, which does little harm.

Mnih et al. 2016, Asynchronous Methods for Deep Reinforcement Learning, https://arxiv.org/abs/1602.01783

Each worker does this. Repeat:
  1. Copy the shared weights.
  2. Run the policy in N environments for T steps.
  3. Estimate each step's advantage A with GAE, and its return as A + V(s).
  4. Take the gradient of -A log π(a|s) + c (V(s) - return)² - β entropy.
  5. Apply it to the shared weights, through the shared optimiser.

Beyond the paper: Adam replaces RMSprop, GAE replaces n-step returns, and a worker steps several environments, as a
batch costs little more than one. The policy has no LSTM, and its width does not depend on the state. Observations
and rewards are normalised by running statistics that all workers share. The policy acts in [-1, 1], which is mapped
onto the environment's bounds, and a penalty keeps its mean inside.

    python a3c_continuous.py --env-id InvertedPendulum-v5 --gamma 0.99 --learning-rate 1e-3 --run-dir runs/balance
    python a3c_continuous.py --play runs/balance --video balance.gif
"""

import contextlib
import importlib.util
import json
import math
import multiprocessing
import multiprocessing.connection
import os
import platform
import random
import runpy
import shlex
import signal
import sys
import threading
import time
import warnings
import zipfile
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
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


def gaussian_log_prob(z: Tensor, log_std: Tensor) -> Tensor:
    """log N(a; μ, σ) = Σ_i -z_i²/2 - log σ_i - log √(2π), where z = (a - μ) / σ. Sums over the last axis."""
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(dim=-1)


def actor_critic_loss(log_prob: Tensor, entropy: Tensor, value: Tensor, advantage: Tensor, vf_coef: float,
                      ent_coef: float) -> tuple[Tensor, dict[str, Tensor]]:
    """L = E[-A log π(a|s) + c (V(s) - R)² - β H], with A and R = A + V(s) held fixed; and its three terms.

    All tensors are [steps, envs].
    """
    policy_loss = -(advantage * log_prob).mean()
    value_loss = nn.functional.mse_loss(value, advantage + value.detach())
    loss = policy_loss + vf_coef * value_loss - ent_coef * entropy.mean()
    return loss, {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean()}


def overshoot_penalty(mean: Tensor) -> Tensor:
    """E[max(0, |μ| - 1)²]. Far past a bound all draws are clipped alike, so no policy gradient could bring μ back."""
    return (mean.abs() - 1).relu().square().mean()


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
    """Trains A3C, in several processes, on a task with continuous actions."""

    learning_rate: Positive = 4e-3
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.95
    """γ, the discount."""
    gae_lambda: Fraction = 0.6
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_workers: Count = 2
    """Worker processes; one for each core is best. A seed repeats a run only with one."""
    num_envs: Count = 16
    """N, the environments of each worker."""
    num_steps: Count = 8
    """T, steps of each environment in a rollout."""
    vf_coef: NonNegative = 0.5
    """c, the weight of the value loss. It matters little here, as the actor and the critic share no layers."""
    ent_coef: NonNegative = 0.0
    """β, the weight of the entropy bonus."""
    overshoot_coef: NonNegative = 0.1
    """The weight of the penalty on a mean action that lies outside the bounds."""
    max_grad_norm: Positive = 0.5
    """A network's gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sizes = (64, 64)
    """Layer widths of the actor, and of the critic."""
    initial_std: Positive = 0.5
    """The policy's first standard deviation, where the action bounds are -1 and 1."""
    norm_obs: bool = True
    """Standardise observations by their running mean and variance."""
    norm_reward: bool = True
    """Divide rewards by the running standard deviation of the discounted return."""

    env_id: str = "Pendulum-v1"
    """A registered id, module:Id or file.py:EnvClass."""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """A JSON object of arguments for the environment, max_episode_steps included."""
    seed: Natural = 1
    """The same seed gives the same run on a CPU."""
    total_timesteps: Count = 500_000
    """The budget of environment steps, summed over the environments."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: Count = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: Natural = 50_000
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


def relu_mlp(inputs: int, hidden_sizes: Sequence[int], outputs: int) -> nn.Sequential:
    layers = [nn.Linear(m, n) for m, n in pairwise([inputs, *hidden_sizes, outputs])]
    return nn.Sequential(*[part for layer in layers[:-1] for part in (layer, nn.ReLU(inplace=True))], layers[-1])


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


class RewardScaler(nn.Module):
    """Tracks the spread of the discounted return. Rewards divided by it give the critic targets of about size 1."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, Normalizer(1)
        self.running_return = nn.Buffer(torch.zeros(num_envs), persistent=False)  # episodes restart on resume

    def update(self, rollout: Transitions) -> None:
        returns, running = [], self.running_return
        for reward, goes_on in zip(rollout.reward, (1 - rollout.terminated) * (1 - rollout.truncated), strict=True):
            returns.append(reward + self.gamma * running)
            running = returns[-1] * goes_on
        self.running_return.copy_(running)
        self.moments.update(torch.stack(returns).view(-1, 1))

    def scale(self) -> Tensor:
        """The standard deviation, with a floor for returns that never vary."""
        return torch.max(self.moments.var.sqrt(), 0.1 * self.moments.mean.abs()) + 1e-8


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
    def __init__(self, args: Args, observation_space: gym.Space, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        inputs = spaces.flatdim(observation_space)
        self.normalizer, self.reward_scaler = Normalizer(inputs), RewardScaler(args.num_envs, args.gamma)
        self.actor = GaussianPolicy(inputs, args.hidden_sizes, spaces.flatdim(action_space), args.initial_std)
        self.critic = relu_mlp(inputs, args.hidden_sizes, 1)  # tanh starts out odd, and is slow to learn a bowl

    def state_values(self, obs: Tensor) -> Tensor:
        return self.critic(obs).squeeze(-1)

    def env_actions(self, action: Tensor) -> np.ndarray:
        return scale_to_bounds(self.action_space, action)

    @torch.inference_mode()
    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        x = self.normalizer(as_input(self, obs))
        return self.env_actions(self.actor.greedy(x) if greedy else self.actor.sample(x))[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted return, in the environment's own reward units."""
        return (self.state_values(self.normalizer(as_input(self, obs))) * self.reward_scaler.scale()).item()


def collect_rollout(envs: "Envs", policy: Callable[[Tensor], Tensor], num_steps: int) -> Transitions:
    """Transitions as [steps, envs, ...]. An environment whose episode ends starts the next by itself."""
    with torch.inference_mode():
        steps = [envs.step(policy(envs.obs)) for _ in range(num_steps)]
    return Transitions(*map(torch.stack, zip(*steps, strict=True)))


def learn(worker: "Worker") -> None:
    """One worker's loop. `agent` is its own copy; `shared` lies in memory that all the workers see."""
    args, agent, shared, envs = worker.args, worker.agent, worker.shared, Envs(worker, make_env)
    while worker.continues():
        # 1. Copy the shared weights.
        agent.load_state_dict(shared.state_dict())

        # 2. Run the policy.
        rollout = collect_rollout(envs, lambda obs: agent.actor.sample(agent.normalizer(obs)), args.num_steps)
        with worker.lock:  # weights can bear a lost write, but a mean and a variance must move together
            if args.norm_obs:
                shared.normalizer.update(rollout.obs.flatten(0, 1))
            if args.norm_reward:
                shared.reward_scaler.update(rollout)
            rewards = rollout.reward / shared.reward_scaler.scale()
        states, next_states = agent.normalizer(rollout.obs), agent.normalizer(rollout.next_obs)

        # 3. Estimate advantages.
        values = agent.state_values(states)
        with torch.no_grad():
            advantages = generalized_advantages(rewards, values, agent.state_values(next_states), rollout.terminated,
                                                rollout.truncated, args.gamma, args.gae_lambda)

        # 4. Take the gradient.
        log_probs, entropy = agent.actor.log_prob_and_entropy(states, rollout.action)
        loss, terms = actor_critic_loss(log_probs, entropy, values, advantages, args.vf_coef, args.ent_coef)
        agent.zero_grad()
        (loss + args.overshoot_coef * overshoot_penalty(agent.actor.mean(states))).backward()
        for network in (agent.actor, agent.critic):  # apart, or large rewards would shrink the actor's share
            clip_gradient(network.parameters(), args.max_grad_norm)

        # 5. Apply it to the shared weights, with SharedAdam.step.
        worker.apply_gradient(terms)


def train(args: Args) -> dict[str, Any]:
    """Trains an agent and returns the contents of result.json."""
    run = Run(args)  # counts steps, logs, evaluates and saves; it is below the line, with `workers`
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

SCRIPT = "a3c_continuous"  # written into checkpoints, so that a renamed copy still opens them


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_bounded_box(action_space, alternative="ppo_discrete.py")
    require_one_rollout(args)
    require_cpu(args)


def make_env(args: Args, **options: Any) -> gym.Env:
    return env_from_id(args, **options)


def start_envs(run: "Run") -> "Workers":
    return Workers(run)


def episode_policy(agent: Agent, env: gym.Env) -> Callable[[Any, dict[str, Any]], Any]:
    return lambda obs, info: agent.act(obs)


def require_bounded_box(space: gym.Space, alternative: str) -> None:
    require(isinstance(space, spaces.Box),
            f"{SCRIPT}.py needs Box actions, not {space}. For Discrete ones, use {alternative}.")
    require(isinstance(space, spaces.Box) and space.is_bounded(),
            f"The actions {space} need finite bounds. Give the environment's action space some.")


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


def scale_to_bounds(space: spaces.Box, action: Tensor) -> np.ndarray:
    """Maps [batch, actions] from [-1, 1] onto the environment's bounds, and clips what falls outside."""
    unit = action.cpu().numpy().reshape(-1, *space.shape)
    scaled = (1 - unit) / 2 * space.low + (1 + unit) / 2 * space.high
    clipped = np.minimum(np.maximum(scaled, space.low), space.high)
    return (clipped if space.dtype.kind == "f" else clipped.round()).astype(space.dtype)


# ── Processes

START_METHOD = "spawn"  # a forked child would inherit locks that the parent's other threads hold


def require_cpu(args: Args) -> None:
    require(args.device in ("auto", "cpu"), f"--device {args.device} is not available: A3C's workers share CPU memory.")


class Workers:
    """The parent's side. It logs what the workers report, and keeps a still copy of what they share."""

    def __init__(self, run: "Run") -> None:
        require(run.file.is_file(), f"The workers start from the script's file. Save this code as {run.file}.")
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
                job = (index, random.getrandbits(32), asdict(run.args), run.spaces, self.shared, self.claimed_steps,
                       self.reports)
                process = self.context.Process(target=runpy.run_path, args=(str(run.file), {"JOB": job}, "__worker__"))
                process.start()
                self.processes.append(process)
            yield
        except (KeyboardInterrupt, SystemExit):
            self.wind_down()
            self.take_reports()
            raise
        finally:
            self.wind_down()
            for process in self.processes:
                process.kill()
                process.join()

    def wind_down(self) -> None:
        """Takes the budget away, and gives the workers two seconds to end their rollouts and close their games."""
        self.claimed_steps.get_obj().value = self.run.args.total_timesteps  # a dead worker may hold the lock
        deadline = time.monotonic() + 2
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))

    def follow(self) -> None:
        """Lets the workers train for a moment."""
        multiprocessing.connection.wait([process.sentinel for process in self.processes if process.is_alive()], 0.1)
        self.run.obey_signals()
        dead = [process for process in self.processes if process.exitcode]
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
            run.steps, self.seconds = run.steps + steps, max(self.seconds, seconds)
            run.started_at = time.monotonic() - self.earlier_seconds - self.seconds  # they go on during evaluations
            for episode in episodes:
                run.log_episode(*episode)
            run.log({name: torch.tensor(value) for name, value in losses.items()})
        for name, part in run.parts.items():
            part.load_state_dict(self.shared[name])


class Worker:
    """A worker's side: its own agent, and views of the shared agent and optimiser. To `Envs`, it is the run."""

    def __init__(self, index: int, seed: int, flags: dict[str, Any], described_spaces: list[Any],
                 shared: dict[str, Any], claimed_steps: Any, reports: Any) -> None:
        seed_everything(seed)
        self.index, self.args, self.claimed_steps, self.reports = index, Args(**flags), claimed_steps, reports
        self.observation_space, action_space = (rebuild_space(*space) for space in described_spaces)
        self.agent, self.shared = (Agent(self.args, self.observation_space, action_space) for _ in range(2))
        self.optimizer = SharedAdam(self.agent, self.args.num_workers)
        self.shared.load_state_dict(shared["agent"], assign=True)  # takes the tensors themselves, and copies nothing
        self.optimizer.load_state_dict(shared["optimizer"], assign=True)
        self.lock, self.steps, self.device = claimed_steps.get_lock(), claimed_steps.value, torch.device("cpu")
        self.cleanup, self.episodes = contextlib.ExitStack(), list[Any]()
        self.rollout_steps, self.started_at = self.args.num_envs * self.args.num_steps, 0.0

    def continues(self) -> bool:
        """Claims a rollout from the budget, if one is left."""
        with self.lock:
            self.steps = self.claimed_steps.value
            self.claimed_steps.value += self.rollout_steps
        self.started_at = self.started_at or time.monotonic()
        return self.steps + self.rollout_steps <= self.args.total_timesteps

    def apply_gradient(self, losses: dict[str, Tensor]) -> None:
        """Updates the shared agent and reports to the parent. A loss that is not finite spoils no shared weight."""
        args, values = self.args, {name: loss.item() for name, loss in losses.items()}
        require_finite("loss", list(values.values()), self.steps)
        remaining = 1 - (self.steps - self.rollout_steps) / args.total_timesteps if args.anneal_lr else 1
        self.optimizer.step(self.shared, self.agent, remaining * args.learning_rate, self.index)
        self.reports.put((self.rollout_steps, time.monotonic() - self.started_at, self.episodes, values))
        self.episodes = []

    def log_episode(self, episode_return: float, length: int, metrics: dict[str, float]) -> None:
        self.episodes.append((float(episode_return), int(length), metrics))

    def obey_signals(self, patience: float) -> None:
        """Signals are for the parent, which stops us."""


def work(*job: Any) -> None:
    """The life of a worker process."""
    def end_with_parent() -> None:
        cast(Any, multiprocessing.parent_process()).join()
        with contextlib.suppress(OSError):
            os.write(2, b"A worker stops, as its parent process died. Continue with --resume.\n")
        os._exit(1)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()
    torch.set_num_threads(1)
    worker = Worker(*job)
    with worker.cleanup:
        try:
            learn(worker)
        except (FloatingPointError, UsageError) as error:  # the parent could not unpickle our own class
            worker.reports.put(error if isinstance(error, FloatingPointError) else ValueError(str(error)))


# ── Environments


class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def import_file(file: Path) -> Any:
    """Imports a file once for each edit of it."""
    name = f"{file.stem}_{file.stat().st_ino}_{file.stat().st_mtime_ns}"
    if name not in sys.modules:
        spec: Any = importlib.util.spec_from_file_location(name, file)
        sys.path.append(str(file.parent))  # for its own imports
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def env_from_id(args: Args, **options: Any) -> gym.Env:
    """Makes a registered id, module:Id, file.py:EnvClass, or an environment class defined in this script."""
    file, _, name = args.env_id.rpartition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # for module:Id
    try:
        if not file.endswith(".py") and args.env_id not in globals():
            return gym.make(args.env_id, **args.env_kwargs | options)
        env_class = getattr(import_file(Path(file).resolve()), name) if file else globals()[name]
        require(isinstance(env_class, type) and issubclass(env_class, gym.Env), f"{name} is no gymnasium.Env class.")
        spec = EnvSpec(name, env_class, max_episode_steps=getattr(env_class, "max_episode_steps", None))
        return gym.make(spec, **args.env_kwargs | options)
    except Exception as error:
        hint = ' For Atari: pip install ale-py, and use "ale_py:ALE/...".' if args.env_id.startswith("ALE/") else ""
        raise UsageError(f"Cannot make --env-id {args.env_id}: {type(error).__name__}: {error}{hint}") from error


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


class Envs:
    """The training environments, stepped together and reset as they end. `obs` and `infos` are the current ones."""

    def __init__(self, run: Any, make: Callable[[Args], Any]) -> None:
        envs = [run.cleanup.enter_context(contextlib.closing(make(run.args))) for _ in range(run.args.num_envs)]
        self.run, self.envs = run, envs
        self.returns, self.lengths = np.zeros(len(envs)), np.zeros(len(envs), int)
        obs, infos = zip(*[env.reset(seed=random.getrandbits(32)) for env in envs], strict=True)
        self.obs, self.infos = self.observe(obs), list(infos)

    def observe(self, batch: Sequence[Any]) -> Tensor:
        obs = flatten_observations(self.run.observation_space, batch)
        require_finite("observation", obs, self.run.steps)
        return torch.from_numpy(obs).to(self.run.device)

    def step(self, action: Tensor) -> Transitions:
        run, obs = self.run, self.obs
        run.obey_signals(patience=2.0)
        if action.is_floating_point():
            require_finite("policy's action", action.cpu().numpy(), run.steps)
        results = [env.step(a) for env, a in zip(self.envs, run.agent.env_actions(action), strict=True)]
        observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
        run.steps += len(self.envs)
        reward = np.array(rewards, np.float64).reshape(len(self.envs))
        outcome = np.array([reward, terminated, truncated], np.float32)
        require_finite("reward", outcome, run.steps)
        next_obs = self.observe(observations)
        self.obs, self.infos = next_obs, list(infos)
        self.returns += reward
        self.lengths += 1
        for i, env in enumerate(self.envs):
            if terminated[i] or truncated[i]:
                run.log_episode(self.returns[i], self.lengths[i], infos[i].get("episode_metrics", {}))
                self.obs, (first_obs, self.infos[i]) = self.obs.clone(), env.reset()  # next_obs keeps the last one
                self.obs[i], self.returns[i], self.lengths[i] = self.observe([first_obs])[0], 0, 0
        paid, *end_flags = torch.from_numpy(outcome).to(run.device).unbind()
        return Transitions(obs, action, paid, next_obs, *end_flags)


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
elif __name__ == "__worker__":
    work(*globals()["JOB"])
