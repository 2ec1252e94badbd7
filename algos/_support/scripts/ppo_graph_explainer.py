"""This script's own"""

import math
import os
import random
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, cast

import gymnasium as gym
import networkx as nx
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import NonNegativeInt

from .. import flags
from ..above import Agent, GraphBuilding, Graphs, motif_graphs
from ..errors import require
from ..flags import require_minibatches, require_one_rollout
from ..graphs import read_graphs
from ..pictures import figure_pixels, new_figure, shown
from ..run import Run
from ..stepping import Envs


class Args(flags.Args):
    eval_every: NonNegativeInt = 16_000
    eval_episodes: NonNegativeInt = 1
    env_kwargs: ClassVar[dict[str, Any]] = {}  # the problem is in this file

    def __post_init__(self) -> None:
        self.data = self.data and os.path.abspath(self.data)  # so that the run opens from any folder

    @property
    def env_id(self) -> str:
        return Path(self.data).name if self.data else "synthetic-motifs"

    @cached_property
    def graphs(self) -> "Graphs":
        return read_graphs(Path(self.data)) if self.data else motif_graphs(self.seed)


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
