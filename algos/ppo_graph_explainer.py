# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18",
#                 "numpy>=1.26", "tqdm>=4.66", "imageio[ffmpeg]>=2.35", "networkx>=3.2", "matplotlib>=3.8"]
# ///
"""PPO explains a graph neural network, by building the graph that it finds most typical of each class.

The classifier is a black box that is trained once and frozen. A builder adds one edge at a time, and is paid the
probability that the black box gives to its class. What it builds shows what the classifier has learned to look for,
which need not be what defines the class.

Yuan et al. 2020, XGNN: Towards Model-Level Explanations of Graph Neural Networks, https://arxiv.org/abs/2006.02587
Xu et al. 2019, How Powerful are Graph Neural Networks?, https://arxiv.org/abs/1810.00826

Train the classifier, and freeze it. Repeat:
  1. In N environments for T steps, let the builder of each episode's class add edges, or stop.
  2. Estimate each step's advantage A with GAE, and its return as A + V(s).
  3. For each class's builder, for K epochs, on each minibatch of its own steps:
  4.    Form the loss: clipped surrogate + c1 (V(s) - return)² - c2 entropy.
  5.    Take a gradient step.

Beyond the papers: PPO replaces REINFORCE with rollouts, both ends of an edge are chosen at once, and invalid edges are
masked instead of punished. No node gets more neighbours than its type has anywhere in the data.

    python ppo_graph_explainer.py --data MUTAG --run-dir runs/mutag
    python ppo_graph_explainer.py --play runs/mutag --video mutag.gif
"""

import codecs
import contextlib
import copy
import json
import math
import os
import platform
import random
import re
import shlex
import signal
import sys
import time
import warnings
import zipfile
import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, cast

import gymnasium as gym
import networkx as nx
import numpy as np
import torch
import tyro
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor, nn
from tqdm import tqdm


def class_probabilities(node_logits: Tensor, labels_nodes: bool) -> Tensor:
    """A graph's [..., classes] from its [..., nodes, classes].

    If the classifier labels nodes, it is their mean probability. If it labels graphs, it has their mean logit.
    """
    return node_logits.softmax(dim=-1).mean(dim=-2) if labels_nodes else node_logits.mean(dim=-2).softmax(dim=-1)


def likeliest_outcome(logits: Tensor) -> Tensor:
    """The greedy move. Symmetric moves build the same graph and have equal logits, so their probabilities add up."""
    twins = ((logits.unsqueeze(-1) - logits.unsqueeze(-2)).abs() < 1e-4).sum(dim=-1)
    return (logits + twins.log()).argmax(dim=-1)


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


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits) over the last axis."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=-1)


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """L = -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)], where ρ = π(a|s) / π_old(a|s). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) ≈ E[ρ - 1 - log ρ], which is unbiased and never negative. log_ratio is [batch]."""
    return (log_ratio.expm1() - log_ratio).mean()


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
    """Trains a graph classifier, then PPO to build a typical graph of each class."""

    learning_rate: Positive = 3e-3
    """Adam's step size, for the builders."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 1.0
    """γ, the discount. Below 1, it favours small graphs."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_envs: Count = 32
    """N, environments stepped together."""
    num_steps: Count = 32
    """T, steps of each environment in a rollout."""
    update_epochs: Count = 3
    """K, passes over each rollout."""
    num_minibatches: Count = 2
    """Gradient steps of each builder in each pass."""
    clip_coef: Positive = 0.2
    """ε, how far the probability ratio may move from 1 and still earn credit."""
    vf_coef: NonNegative = 0.5
    """c1, the weight of the value loss."""
    ent_coef: NonNegative = 0.005
    """c2, the weight of the entropy bonus."""
    max_grad_norm: Positive = 0.5
    """A builder's gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sizes = (32, 32, 32)
    """Widths of the message-passing layers, in the classifier and in each builder."""
    classifier_updates: Count = 300
    """Gradient steps of the classifier, each on all its training graphs."""
    min_nodes: Count = 5
    """The fewest nodes at which a builder may stop."""
    max_nodes: Count = 8
    """The most nodes in a built graph; at most 64."""
    max_rings: Natural = 2
    """The most edges beyond a tree's. Without a limit, builders find dense graphs unlike any in the data."""
    data: str | None = None
    """The folder of a data set in the TU format. By default, synthetic graphs made of trees, cycles and stars."""

    seed: Natural = 1
    """The same seed gives the same run on a CPU."""
    total_timesteps: Count = 80_000
    """The budget of environment steps, summed over the environments."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: Count = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: Natural = 16_000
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

    def __post_init__(self) -> None:
        self.data = self.data and os.path.abspath(self.data)  # so that the run opens from any folder

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-motifs"

    @cached_property
    def graphs(self) -> "Graphs":
        return read_graphs(Path(self.data)) if self.data else motif_graphs(self.seed)


class Graphs(NamedTuple):
    """A data set as one large graph with many components. Types and classes are counted from 0."""

    edges: np.ndarray  # [edges, 2], each in both directions
    graph_of: np.ndarray  # [nodes]
    types: np.ndarray  # [nodes]
    classes: np.ndarray  # [nodes], or [graphs]
    type_names: list[str]
    class_names: list[str]


def motif_graphs(seed: int, count: int = 150) -> Graphs:
    """Each graph is one to three motifs, joined by single edges. A node's class is the kind of its motif."""
    motifs = {"tree": lambda n: nx.full_rary_tree(2, n), "cycle": nx.cycle_graph,
              "star": lambda n: nx.star_graph(n - 1)}
    generator, edges, graph_of, classes = random.Random(seed), list[Any](), list[int](), list[int]()
    for graph in range(count):
        first = len(classes)
        for _ in range(generator.randint(1, 3)):
            kind, size, start = generator.randrange(3), generator.randint(5, 9), len(classes)
            edges += [(start + i, start + j) for i, j in list(motifs.values())[kind](size).edges]
            if start > first:
                edges.append((generator.randrange(first, start), start + generator.randrange(size)))
            graph_of, classes = graph_of + [graph] * size, classes + [kind] * size
    both_ways = np.vstack([edges, np.flip(edges, axis=1)])
    return Graphs(both_ways, np.array(graph_of), np.zeros(len(classes), int), np.array(classes), [""], list(motifs))


class GraphBuilding(gym.Env):
    """Grows a connected graph from one node. At the end, it pays the classifier's probability for the target class.

    With n node slots and t types, move i (n + t) + j joins node i to node j, or for j ≥ n to a new node of type j - n.
    The last move stops.
    """

    def __init__(self, args: Args, classifier: Any = None) -> None:
        graphs, n = args.graphs, args.max_nodes
        self.classifier, self.min_nodes, self.max_nodes, self.max_rings = classifier, args.min_nodes, n, args.max_rings
        self.classes, types = len(graphs.class_names), len(graphs.type_names)
        self.first_type, self.max_degrees = np.bincount(graphs.types).argmax(), np.ones(types, int)
        np.maximum.at(self.max_degrees, graphs.types, np.bincount(graphs.edges[:, 0], minlength=len(graphs.types)))
        self.action_space = spaces.Discrete(n * (n + types) + 1)
        self.observation_space = spaces.Dict(
            adjacency=spaces.Box(0, 1, (n, n)), legal=spaces.Box(0, 1, (n * (n + types) + 1,)),
            nodes=spaces.Box(0, 1, (n, types)), target=spaces.Box(0, 1, (self.classes,)))

    def legal_moves(self) -> np.ndarray:
        has_room = self.adjacency.sum(axis=1) < self.nodes @ self.max_degrees  # an empty slot has none
        rings = self.adjacency.sum() / 2 - (self.size - 1)
        joins = np.triu(np.outer(has_room, has_room) & (self.adjacency == 0), k=1) & (rings < self.max_rings)
        grows = np.outer(has_room, np.full(len(self.max_degrees), self.size < self.max_nodes))
        edges = np.hstack([joins, grows]).ravel()
        return np.append(edges, self.size >= self.min_nodes or not edges.any())

    def observe(self) -> dict[str, np.ndarray]:
        self.legal = self.legal_moves()
        parts = {"adjacency": self.adjacency, "legal": self.legal, "nodes": self.nodes,
                 "target": np.arange(self.classes) == self.target}
        return {name: part.astype(np.float32) for name, part in parts.items()}

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        super().reset(seed=seed)
        self.target = options["target"] if options else self.np_random.integers(self.classes)
        self.adjacency = np.zeros((self.max_nodes, self.max_nodes))
        self.nodes, self.size = np.zeros((self.max_nodes, len(self.max_degrees))), 1
        self.nodes[0, self.first_type] = 1
        return self.observe(), {}

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        require(self.legal[action], f"Move {action} is not among the observation's legal moves.")
        if action == len(self.legal) - 1:
            probability = self.classifier.probabilities(*self.graph())[self.target].item()
            return self.observe(), probability * (self.size >= self.min_nodes), True, False, {}
        i, j = divmod(action, self.max_nodes + len(self.max_degrees))
        if j >= self.max_nodes:
            self.nodes[self.size, j - self.max_nodes] = 1
            j, self.size = self.size, self.size + 1
        self.adjacency[i, j] = self.adjacency[j, i] = 1
        return self.observe(), 0.0, False, False, {}

    def graph(self) -> tuple[np.ndarray, np.ndarray]:
        """The one-hot node types and the adjacency matrix, without the empty slots."""
        return self.nodes[:self.size], self.adjacency[:self.size, :self.size]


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


class GIN(nn.Module):
    """A graph isomorphism network. Each layer makes h_v ← MLP(h_v + Σ_u h_u), over v's neighbours u."""

    def __init__(self, inputs: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Sequential(relu_mlp(m, [n], n), nn.Tanh())
                                    for m, n in pairwise([inputs, *hidden_sizes]))

    def forward(self, h: Tensor, adjacency: Tensor) -> Tensor:
        """h is [..., nodes, features]. adjacency is [..., nodes, nodes], or one sparse matrix."""
        for layer in self.layers:
            h = layer(h + adjacency @ h)
        return h


class Classifier(nn.Module):
    """The black box."""

    def __init__(self, types: int, hidden_sizes: Sequence[int], classes: int, labels_nodes: bool) -> None:
        super().__init__()
        self.gin, self.head = GIN(types, hidden_sizes), nn.Linear(hidden_sizes[-1], classes)
        self.labels_nodes, self.accuracy = labels_nodes, nn.Buffer(torch.tensor(0.0))

    @torch.no_grad()
    def probabilities(self, nodes: np.ndarray, adjacency: np.ndarray) -> Tensor:
        h = self.gin(*(torch.tensor(x, dtype=torch.float, device=self.accuracy.device) for x in (nodes, adjacency)))
        return class_probabilities(self.head(h), self.labels_nodes)

    def fit(self, graphs: Graphs, updates: int) -> None:
        """Trains on four fifths of the graphs, and notes the accuracy on the rest."""
        edges, graph_of, types, classes = map(torch.from_numpy, graphs[:4])
        nodes, sizes = nn.functional.one_hot(types).float(), graph_of.bincount().unsqueeze(-1)
        adjacency = torch.sparse_coo_tensor(edges.T, torch.ones(len(edges)), (len(nodes), len(nodes)),
                                            check_invariants=True).coalesce()
        held_out = torch.randperm(len(sizes)) % 5 == 0
        held_out = held_out[graph_of] if self.labels_nodes else held_out

        def logits() -> Tensor:
            x = self.head(self.gin(nodes, adjacency))
            return x if self.labels_nodes else x.new_zeros(len(sizes), x.shape[1]).index_add(0, graph_of, x) / sizes

        optimizer = torch.optim.Adam(self.parameters(), fused=True)
        for update in range(updates):
            optimizer.param_groups[0]["lr"] = 0.01 * (1 - update / updates)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits()[~held_out], classes[~held_out]).backward()
            optimizer.step()
        self.accuracy.copy_((logits().argmax(dim=-1) == classes)[held_out].float().mean())
        self.requires_grad_(False)


class Builder(nn.Module):
    """One class's policy and critic. An edge is scored from its two ends, so the nodes' order does not matter."""

    def __init__(self, max_nodes: int, types: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.n, self.types, width = max_nodes, types, hidden_sizes[-1]
        self.gin, self.new_nodes = GIN(types + 1, hidden_sizes), nn.Parameter(torch.randn(types, width))
        self.end, self.edge = nn.Linear(2 * width, width), nn.Linear(width, 1)
        self.stop_and_value = relu_mlp(width, [width], 2)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Masked logits [batch, moves] and values [batch], from flat observations."""
        n, sizes = self.n, [self.n**2, self.n * (self.n + self.types) + 1, self.n * self.types]
        adjacency, legal, nodes = obs[:, :sum(sizes)].split(sizes, dim=-1)
        adjacency, nodes = adjacency.unflatten(-1, (n, n)), nodes.unflatten(-1, (n, self.types))
        h = self.gin(torch.cat([nodes, adjacency.sum(dim=-1, keepdim=True)], dim=-1), adjacency)
        whole = (h * nodes.sum(dim=-1, keepdim=True)).mean(dim=1)
        old = self.end(torch.cat([h, whole.unsqueeze(1).expand_as(h)], dim=-1))
        other = torch.cat([old, self.new_nodes.expand(len(obs), -1, -1)], dim=1)
        edges = self.edge((old.unsqueeze(2) + other.unsqueeze(1)).relu()).flatten(1)
        stop, value = self.stop_and_value(whole).unbind(dim=-1)
        return torch.column_stack([edges, stop]).masked_fill(legal == 0, -1e9), value


class Agent(nn.Module):
    def __init__(self, args: Args, observation_space: Any, action_space: Any) -> None:
        super().__init__()
        self.observation_space, self.action_space = observation_space, action_space
        types, classes = observation_space["nodes"].shape[1], observation_space["target"].shape[0]
        self.classifier = Classifier(types, args.hidden_sizes, classes, labels_nodes=not args.data)
        self.builders = nn.ModuleList(Builder(args.max_nodes, types, args.hidden_sizes) for _ in range(classes))

    def rows_of_builders(self, obs: Tensor) -> Iterator[tuple[nn.Module, Tensor]]:
        """Each builder that has any of the observations, and a mask of which."""
        for builder, rows in zip(self.builders, obs[..., -len(self.builders):].bool().unbind(dim=-1), strict=True):
            if rows.any():
                yield builder, rows

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [..., moves] and values [...], each from the builder of the observation's target class."""
        logits, values = obs.new_zeros(*obs.shape[:-1], self.action_space.n), obs.new_zeros(obs.shape[:-1])
        for builder, rows in self.rows_of_builders(obs):
            logits[rows], values[rows] = builder(obs[rows])
        return logits, values

    def env_actions(self, action: Tensor) -> list[int]:
        return action.tolist()

    @torch.inference_mode()
    def act(self, obs: Any, greedy: bool = True) -> int:
        """One observation as the environment gives it, to one action as the environment takes it."""
        logits, _ = self(as_input(self, obs))
        return int(likeliest_outcome(logits) if greedy else sample_softmax(logits))

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the finished graph's probability, discounted."""
        return self(as_input(self, obs))[1].item()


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


def train(args: Args) -> dict[str, Any]:
    """Trains a classifier and its builders, and returns the contents of result.json."""
    run = Run(args)  # counts steps, logs, evaluates and saves; it is below the line, with `envs`
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space)
    if not args.resume:
        agent.classifier.fit(args.graphs, args.classifier_updates)
    optimizer = torch.optim.Adam(agent.to(run.device).builders.parameters(), args.learning_rate, eps=1e-5, fused=True)

    with run.training(agent, optimizer=optimizer, data=DataStamp(*args.graphs[:4])) as envs:
        while run.continues(args.num_envs * args.num_steps):
            if args.anneal_lr:
                optimizer.param_groups[0]["lr"] = args.learning_rate * (1 - run.steps / args.total_timesteps)

            # 1. Run the builders.
            rollout = collect_rollout(envs, lambda obs: sample_softmax(agent(obs)[0]), args.num_steps)

            # 2. Estimate advantages. There is no time limit, so V(s') is the next step's V(s) or does not count.
            with torch.no_grad():
                old_logits, values = agent(rollout.obs)
                old_log_probs, _ = softmax_log_prob_and_entropy(old_logits, rollout.action)
                next_values = torch.cat([values[1:], agent(rollout.next_obs[-1:])[1]])
                advantages = generalized_advantages(rollout.reward, values, next_values, rollout.terminated,
                                                    rollout.truncated, args.gamma, args.gae_lambda)

            # 3. For each builder, for K epochs, on each minibatch of its own steps:
            for builder, rows in agent.rows_of_builders(rollout.obs):
                batch = (rollout.obs[rows], rollout.action[rows], old_log_probs[rows], standardize(advantages[rows]),
                         (advantages + values)[rows])
                for obs, action, old_log_prob, advantage, target in minibatches(
                        [x[None] for x in batch], args.update_epochs, min(args.num_minibatches, int(rows.sum()))):
                    # 4. Form the loss.
                    logits, value = builder(obs)
                    log_prob, entropy = softmax_log_prob_and_entropy(logits, action)
                    log_ratio = log_prob - old_log_prob
                    policy_loss = clipped_surrogate_loss(log_ratio, advantage, args.clip_coef)
                    value_loss = nn.functional.mse_loss(value, target)
                    loss = policy_loss + args.vf_coef * value_loss - args.ent_coef * entropy.mean()

                    # 5. Take a gradient step. The other builders have no gradient, so Adam leaves them alone.
                    optimizer.zero_grad()
                    loss.backward()
                    clip_gradient(builder.parameters(), args.max_grad_norm)
                    optimizer.step()

            run.log({"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(),
                     "approx_kl": approximate_kl(log_ratio)})
    save_picture(run, "graphs.png")
    return run.result


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════

SCRIPT = "ppo_graph_explainer"  # written into checkpoints, so that a renamed copy still opens them


def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
    require(args.num_minibatches <= args.num_envs * args.num_steps,
            "--num-minibatches cannot exceed the steps in a rollout, --num-envs × --num-steps.")


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(2 <= args.min_nodes <= args.max_nodes <= 64, "The sizes must obey 2 ≤ --min-nodes ≤ --max-nodes ≤ 64.")
    return shown(EachClass(args), render_mode)


def start_envs(run: "Run") -> "Envs":
    if not run.args.data:
        print("The graphs are synthetic. Give --data FOLDER for real ones.")
    print(f"The classifier's accuracy on held-out graphs is {run.agent.classifier.accuracy:.3f}.")
    return Envs(run, lambda args: GraphBuilding(args, run.agent.classifier))


def episode_policy(agent: Agent, env: gym.Env) -> Callable[[Any, dict[str, Any]], Any]:
    cast(EachClass, env.unwrapped).building.classifier = agent.classifier
    return lambda obs, info: agent.act(obs)


def require_one_rollout(args: Args) -> None:
    require(args.total_timesteps >= args.num_envs * args.num_steps,
            f"--total-timesteps {args.total_timesteps} is too small for one update: raise it to "
            f"--num-envs × --num-steps = {args.num_envs * args.num_steps}, or lower those.")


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
    envs: deque[Any] = deque(maxlen=1)
    evaluate(run.agent, copy.copy(run.args), on_step=envs.append)
    try:
        envs[0].figure().savefig(run.folder / name, dpi=120)
        print(f"Wrote {run.folder / name}")
    except UsageError as error:
        print(f"There is no {name}. {error}")


# ── Explanations


def random_graphs_like(args: Args, adjacency: np.ndarray, count: int = 50) -> list[tuple[np.ndarray, np.ndarray]]:
    """Graphs with as many nodes and edges, from random legal moves. A node's type is as likely as in the data."""
    size, generator, graphs = len(adjacency), random.Random(0), list[Any]()
    building, shares = GraphBuilding(args), np.bincount(args.graphs.types) / len(args.graphs.types)
    building.max_rings = int(adjacency.sum()) // 2 - (size - 1)
    for _ in range(20 * count):  # some get stuck, with no node that has room
        building.reset(options={"target": 0})
        while True:
            columns = np.append(np.ones(args.max_nodes), shares * (building.size < size))
            weights = building.legal[:-1] * np.tile(columns, args.max_nodes)
            if not weights.any():
                break
            building.step(generator.choices(range(len(weights)), weights.tolist())[0])
        if building.size == size and building.adjacency.sum() == adjacency.sum():
            graphs.append(building.graph())
        if len(graphs) == count:
            break
    return graphs


class EachClass(gym.Env):
    """An evaluation episode builds one graph for each class in turn. Its return is their mean probability."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 3}  # noqa: RUF012

    def __init__(self, args: Args) -> None:
        self.args, self.building = args, GraphBuilding(args)
        self.names, self.type_names = args.graphs.class_names, args.graphs.type_names
        self.observation_space, self.action_space = self.building.observation_space, self.building.action_space
        self.spec = EnvSpec("EachClass", max_episode_steps=len(self.names) * args.max_nodes**2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.built, self.probabilities, self.chances = list[Any](), list[float](), list[float]()
        return self.building.reset(options={"target": 0})

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        building, (obs, probability, finished, _, info) = self.building, self.building.step(action)
        if finished:
            self.built.append(building.graph())
            others = random_graphs_like(self.args, self.built[-1][1]) or self.built[-1:]
            chances = building.classifier.probabilities(*map(np.array, zip(*others, strict=True)))
            self.probabilities.append(probability)
            self.chances.append(chances[:, building.target].mean().item())
            if len(self.built) < len(self.names):
                obs, _ = building.reset(options={"target": len(self.built)})
            else:
                info["episode_metrics"] = {
                    "class_probability": self.probabilities, "lowest_probability": min(self.probabilities),
                    "random_probability": self.chances, "classifier_accuracy": building.classifier.accuracy.item()}
        return obs, probability / len(self.names), len(self.built) == len(self.names), False, info

    def figure(self) -> Any:
        columns = min(len(self.names), 4)
        rows = math.ceil(len(self.names) / columns)
        figure = new_figure(3.2 * columns, 3.2 * rows)
        for i, (nodes, adjacency) in enumerate([*self.built, self.building.graph()][:len(self.names)]):
            axes, graph = figure.add_subplot(rows, columns, i + 1), nx.from_numpy_array(adjacency)
            types = nodes.argmax(axis=1)
            nx.draw(graph, nx.spring_layout(graph, iterations=300, seed=0), axes, node_color=types, cmap="Set2", vmin=0,
                    vmax=max(7, nodes.shape[1]), labels=dict(enumerate(self.type_names[kind] for kind in types)))
            scores = f"\np = {self.probabilities[i]:.2f}; random {self.chances[i]:.2f}" if i < len(self.built) else "\n"
            axes.set_title(f"class {self.names[i]}{scores}")
        return figure

    def render(self) -> Any:
        return figure_pixels(self.figure())


# ── Reading graphs

MAX_FILE_MEGABYTES = 200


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


def read_integers(file: Path, columns: int) -> tuple[np.ndarray, list[int]]:
    """[rows, columns], and each row's number in the file."""
    rows = {number: cells for number, line in enumerate(read_text(file).split("\n"), start=1)
            if (cells := re.findall(r'[^\s,;"]+', line))}
    require(rows, f"{file} is empty.")
    for number, cells in rows.items():
        require(len(cells) == columns, f"{file}, row {number} has {len(cells)} values, and needs {columns}.")
        for column, cell in enumerate(cells, start=1):
            require(re.fullmatch(r"[+-]?[0-9]{1,18}", cell),
                    f'{file}, row {number}, column {column}: "{cell[:40]}" is not a whole number.')
    return np.array(list(rows.values()), int), list(rows)


def read_graphs(folder: Path) -> Graphs:
    """The TU format: NAME_A.txt, NAME_graph_indicator.txt, NAME_graph_labels.txt and maybe NAME_node_labels.txt."""
    def find(part: str, needed: bool = True) -> Any:
        files = [file for file in folder.glob("[!.]*") if file.name.lower().endswith(f"_{part}.txt".lower())]
        require(len(files) == 1 or not (files or needed), f"--data {folder} needs one file named NAME_{part}.txt.")
        return files[0] if files else None

    def counted_from_one(file: Path, columns: int, count: int, things: str) -> np.ndarray:
        values, rows = read_integers(file, columns)
        for row, column in np.argwhere((values < 1) | (values > count))[:1]:
            raise UsageError(f"{file}, row {rows[row]}, column {column + 1}: there is no {things} "
                             f"{values[row, column]}. They are counted from 1 to {count}.")
        return values - 1

    require(folder.is_dir(), f"--data {folder} is not a folder.")
    labels, _ = read_integers(find("graph_labels"), 1)
    graph_of = counted_from_one(find("graph_indicator"), 1, len(labels), "graph")[:, 0]
    edges = counted_from_one(find("A"), 2, len(graph_of), "node")
    kinds = read_integers(file, 1)[0] if (file := find("node_labels", needed=False)) else np.zeros_like(graph_of)
    require(len(kinds) == len(graph_of), f"{file} has {len(kinds)} rows, for {len(graph_of)} nodes.")
    for graph in np.setdiff1d(range(len(labels)), graph_of)[:1]:
        raise UsageError(f"{find('graph_indicator')} gives graph {graph + 1} no node.")
    for i, j in edges[graph_of[edges[:, 0]] != graph_of[edges[:, 1]]][:1]:
        raise UsageError(f"{find('A')} joins nodes {i + 1} and {j + 1}, which are in different graphs.")
    (class_names, classes), (type_names, types) = (np.unique(x.ravel(), return_inverse=True) for x in (labels, kinds))
    require(len(labels) >= 5 and 2 <= len(class_names) <= 100 and len(type_names) <= 1000,
            f"--data {folder} has {len(labels)} graphs, {len(class_names)} classes and {len(type_names)} node types. "
            "It needs at least 5 graphs, 2 to 100 classes, and at most 1,000 types.")
    edges = edges[edges[:, 0] != edges[:, 1]]
    return Graphs(np.unique(np.vstack([edges, np.flip(edges, axis=1)]), axis=0), graph_of, types, classes,
                  list(map(str, type_names)), list(map(str, class_names)))


class DataStamp:
    """A checksum of the data, which a checkpoint keeps. A file may move before --resume, but not change."""

    def __init__(self, *arrays: Any) -> None:
        self.checksum = zlib.crc32(b"".join(np.asarray(array).tobytes() for array in arrays))

    def state_dict(self) -> dict[str, int]:
        return {"checksum": self.checksum}

    def load_state_dict(self, state: dict[str, int]) -> None:
        require(state["checksum"] == self.checksum, "--data does not hold the data that this run began with.")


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
