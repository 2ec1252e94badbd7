# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock",
#                 "ale-py>=0.12"]
# ///
"""Asynchronous advantage actor-critic (A3C) on Atari games, from pixels.

Several processes each play their own games, and each sends its gradients straight into one set of shared weights.
Nobody waits and nothing is locked: a gradient may be a few updates old when it lands, which does little harm.

Mnih et al. 2016, Asynchronous Methods for Deep Reinforcement Learning, https://arxiv.org/abs/1602.01783

Each worker does this. Repeat:
  1. Copy the shared weights.
  2. Run the policy in N games for T steps.
  3. Clip the rewards. Estimate each step's advantage A with GAE, and its return as A + V(s).
  4. Take the gradient of -A log π(a|s) + c (V(s) - return)² - β entropy.
  5. Apply it to the shared weights, through the shared optimiser.

Beyond the paper: Adam replaces RMSprop, GAE replaces n-step returns, and a worker steps several games, as a batch
costs little more than one. Frames are 42 × 42, and each pixel is standardised, which removes the background and
makes a small ball stand out. A lost life ends an episode for learning; the log shows whole games' true scores.

    python a3c_atari.py --env-id ALE/Pong-v5 --num-workers 4 --run-dir runs/pong
    python a3c_atari.py --play runs/pong --video pong.gif
"""

import contextlib
import copy
import importlib.util
import math
import multiprocessing.connection
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal, NamedTuple, cast

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]
PROCESSES = multiprocessing.get_context("spawn")  # a forked child would inherit the locks of other threads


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
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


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
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


class Hyperparameters(BaseModel):
    """Trains A3C, in several processes, on an Atari game or other images."""

    env_id: str = "ALE/Pong-v5"  # ALE/Game-v5 or, for other images, an id, module:Id or file.py:EnvClass.
    total_timesteps: PositiveInt = 1_000_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 7e-4  # Adam's step size.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 0.99  # γ, the discount.
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards.
    num_workers: Annotated[int, Field(ge=1, le=1024)] = 2  # Worker processes, best one a core. A seed repeats only one.
    num_envs: PositiveInt = 8  # N, the games of each worker.
    num_steps: PositiveInt = 16  # T, steps of each environment in a rollout.
    reward_clip: PositiveFloat = 1.0  # For learning, rewards are clipped to ± this and divided by it.
    vf_coef: NonNegativeFloat = 0.5  # c, the weight of the value loss.
    ent_coef: NonNegativeFloat = 0.01  # β, the weight of the entropy bonus.
    max_grad_norm: PositiveFloat = 0.5  # The gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [256]  # Widths of the layers after the convolutions.
    lstm_size: NonNegativeInt = 0  # The width of an LSTM after those layers; 0 makes the network feed-forward.
    frame_size: PositiveInt = 42  # The side of the square that frames are shrunk to.
    norm_obs: bool = True  # Standardise each pixel by its running mean and variance.
    greedy_workers: NonNegativeInt = 0  # Workers that always take the likeliest action. Their gradients are biased.
    epsilon_workers: NonNegativeInt = 0  # Workers that are ε-greedy. Their gradients are biased.
    epsilon: Fraction = 0.1  # ε, for those workers.
    sticky_actions: Fraction = 0.0  # The chance that a game repeats its last action in a frame; 0.25 is standard.
    detect_atari: bool = True  # Preprocess Atari games under any id, such as PongNoFrameskip-v4, not only ALE/Game-v5.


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


class Transitions(NamedTuple):
    obs: Tensor
    action: Tensor
    reward: Tensor
    next_obs: Tensor  # where an episode ends, its last observation, and not the next episode's first
    terminated: Tensor
    truncated: Tensor


class ClippedNormalizer(nn.Module):
    """Standardises bounded inputs by the mean and variance of all that `update` has seen, and clips them at ±10."""

    def __init__(self, size: int, is_on: bool = True) -> None:
        super().__init__()
        self.is_on, self.count = is_on, nn.Buffer(torch.tensor(0))
        self.mean, self.var = nn.Buffer(torch.zeros(size)), nn.Buffer(torch.ones(size))

    def update(self, x: Tensor) -> None:
        if self.is_on:  # Chan's rule for the moments of two samples joined; x is [batch, size]
            share, shift = len(x) / self.count.add_(len(x)), x.mean(dim=0) - self.mean
            self.mean.add_(share * shift)
            self.var.copy_(self.var.lerp(x.var(dim=0, correction=0), share) + share * (1 - share) * shift.square())

    def forward(self, x: Tensor) -> Tensor:
        return x.where(self.count < 1, ((x - self.mean) / (self.var + 1e-8).sqrt()).clamp(-10, 10)) if self.is_on else x


def as_frames(space: gym.Space, batch: Sequence[Any]) -> Tensor:
    """Copies screens into one tensor of bytes, which takes a quarter of the memory that floats would."""
    require(all(np.shape(obs) == space.shape for obs in batch), "An observation has another shape than its space.")
    frames = np.array(batch)
    require(frames.dtype == np.uint8 or ((frames >= 0) & (frames <= 255)).all(),
            "An observation is not finite, or not from 0 to 255.")
    return torch.from_numpy(frames.astype(np.uint8, copy=False))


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
    def __init__(self, args: Hyperparameters, observation_space: Any, action_space: Any) -> None:
        super().__init__()
        require(isinstance(observation_space, spaces.Box) and observation_space.dtype == np.uint8
                and observation_space.high.min() == 255 and 2 <= len(observation_space.shape) <= 4,
                f"This script needs images of bytes from 0 to 255, not {observation_space}. See ppo_discrete.py.")
        require(isinstance(action_space, spaces.Discrete),
                f"This script needs Discrete actions, not {action_space}. See ppo_discrete.py and ppo_continuous.py.")
        self.observation_space, self.action_space = observation_space, action_space
        self.frame_size, self.reward_clip, self.lstm_size = args.frame_size, args.reward_clip, args.lstm_size
        inputs = screen_tensor(torch.zeros(1, *observation_space.shape), args.frame_size).numel()
        self.normalizer = ClippedNormalizer(inputs, args.norm_obs)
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

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return as_frames(self.observation_space, observations).to(self.normalizer.mean.device)

    def env_actions(self, action: Tensor) -> np.ndarray:
        return (action.cpu().numpy() + self.action_space.start).astype(self.action_space.dtype)

    def reset(self) -> None:
        """Forgets the episode so far. Call it before each one."""
        self.memory = torch.zeros(1, 2 * self.lstm_size, device=next(self.parameters()).device)

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> Any:
        logits, _, self.memory = self(self.encode(observations), self.memory.expand(len(observations), -1))
        return self.env_actions(logits.argmax(dim=-1) if greedy else sample_softmax(logits))

    def act(self, obs: Any, greedy: bool = True) -> Any:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the discounted sum of clipped rewards, if `obs` comes next."""
        return self(self.encode([obs]), self.memory)[1].item() * self.reward_clip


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


class Episodes:
    """Adds up the episodes of one process, for the log that another one keeps."""

    def __init__(self, num_envs: int) -> None:
        (self.returns, self.lengths), self.ended = np.zeros((2, num_envs)), list[dict[str, Any]]()

    def note_step(self, reward: np.ndarray, ended: np.ndarray, infos: Sequence[dict], is_step: Any = 1) -> None:
        self.returns, self.lengths = self.returns + reward, self.lengths + is_step
        for i in ended:
            totals = {"episodic_return": self.returns[i], "episodic_length": self.lengths[i]}
            self.ended.append(copy.deepcopy(infos[i].get("episode_metrics") or {}) | totals)
        self.returns[ended] = self.lengths[ended] = 0

    def take(self) -> list[dict[str, Any]]:
        ended, self.ended = self.ended, []
        return ended


def lives_left(envs: Envs) -> list[int]:
    return [info.get("lives", 0) for info in envs.infos] or [0]  # a vector environment may give no infos


def step_games(envs: Envs, action: Tensor) -> tuple[Transitions, Tensor]:
    """A step in which a lost life is terminal, though the game goes on; and 1 for each game that did start anew."""
    lives = lives_left(envs)
    steps = envs.step(action)
    lost_life = steps.reward.new_tensor(lives_left(envs)) < steps.reward.new_tensor(lives)
    restarted = steps.terminated.maximum(steps.truncated)
    return steps._replace(terminated=steps.terminated + lost_life * (1 - restarted)), restarted


def worker_policy(args: Hyperparameters, index: int) -> Callable[[Tensor], Tensor]:
    """From logits to actions. The first workers are the greedy ones, then the ε-greedy; the rest sample from π."""
    if index >= args.greedy_workers + args.epsilon_workers:
        return sample_softmax
    return lambda logits: epsilon_greedy(logits, 0.0 if index < args.greedy_workers else args.epsilon)


def collect_with_graph(envs: Envs, agent: Agent, choose: Callable[[Tensor], Tensor], memory: Tensor,
                       num_steps: int) -> tuple[Transitions, list[Tensor], Tensor]:
    """Transitions as [steps, envs, ...]; the agent's outputs, which keep their graph; and the memory to go on with."""
    steps, outputs = [], []
    for _ in range(num_steps):
        logits, value, next_memory = agent(envs.obs, memory)
        step, restarted = step_games(envs, choose(logits.detach()))
        steps.append(step)
        outputs.append((logits, value, next_memory))
        memory = next_memory * (1 - restarted).unsqueeze(-1)
    rollout = Transitions(*map(torch.stack, zip(*steps, strict=True)))
    return rollout, [*map(torch.stack, zip(*outputs, strict=True))], memory.detach()


def update(agent: Agent, args: Hyperparameters, rollout: Transitions, logits: Tensor, values: Tensor,
           next_memories: Tensor) -> dict[str, Tensor]:
    """Leaves the gradient in the agent, and takes no step."""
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
    loss, losses = actor_critic_loss(log_probs, entropy, values, advantages, args.vf_coef, args.ent_coef)
    agent.zero_grad()
    loss.backward()
    clip_gradient(agent.parameters(), args.max_grad_norm)
    return losses


def work(pipe: Any, environments: list[Any], args: Hyperparameters, index: int, lock: Any, shared_weights: dict,
         shared_moments: dict) -> None:
    """A worker's process. For each learning rate that comes down the pipe it learns from a rollout, and reports."""
    agent, shared = (Agent(args, environments[0].observation_space, environments[0].action_space) for _ in range(2))
    optimizer, episodes = SharedAdam(agent, args.num_workers), Episodes(args.num_envs)
    shared.load_state_dict(shared_weights, assign=True)  # takes the tensors themselves, and copies nothing
    optimizer.load_state_dict(shared_moments, assign=True)
    try:
        envs = getattr(environments, "stepper", Envs)(environments, agent, episodes.note_step)  # a vector has its own
        choose, memory = worker_policy(args, index), torch.zeros(args.num_envs, 2 * args.lstm_size)
        pipe.send(None)  # ready
        while True:
            # 1. Copy the shared weights.
            learning_rate = pipe.recv()
            agent.load_state_dict(shared.state_dict())

            # 2. Run the policy, and then take the gradient.
            rollout, outputs, memory = collect_with_graph(envs, agent, choose, memory, args.num_steps)
            losses = update(agent, args, rollout, *outputs)
            with lock:  # weights can bear a lost write, but a mean and a variance must move together
                shared.normalizer.update(screen_tensor(rollout.obs.flatten(0, 1), args.frame_size))

            # 5. Apply it to the shared weights, unless it would spoil them.
            report = {name: as_numbers(name, [loss.item()]).item() for name, loss in losses.items()}
            optimizer.step(shared, agent, learning_rate, index)
            pipe.send((episodes.take(), report))
    except (UsageError, FloatingPointError) as error:  # the parent could not unpickle a class of this file
        pipe.send(gym.error.Error(str(error)) if isinstance(error, UsageError) else error)


def reports(pipes: list[Any], save: Callable) -> Iterator[tuple[Any, Any]]:
    """Waits a moment. Then takes the workers that have something to say out of the list, and yields each with it."""
    for pipe in cast(list[Any], multiprocessing.connection.wait(pipes[:60], 0.1)):  # Windows waits for at most 63
        pipes.remove(pipe)
        try:
            report = pipe.recv()
        except (EOFError, ConnectionError):
            save()
            raise ChildProcessError("A worker process died. Continue with --resume.") from None
        if isinstance(report, Exception):
            raise report
        yield pipe, report


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size, lock = run.agent, args.num_envs * args.num_steps, PROCESSES.Lock()
    require(size <= args.total_timesteps, f"--total-timesteps must be at least --num-envs × --num-steps, {size}.")
    require(args.greedy_workers + args.epsilon_workers <= args.num_workers,
            "--greedy-workers and --epsilon-workers together cannot exceed --num-workers.")
    optimizer = SharedAdam(agent, args.num_workers)

    with run.training(optimizer=optimizer):
        shared = [copy.deepcopy(part).share_memory().state_dict() for part in (agent, optimizer)]
        busy, idle = [run.start_worker(index, lock, *shared) for index in range(args.num_workers)], []
        while busy:
            idle += [pipe for pipe, _ in reports(busy, run.save)]
            run.attend("starting the workers")
        run.clock = time.monotonic()

        while run.continues(size):
            # Deal out the budget, a rollout at a time. No worker waits for another.
            while idle and (claimed := run.steps + len(busy) * size) + size <= args.total_timesteps:
                busy.append(idle.pop(0))
                with contextlib.suppress(ConnectionError):  # `reports` tells of a dead worker
                    busy[-1].send(args.learning_rate * (1 - claimed / args.total_timesteps if args.anneal_lr else 1))
            for pipe, (episodes, losses) in reports(busy, run.save):
                idle.append(pipe)
                run.note_episodes(size, episodes)
                run.log(losses)

            # What is evaluated and saved is a copy, which holds still.
            agent.load_state_dict(shared[0])
            optimizer.load_state_dict(shared[1])


class AtariGame(gym.Env):
    """A game, emulated and preprocessed in C++: 4 frames to a step, grey, shrunk, and the last 4 stacked."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(self, game: str, render_mode: str | None, **options: Any) -> None:
        from ale_py.vector_env import AtariVectorEnv

        # The emulator shows only the small frames, so a twin plays along in colour.
        screens = [{}, {"img_height": 210, "img_width": 160, "grayscale": False}][:2 if render_mode else 1]
        self.twins = [AtariVectorEnv(game, 1, num_threads=1, reward_clipping=False, autoreset_mode="SameStep",
                                     **options | screen) for screen in cast(list[dict], screens)]
        first, self.render_mode, self.has_restarted = self.twins[0], render_mode, False
        self.observation_space, self.action_space = first.single_observation_space, first.single_action_space
        self.serves = first.ale.get_action_set()[1].name == "FIRE" and options.get("use_fire_reset", True)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or not self.has_restarted:  # the emulator restarts a finished game by itself
            seed = int(self.np_random.integers(2**30))
            self.latest: list[Any] = [twin.reset(seed=seed) for twin in self.twins]
        obs, *_, info = self.latest[0]
        self.lives, self.lost_life, self.has_restarted = int(info["lives"][0]), False, False
        return obs[0], {"lives": self.lives}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """After a lost life it presses FIRE, for which Breakout and its like would wait for ever."""
        self.latest = [twin.step(np.array([1 if self.lost_life and self.serves else action])) for twin in self.twins]
        obs, (reward,), (terminated,), (truncated,), info = self.latest[0]
        self.lost_life, self.lives = info["lives"][0] < self.lives, int(info["lives"][0])
        self.has_restarted = terminated or truncated
        return info.get("final_obs", obs)[0], float(reward), bool(terminated), bool(truncated), {"lives": self.lives}

    def render(self) -> Any:
        obs, *_, info = self.latest[-1]
        return info.get("final_obs", obs)[0, -1]

    def close(self) -> None:
        for twin in self.twins:
            twin.close()


def preprocessed(make: Callable, args: Any, /, **options: Any) -> Any:
    """An Atari game as the networks are to see it. Any other environment stays as `make` makes it."""
    with contextlib.suppress(ImportError):
        importlib.import_module("ale_py")  # registers its ids
    name = args.env_id.removeprefix("ale_py:")
    spec = gym.registry.get(name) or gym.registry.get(f"{name}-v4")
    if not (args.env_id[:4] == "ALE/" or (args.detect_atari and spec and spec.entry_point == "ale_py.env:AtariEnv")):
        return make(**options)
    require(importlib.util.find_spec("ale_py"), f"--env-id {args.env_id} needs the emulator: pip install ale-py")
    settings = {"img_height": args.frame_size, "img_width": args.frame_size} | args.env_kwargs
    limit = settings.pop("max_episode_steps", 27_000)
    game = AtariGame(gym.spec(name).kwargs["game"], "rgb_array" if options else None, **settings,
                     max_num_frames_per_episode=limit * settings.get("frameskip", 4),
                     repeat_action_probability=args.sticky_actions)
    env = gym.wrappers.TimeLimit(game, limit)
    return gym.wrappers.HumanRendering(env) if options.get("render_mode") == "human" else env


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import json
import os
import runpy
import signal
import sys
import threading
import zipfile
from functools import partial
from pathlib import Path

import filelock
import tyro
from gymnasium.vector.utils import CloudpickleWrapper
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "a3c_atari"  # written into checkpoints, so that a renamed copy still opens them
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
    eval_every: NonNegativeInt = 100_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 10  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: Literal["auto", "cpu"] = "auto"  # Either means the CPU, whose memory the workers share.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.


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
    return partial(preprocessed, partial(make_env, env or makers.get(name, args.env_id), **args.env_kwargs), args)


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
    agent.reset()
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
        self.env, self.make = cast(Any, env), env_maker(args, env)
        with contextlib.ExitStack() as briefly:  # the workers open their own
            first, *slots = open_envs(briefly, self.guarded(self.make), 1, origin.get("spaces"))
        args.num_envs = 1 + len(slots) if slots else args.num_envs
        self.agent = Agent(args, first.observation_space, first.action_space)

    def lock_folder(self) -> None:
        try:
            self.stack.enter_context(filelock.FileLock(self.folder / ".lock", blocking=False))
        except OSError as error:
            raise UsageError(f"Cannot lock {self.folder}. Is it a file, or is another process in it? {error}") from None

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

    def start_worker(self, *job: Any) -> Any:
        """Returns a pipe to a process that runs this file by its path, so that the file need not be importable."""
        pipe, far_end = PROCESSES.Pipe()
        job = far_end, random.getrandbits(32), self.args.model_dump(), CloudpickleWrapper(self.env), *job
        process = PROCESSES.Process(target=runpy.run_path, args=(work.__code__.co_filename, {"JOB": job}, "__worker__"))
        with far_end:
            process.start()
        for ending in (process.join, process.kill, partial(process.join, 2), pipe.close):  # the last comes first
            self.stack.callback(ending)
        return pipe

    def note_signal(self, number: int, _frame: object) -> None:
        self.signalled_at, self.ending = time.monotonic(), KeyboardInterrupt() if number == 2 else SystemExit(143)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    def attend(self, doing: str, patience: float = 0.0) -> None:
        if time.monotonic() > self.shown_at + 10:
            print(f"step {self.steps:>9,} of {self.args.total_timesteps:,}: {doing} in {self.folder}", flush=True)
            self.shown_at = time.monotonic()
        if time.monotonic() >= self.signalled_at + patience:
            raise self.ending

    def note_episodes(self, steps: int, episodes: Sequence[dict[str, Any]]) -> None:
        self.recent_returns = [*self.recent_returns, *(episode["episodic_return"] for episode in episodes)][-100:]
        self.steps += steps
        self.write_scalars(means(episodes), "charts/")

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


def serve(pipe: Any, seed: int, flags: dict[str, Any], env: Any, *job: Any) -> None:
    """The life of a worker. Signals are for its parent, with which it ends even if an environment hangs."""
    args, parent = Args(**flags), cast(Any, multiprocessing.parent_process())
    threading.Thread(target=lambda: parent.join() or threading.Event().wait(2) or os._exit(1), daemon=True).start()
    for number in (signal.SIGINT, signal.SIGTERM, *(x for x in signal.Signals if "USR" in x.name)):
        signal.signal(number, signal.SIG_IGN)
    with seeded(seed), contextlib.ExitStack() as stack, contextlib.suppress(EOFError, ConnectionError):
        work(pipe, open_envs(stack, env_maker(args, env.fn), args.num_envs, None), args, *job)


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
elif __name__ == "__worker__":
    serve(*globals()["JOB"])
