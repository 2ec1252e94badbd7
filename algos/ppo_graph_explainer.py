# /// script
# requires-python = ">=3.11"
# dependencies = ["torch>=2.6", "gymnasium>=1.3", "numpy", "pydantic>=2", "tyro>=1", "tensorboard", "tqdm", "filelock",
#                 "networkx>=3.2"]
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
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import gymnasium as gym
import networkx as nx
import numpy as np
import torch
from gymnasium import spaces
from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError
from torch import Tensor, nn

Fraction = Annotated[float, Field(ge=0, le=1)]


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
    """(x - mean) / (std + 1e-8), over all elements. The variance divides by n, so that one element gives 0."""
    return (x - x.mean()) / (x.std(correction=0) + 1e-8)


def softmax_log_prob_and_entropy(logits: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
    """log π(a|s) and H = -Σ_a π(a|s) log π(a|s), for π = softmax(logits [..., choices]). A logit may be -1e30."""
    log_probs = logits.log_softmax(dim=-1)
    return log_probs.gather(-1, action.unsqueeze(-1)).squeeze(-1), -(log_probs.exp() * log_probs).sum(dim=-1)


def sample_softmax(logits: Tensor) -> Tensor:
    """The Gumbel-max trick: argmax(logits - log E) with E ~ Exp(1) is a draw from the softmax."""
    return (logits - torch.empty_like(logits).exponential_().clamp_(min=1e-20).log_()).argmax(dim=-1)  # MPS can draw 0


def clipped_surrogate_loss(log_ratio: Tensor, advantage: Tensor, clip_coef: float) -> Tensor:
    """L = -E[min(ρ A, clip(ρ, 1 - ε, 1 + ε) A)], where ρ = π(a|s) / π_old(a|s). Both tensors are [batch]."""
    ratio = log_ratio.exp()
    return -torch.min(ratio * advantage, ratio.clamp(1 - clip_coef, 1 + clip_coef) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) ≈ E[ρ - 1 - log ρ], which is unbiased and never negative. log_ratio is [batch]."""
    return (log_ratio.expm1() - log_ratio).mean()


def clip_gradient(parameters: Iterable[Tensor], max_norm: float) -> None:
    """g ← g min(1, max_norm / ‖g‖), in place, for the gradient g of all the parameters together."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    scale = (max_norm / (torch.cat([gradient.flatten() for gradient in gradients]).norm() + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)


class Hyperparameters(BaseModel):
    """Trains a graph classifier, then PPO to build a typical graph of each class."""

    total_timesteps: PositiveInt = 80_000  # The budget of environment steps, summed over the environments.
    learning_rate: PositiveFloat = 3e-3  # Adam's step size, for the builders.
    anneal_lr: bool = True  # Lower the learning rate linearly to 0 over the budget.
    gamma: Fraction = 1.0  # γ, the discount. Below 1, it favours small graphs.
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards.
    num_envs: PositiveInt = 32  # N, environments stepped together.
    num_steps: PositiveInt = 32  # T, steps of each environment in a rollout.
    update_epochs: PositiveInt = 3  # K, passes over each rollout.
    num_minibatches: PositiveInt = 2  # Gradient steps of each builder in each pass.
    clip_coef: PositiveFloat = 0.2  # ε, how far the probability ratio may move from 1 and still earn credit.
    vf_coef: NonNegativeFloat = 0.5  # c1, the weight of the value loss.
    ent_coef: NonNegativeFloat = 0.005  # c2, the weight of the entropy bonus.
    max_grad_norm: PositiveFloat = 0.5  # A builder's gradient is scaled down to this length if it is longer.
    hidden_sizes: list[PositiveInt] = [32, 32, 32]  # Widths of the message-passing layers of every network.
    classifier_updates: PositiveInt = 300  # Gradient steps of the classifier, each on all its training graphs.
    min_nodes: Annotated[int, Field(ge=2)] = 5  # The fewest nodes at which a builder may stop.
    max_nodes: Annotated[int, Field(ge=2, le=64)] = 8  # The most nodes in a built graph.
    max_rings: NonNegativeInt = 2  # The most edges beyond a tree's. With no limit, graphs get denser than the data's.
    data: str | Path | None = None  # The folder of a data set in the TU format. By default, trees, cycles and stars.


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

    def __init__(self, graphs: Graphs, args: Hyperparameters, classifier: Any = None) -> None:
        require(args.min_nodes <= (n := args.max_nodes), "--min-nodes cannot exceed --max-nodes.")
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
        require(args.hidden_sizes, "--hidden-sizes needs at least one layer.")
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

    def encode(self, observations: Sequence[Any]) -> Tensor:
        return torch.from_numpy(flatten(self.observation_space, observations).astype("f")).to(self.classifier.accuracy)

    def env_actions(self, action: Tensor) -> list[int]:
        return action.tolist()

    @torch.inference_mode()
    def act_on_many(self, observations: Sequence[Any], greedy: bool = True) -> list[int]:
        logits, _ = self(self.encode(observations))
        return self.env_actions(likeliest_outcome(logits) if greedy else sample_softmax(logits))

    def act(self, obs: Any, greedy: bool = True) -> int:
        """One observation as the environment gives it, to one action as the environment takes it."""
        return self.act_on_many([obs], greedy)[0]

    @torch.inference_mode()
    def value(self, obs: Any) -> float:
        """The critic's estimate of the finished graph's probability, discounted."""
        return self(self.encode([obs]))[1].item()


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


def update(builder: nn.Module, optimizer: torch.optim.Optimizer, args: Hyperparameters, obs: Tensor, action: Tensor,
           old_log_prob: Tensor, advantage: Tensor, target: Tensor) -> dict[str, Tensor]:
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
    return {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy.mean(),
            "approx_kl": approximate_kl(log_ratio)}


def learn(run: "Run", args: Hyperparameters) -> None:
    """`run` counts steps, logs, evaluates and saves. It is below the line, where nothing affects the learning."""
    agent, size = run.agent, args.num_envs * args.num_steps
    require(args.num_minibatches <= size <= args.total_timesteps,
            f"--num-envs × --num-steps is {size}, and must lie between --num-minibatches and --total-timesteps.")
    if not run.knows_graphs:
        agent.classifier.cpu().fit(run.task, args.classifier_updates)
    print(f"The classifier's accuracy on held-out graphs is {agent.classifier.accuracy:.3f}.")
    optimizer = torch.optim.Adam(agent.to(run.device).builders.parameters(), args.learning_rate, eps=1e-5, fused=True)

    with run.training(optimizer=optimizer):
        envs = Envs([GraphBuilding(run.task, args, agent.classifier) for _ in range(args.num_envs)], agent,
                    run.note_step)
        while run.continues(size):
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
                count = min(args.num_minibatches, int(rows.sum()))
                for minibatch in minibatches([x[None] for x in batch], args.update_epochs, count):
                    losses = update(builder, optimizer, args, *minibatch)
            run.log(losses)


def random_graphs_like(data: Graphs, args: Hyperparameters, adjacency: np.ndarray, count: int = 50) -> list[Any]:
    """Graphs with as many nodes and edges, from random legal moves. A node's type is as likely as in the data."""
    size, generator, graphs = len(adjacency), random.Random(0), list[Any]()
    building, shares = GraphBuilding(data, args), np.bincount(data.types) / len(data.types)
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

    def __init__(self, graphs: Graphs, args: Hyperparameters, classifier: Any) -> None:
        self.building = GraphBuilding(graphs, args, classifier)
        self.graphs_like = partial(random_graphs_like, graphs, args)
        self.names, self.type_names = graphs.class_names, graphs.type_names
        self.observation_space, self.action_space = self.building.observation_space, self.building.action_space

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict[str, Any]]:
        self.built, self.probabilities, self.chances = list[Any](), list[float](), list[float]()
        return self.building.reset(options={"target": 0})

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict[str, Any]]:
        building, (obs, probability, finished, _, info) = self.building, self.building.step(action)
        if finished:
            self.built.append(building.graph())
            others = self.graphs_like(self.built[-1][1]) or self.built[-1:]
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

    def sketch(self) -> tuple[str, dict[str, Any]]:
        """The kind of picture that shows it, and what is in that."""
        return "graphs", {"graphs": [*self.built, self.building.graph()], "class_names": self.names,
                          "type_names": self.type_names,
                          "scores": [*zip(self.probabilities, self.chances, strict=True)]}


# ═════════════════════════════════ The algorithm ends here. Run support follows. ═════════════════════════════════
import contextlib
import importlib.util
import json
import math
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

SCRIPT = "ppo_graph_explainer"  # written into checkpoints, so that a renamed copy still opens them
PROGRESS = ("steps", "train_seconds", "eval_returns", "metrics", "eval_step", "recent_returns")  # what a Run saves


class Args(Hyperparameters, extra="forbid", allow_inf_nan=False):
    seed: Annotated[int, Field(ge=0, le=2**62)] = 1  # The same seed gives the same run on a CPU.
    run_dir: str | Path | None = None  # The folder to write; by default a new one under runs/.
    resume: str | Path | None = None  # Continue this run folder with its saved settings.
    init_from: str | Path | None = None  # Start a new run from the agent of this run folder or .pt file.
    play: str | None = None  # Evaluate this run folder or .pt file instead of training.
    render: bool = False  # With --play: show the episodes in a window.
    video: str | None = None  # With --play: write the first episode to this .gif or .mp4 file.
    eval_every: NonNegativeInt = 16_000  # Steps between evaluations; 0 evaluates only at the end.
    eval_episodes: Annotated[int, Field(ge=0, le=10**6)] = 1  # Episodes in an evaluation; 0 never evaluates.
    eval_envs: NonNegativeInt = 1  # Episodes played side by side, for environments that share no state.
    eval_greedy: bool = True  # Take the best action in evaluation and --play, and not a sampled one.
    stop_return: float | None = None  # Stop at this mean return of an evaluation or, with none, of 100 episodes.
    checkpoint_every: NonNegativeFloat = 60.0  # Seconds between checkpoints.
    device: str = "auto"  # cpu, cuda, cuda:N, mps, or auto, which takes a GPU only for layers of 512 or wider.
    num_threads: Annotated[int, Field(ge=1, le=1024)] = 1  # CPU threads for PyTorch. More slow runs side by side.

    def model_post_init(self, context: Any) -> None:  # so that the run opens from any folder
        vars(self).update({name: os.path.abspath(path) for name, path in self if name.endswith("data") and path})

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-motifs"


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


def read_task(args: Args) -> Graphs:
    if not args.data:
        print("The graphs are synthetic. Give --data FOLDER for real ones.")
    return Graphs(**extra("graphs").read_graphs(Path(args.data))) if args.data else motif_graphs(args.seed)


def env_maker(args: Args, graphs: Graphs, agent: Agent | None) -> Callable:
    def make(render_mode: str | None = None) -> gym.Env:
        env = gym.wrappers.TimeLimit(EachClass(graphs, args, agent and agent.classifier), 10**6)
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
        self.make, self.stamp = env_maker(args, task, self.agent), DataStamp(task[:4] if args.data else [])
        self.returns, self.lengths = np.zeros((2, args.num_envs))
        self.knows_graphs = bool(self.saved) or origin.get("args", {}).get("data", "") == args.data  # the classifier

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
