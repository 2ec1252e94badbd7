"""This script's own"""

import math
import os
import random
import re
from collections.abc import Callable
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
from ..errors import UsageError, require
from ..flags import require_minibatches, require_one_rollout
from ..pictures import figure_pixels, new_figure, shown
from ..run import Run
from ..stepping import Envs
from ..tables import read_text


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


def episode_policy(agent: Agent, env: gym.Env, greedy: bool = True) -> Callable[[Any, dict[str, Any]], Any]:
    cast(EachClass, env.unwrapped).building.classifier = agent.classifier
    return lambda obs, info: agent.act(obs, greedy)
