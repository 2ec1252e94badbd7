# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium[classic-control]>=1.3", "tyro>=0.9.20", "tensorboard>=2.18", "numpy>=1.26",
#                 "tqdm>=4.66", "pydantic>=2.7", "filelock>=3.20.1", "imageio[ffmpeg]>=2.35", "networkx>=3.2",
#                 "matplotlib>=3.8"]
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

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import networkx as nx
import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn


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
    nn.utils.clip_grad_norm_(parameters, max_norm)


Fraction = Annotated[float, Field(ge=0, le=1)]


@dataclass(kw_only=True)
class Hyperparameters:
    """Trains a graph classifier, then PPO to build a typical graph of each class."""

    learning_rate: PositiveFloat = 3e-3
    """Adam's step size, for the builders."""
    anneal_lr: bool = True
    """Lower the learning rate linearly to 0 over the budget."""
    gamma: Fraction = 1.0
    """γ, the discount. Below 1, it favours small graphs."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic, 1 trusts the rewards."""
    num_envs: PositiveInt = 32
    """N, environments stepped together."""
    num_steps: PositiveInt = 32
    """T, steps of each environment in a rollout."""
    update_epochs: PositiveInt = 3
    """K, passes over each rollout."""
    num_minibatches: PositiveInt = 2
    """Gradient steps of each builder in each pass."""
    clip_coef: PositiveFloat = 0.2
    """ε, how far the probability ratio may move from 1 and still earn credit."""
    vf_coef: NonNegativeFloat = 0.5
    """c1, the weight of the value loss."""
    ent_coef: NonNegativeFloat = 0.005
    """c2, the weight of the entropy bonus."""
    max_grad_norm: PositiveFloat = 0.5
    """A builder's gradient is scaled down to this length if it is longer."""
    hidden_sizes: Sequence[PositiveInt] = (32, 32, 32)
    """Widths of the message-passing layers, in the classifier and in each builder."""
    classifier_updates: PositiveInt = 300
    """Gradient steps of the classifier, each on all its training graphs."""
    min_nodes: PositiveInt = 5
    """The fewest nodes at which a builder may stop."""
    max_nodes: PositiveInt = 8
    """The most nodes in a built graph; at most 64."""
    max_rings: NonNegativeInt = 2
    """The most edges beyond a tree's. Without a limit, builders find dense graphs unlike any in the data."""
    data: str | None = None
    """The folder of a data set in the TU format. By default, synthetic graphs made of trees, cycles and stars."""

    total_timesteps: PositiveInt = 80_000
    """The budget of environment steps, summed over the environments."""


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

    def __init__(self, args: "Args", classifier: Any = None) -> None:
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
    def __init__(self, args: Hyperparameters, observation_space: Any, action_space: Any) -> None:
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


def train(args: "Args", callback: Callable | None = None) -> dict[str, Any]:
    """Trains a classifier and its builders, and returns the contents of result.json."""
    run = Run(args, callback=callback)  # counts steps, logs, evaluates and saves; it is below the line, with `envs`
    args = run.args  # on --resume, the saved settings
    agent = Agent(args, run.observation_space, run.action_space)
    if not (args.resume or args.init_from):
        agent.classifier.fit(args.graphs, args.classifier_updates)
    optimizer = torch.optim.Adam(agent.to(run.device).builders.parameters(), args.learning_rate, eps=1e-5, fused=True)

    with run.training(agent, optimizer=optimizer, data=DataStamp(run, *args.graphs[:4])) as envs:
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
# Stamped from PlainRL's algos/_support/ by `make stamp`. In a copy it is ordinary code, and yours to edit.

import atexit
import codecs
import contextlib
import copy
import errno
import functools
import gc
import json
import math
import os
import re
import shlex
import signal
import sys
import threading
import time
import traceback
import warnings
import zipfile
import zlib
from collections import defaultdict, deque
from dataclasses import asdict
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar, Self, cast, get_origin

import filelock
import tyro
from gymnasium.envs.registration import EnvSpec
from pydantic import TypeAdapter, ValidationError
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

SCRIPT = "ppo_graph_explainer"  # written into checkpoints, so that a renamed copy still opens them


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
    seed: NonNegativeInt = 1
    """The same seed gives the same run on a CPU."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:N or mps."""
    num_threads: PositiveInt = 1
    """CPU threads for PyTorch. More can help a run that is alone, and badly slow runs side by side."""
    run_dir: str | None = None
    """The folder to write; by default a new one under runs/."""
    eval_every: NonNegativeInt = 16_000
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

    former: ClassVar[dict[str, Any]] = {}  # for a checkpoint older than a flag, if its default changes behaviour
    given = cast(Any, ())  # the flags that the user gave: a resumed run takes the others from its checkpoint
    home = cast(Any, None)  # where a saved run began, and so where its environment may lie
    factory = cast(Any, None)  # the `env` that `train` was given
    cleanup = cast(Any, None)  # see closing_its_run
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the problem is in this file

    def __new__(cls, **flags: Any) -> Self:
        args = super().__new__(cls)
        args.given = tuple(flags)
        return args

    def __post_init__(self) -> None:
        self.data = self.data and os.path.abspath(self.data)  # so that the run opens from any folder

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-motifs"

    @cached_property
    def graphs(self) -> "Graphs":
        return read_graphs(Path(self.data)) if self.data else motif_graphs(self.seed)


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


# ── Files of graphs
def read_integers(file: Path, columns: int) -> tuple[np.ndarray, list[int]]:
    """[rows, columns], and each row's number in the file. numpy.savetxt writes 1 as 1.000e+00."""
    lines = re.sub(r'[,;"]|#.*', " ", read_text(file)).split("\n")
    rows = [number for number, line in enumerate(lines, start=1) if line.strip()]
    require(rows, f"{file} is empty.")
    try:
        values = np.loadtxt(lines, np.longdouble, ndmin=2)
    except ValueError as error:  # NumPy counts the row of a bad value from 0, and skips blank ones
        reason = re.sub(r"(?<=at row )\d+(?=,)", lambda row: str(rows[int(row[0])]), str(error).partition(";")[0])
        raise UsageError(f"{file} needs {columns} whole numbers in each row: {reason}") from error
    require(values.shape[1] == columns, f"{file} has {values.shape[1]} values in a row, and needs {columns}.")
    for row, column in np.argwhere((values != values.round()) | (np.abs(values) >= 1e18))[:1]:
        raise UsageError(f"{file}, row {rows[row]}, column {column + 1}: {values[row, column]:g} is not a whole "
                         "number.")
    return values.astype(int), rows


def read_graphs(folder: Path) -> Graphs:
    """The TU format: NAME_A.txt, NAME_graph_indicator.txt, NAME_graph_labels.txt and maybe NAME_node_labels.txt."""
    def find(part: str, needed: bool = True) -> Any:
        for place in ("", "raw/", "*/raw/"):  # PyTorch Geometric keeps them in ROOT/NAME/raw
            if files := [file for file in folder.glob(f"{place}[!.]*")
                         if file.name.lower().endswith(f"_{part}.txt".lower())]:
                break
        require(len(files) == 1 or not (files or needed), f"--data {folder} needs one file named NAME_{part}.txt, "
                f"and has {len(files)}.")
        return files[0] if files else None

    def counted_from_one(file: Path, columns: int, count: int, things: str) -> np.ndarray:
        values, rows = read_integers(file, columns)
        for row, column in np.argwhere((values < 1) | (values > count))[:1]:
            raise UsageError(f"{file}, row {rows[row]}, column {column + 1}: there is no {things} "
                             f"{values[row, column]}. They are counted from 1 to {count}.")
        return values - 1

    require(folder.is_dir(), f"--data {folder} is not a folder.")
    folder = find("A").parent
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


# ── This script's own
def check_setup(args: Args, observation_space: gym.Space, action_space: gym.Space) -> None:
    require_one_rollout(args)
    require_minibatches(args)
    require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")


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


def make_env(args: Args, render_mode: str | None = None) -> gym.Env:
    require(2 <= args.min_nodes <= args.max_nodes <= 64, "The sizes must obey 2 ≤ --min-nodes ≤ --max-nodes ≤ 64.")
    return shown(EachClass(args), render_mode)


def start_envs(run: "Run") -> "Envs":
    if run.args.init_from and not run.saved and run.origin["args"]["data"] != run.args.data:
        run.agent.classifier.cpu().fit(run.args.graphs, run.args.classifier_updates)  # the loaded one knew other graphs
        run.agent.to(run.device)
    if not run.args.data:
        print("The graphs are synthetic. Give --data FOLDER for real ones.")
    print(f"The classifier's accuracy on held-out graphs is {run.agent.classifier.accuracy:.3f}.")
    return Envs(run, [GraphBuilding(run.args, run.agent.classifier) for _ in range(run.args.num_envs)])


def batch_policy(agent: Agent, envs: Sequence[gym.Env], greedy: bool = True) -> Callable[[Any, Any], Any]:
    for env in envs:
        cast(EachClass, env.unwrapped).building.classifier = agent.classifier
    return lambda observations, infos: [agent.act(obs, greedy) for obs in observations]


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
