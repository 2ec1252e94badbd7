# /// script
# requires-python = ">=3.13"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18",
#                 "numpy>=1.26", "tqdm>=4.66", "imageio[ffmpeg]>=2.35", "gym-super-mario-bros>=9.1", "nes-py>=9"]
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

import contextlib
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
from typing import Annotated, Any, Literal, NamedTuple, Self, cast

import gymnasium as gym
import numpy as np
import torch
import tyro
from gymnasium import spaces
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
    """Trains A3C, in several processes, on a level of Super Mario Bros."""

    learning_rate: Positive = 3e-4
    """Adam's step size."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 0.9
    """γ, the discount."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_workers: Count = 2
    """Worker processes; one for each core is best. A seed repeats a run only with one."""
    num_envs: Count = 4
    """N, the games of each worker."""
    num_steps: Count = 10
    """T, steps of each environment in a rollout."""
    reward_clip: Positive = 30.0
    """For learning, rewards are clipped to ± this and divided by it."""
    vf_coef: NonNegative = 0.5
    """c, the weight of the value loss."""
    ent_coef: NonNegative = 0.01
    """β, the weight of the entropy bonus."""
    max_grad_norm: Positive = 0.5
    """The gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sizes = (256,)
    """Widths of the layers after the convolutions."""
    lstm_size: Natural = 0
    """The width of an LSTM after those layers; 0 makes the network feed-forward."""
    frame_size: Count = 42
    """The side of the square that frames are shrunk to."""
    norm_obs: bool = True
    """Standardise each pixel by its running mean and variance."""
    greedy_workers: Natural = 0
    """Workers that always take the likeliest action. Their gradients are biased."""
    epsilon_workers: Natural = 0
    """Workers that take the likeliest action or, with probability ε, any. Their gradients are biased."""
    epsilon: Fraction = 0.1
    """ε, for those workers."""
    world: Count = 1
    """The world, from 1 to 8."""
    stage: Count = 1
    """The stage of that world, from 1 to 4."""
    moves: Literal["run", "right", "simple", "complex"] = "run"
    """The move set: run with or without jumping (2 moves), any way to the right (5), also left (7), or all (12)."""
    frame_skip: Count = 6
    """Frames for which a move is held. That is one step."""
    stop_at_flag: bool = True
    """Stop as solved at the first evaluation that reaches the flag."""

    env_kwargs: dict[str, Any] = field(default_factory=dict)
    """A JSON object of arguments for the environment, max_episode_steps included."""
    seed: Natural = 1
    """The same seed gives the same run on a CPU."""
    total_timesteps: Count = 800_000
    """The budget of environment steps, summed over the environments."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: Count = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: Natural = 5_000
    """Steps between greedy evaluations; 0 evaluates only at the end."""
    eval_episodes: Count = 1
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
        return f"SuperMarioBros-{self.world}-{self.stage}-v0"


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
    if pixels.shape[-2:] != (size, size):
        pixels = nn.functional.adaptive_avg_pool2d(pixels, size)
    return pixels.flatten(1)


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
    def __init__(self, args: Args, observation_space: gym.Space, action_space: Any) -> None:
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
    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        logits, _, self.memory = self(as_frames(self, obs), self.memory)
        return self.env_actions(logits.argmax(dim=-1) if greedy else sample_softmax(logits))[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted sum of clipped rewards, if `obs` comes next."""
        return self(as_frames(self, obs), self.memory)[1].item() * self.reward_clip


def worker_policy(args: Args, index: int) -> Callable[[Tensor], Tensor]:
    """From logits to actions. The first workers are the greedy ones, then the ε-greedy; the rest sample from π."""
    if index >= args.greedy_workers + args.epsilon_workers:
        return sample_softmax
    return lambda logits: epsilon_greedy(logits, 0.0 if index < args.greedy_workers else args.epsilon)


def learn(worker: "Worker") -> None:
    """One worker's loop. `agent` is its own copy; `shared` lies in memory that all the workers see."""
    args, agent, shared = worker.args, worker.agent, worker.shared
    envs, choose = PixelEnvs(worker, make_vector_env(args)), worker_policy(args, worker.index)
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

SCRIPT = "a3c_mario"  # written into checkpoints, so that a renamed copy still opens them


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_cpu(args)
    require(args.greedy_workers + args.epsilon_workers <= args.num_workers,
            "--greedy-workers and --epsilon-workers together cannot exceed --num-workers.")


def make_env(args: Args, **options: Any) -> gym.Env:
    require(args.world <= 8 and args.stage <= 4, "--world goes from 1 to 8, and --stage from 1 to 4.")
    require(args.moves in MOVES, f"--moves must be one of {', '.join(MOVES)}, not {args.moves}.")
    try:
        from gym_super_mario_bros import SuperMarioBrosEnv
        from nes_py.wrappers import JoypadSpace
    except ImportError:
        SuperMarioBrosEnv = object
    require(issubclass(SuperMarioBrosEnv, gym.Env),  # older Pythons get a release for the old gym
            'Mario needs Python 3.13 or later, and there: pip install "gym-super-mario-bros>=9.1"')
    settings = args.env_kwargs | options
    limit = settings.pop("max_episode_steps", 10_000)  # the game's own clock runs out sooner
    try:
        game = SuperMarioBrosEnv(target=(args.world, args.stage), **settings)
    except TypeError as error:
        raise UsageError(f"Mario cannot take these --env-kwargs: {error}") from error
    moves = [move.split() for move in MOVES[args.moves]]
    return gym.wrappers.TimeLimit(MarioLevel(JoypadSpace(game, moves), args), limit)


def start_envs(run: "Run") -> "Workers":
    return Workers(run)


def episode_policy(agent: Agent, env: gym.Env) -> Callable[[Any, dict[str, Any]], Any]:
    agent.reset()
    return lambda obs, info: agent.act(obs)


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


# ── The game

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


def as_frames(agent: Agent, obs: Any) -> Tensor:
    """One observation, as the environment gives it, to a batch of one on the agent's device."""
    shape = agent.observation_space.shape
    require(np.shape(obs) == shape, f"An observation has shape {np.shape(obs)}, but its space has {shape}.")
    return torch.from_numpy(np.array([obs], np.uint8)).to(next(agent.parameters()).device)


def make_vector_env(args: Args) -> gym.vector.VectorEnv:
    def make_one() -> gym.Env:  # copies observations: a reused array would be overwritten by the next reset
        return gym.wrappers.TransformObservation(make_env(args), np.array, None)

    return gym.vector.SyncVectorEnv([make_one] * args.num_envs, autoreset_mode=gym.vector.AutoresetMode.SAME_STEP)


class PixelEnvs:
    """The training games. Frames stay bytes. A lost life is terminal for learning; the log has whole games' scores."""

    def __init__(self, run: Any, games: Any) -> None:
        self.run, self.games = run, run.cleanup.enter_context(contextlib.closing(games))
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
        for i in np.flatnonzero(restarted).tolist():
            metrics = info.get("final_info", {}).get("episode_metrics", {})  # with a mask "_x" beside each "x"
            run.log_episode(self.returns[i], self.lengths[i], {
                name: values[i] for name, values in metrics.items() if f"_{name}" in metrics})
            next_obs, self.returns[i], self.lengths[i] = next_obs.clone(), 0, 0
            next_obs[i] = torch.from_numpy(info["final_obs"][i])
        lost_life, self.lives = (lives < self.lives) & ~restarted, lives
        outcome = torch.from_numpy(np.array([reward, terminated | lost_life, truncated, restarted], np.float32))
        paid, ended, timed_out, self.restarted = outcome.to(run.device)
        return Transitions(obs, action, paid, next_obs, ended, timed_out)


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
