"""The graph builder's rules, its black box, and the TU format."""

from pathlib import Path
from unittest import mock

import imageio.v3
import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from kit import checkpoint


@pytest.fixture(scope="module")
def explainer(copies):
    return copies("ppo_graph_explainer")


def write_graphs(**changes):
    """Ten paths of three nodes. In those of class 7, the ends are of type 2, which never has two neighbours."""
    parts = {"A": "".join(f"{i}, {i + 1}\n{i + 1}, {i + 2}\n" for i in range(1, 31, 3)),
             "graph_indicator": "".join(f"{graph}\n" * 3 for graph in range(1, 11)), "graph_labels": "-1\n7\n" * 5,
             "node_labels": "0\n0\n0\n2\n0\n2\n" * 5} | changes
    Path("set").mkdir(exist_ok=True)
    for part, text in parts.items():
        Path(f"set/S_{part}.txt").write_text(text)
    return "set"


def test_the_network_ignores_the_order_of_nodes_and_takes_sparse_graphs(explainer):
    gin, x = explainer.GIN(2, [4, 4]), torch.rand(5, 2)
    adjacency, order = torch.tensor(nx.to_numpy_array(nx.bull_graph())).float(), torch.randperm(5)
    torch.testing.assert_close(gin(x[order], adjacency[order][:, order]), gin(x, adjacency.to_sparse())[order])


def test_any_legal_moves_build_a_connected_graph_within_the_limits(explainer):
    classifier = mock.Mock(probabilities=lambda nodes, adjacency: torch.tensor([0.25, 0.75]))
    args = explainer.Args(data=write_graphs(), min_nodes=3, max_nodes=6)
    env = explainer.GraphBuilding(explainer.read_task(args), args, classifier)

    @given(st.randoms(use_true_random=False), st.integers(0, 1))
    def holds(generator, target):
        obs, ended, total = env.reset(options={"target": target})[0], False, 0
        while not ended:
            obs, reward, ended, _, _ = env.step(generator.choice(np.flatnonzero(obs["legal"]).tolist()))
            total += reward
        nodes, adjacency = env.graph()
        assert nx.is_connected(nx.from_numpy_array(adjacency)) and not adjacency.trace() and 3 <= len(nodes) <= 6
        assert (adjacency.sum(axis=1) <= nodes @ [2, 1]).all() and total == [0.25, 0.75][target]

    holds()


def test_random_graphs_have_the_size_of_the_built_one(explainer):
    graphs = explainer.random_graphs_like(explainer.motif_graphs(1), explainer.Args(),
                                          nx.to_numpy_array(nx.cycle_graph(6)))
    assert [(len(nodes), adjacency.sum()) for nodes, adjacency in graphs] == [(6, 12)] * 50
    assert len({adjacency.tobytes() for _, adjacency in graphs}) > 25


@pytest.mark.slow
def test_a_tu_set_is_classified_frozen_and_explained(explainer):
    flags = {"data": write_graphs(), "classifier_updates": 150, "min_nodes": 3, "max_nodes": 3}
    explainer.tiny_run(**flags)
    before = checkpoint()["agent"]
    metrics = explainer.resume(total_timesteps=1600)["metrics"]
    changed = {name.split(".")[0] for name, saved in checkpoint()["agent"].items() if not saved.equal(before[name])}
    assert changed == {"builders"} and metrics["classifier_accuracy"] == 1
    assert len(metrics["class_probability"]) == 2 and min(metrics["class_probability"]) > 0.9
    assert imageio.v3.imread("run/graphs.png").std() > 0


def test_a_resume_refuses_changed_graphs(explainer):
    explainer.tiny_run(data=write_graphs(), min_nodes=3, max_nodes=3, eval_episodes=0)
    write_graphs(graph_labels="7\n-1\n" * 5)
    assert "began with" in explainer.cli("--resume", "run").err


def test_a_warm_start_on_other_graphs_fits_the_classifier_to_them(explainer):
    flags = {"classifier_updates": 150, "min_nodes": 3, "max_nodes": 3, "eval_episodes": 0}
    explainer.tiny_run(data=Path(write_graphs()).rename("first_set"), run_dir="first", **flags)
    explainer.tiny_run(data=write_graphs(graph_labels="7\n-1\n" * 5), init_from="first", **flags)
    path = np.eye(2)[[0, 0, 0]], nx.to_numpy_array(nx.path_graph(3))
    assert [explainer.load_agent(run).classifier.probabilities(*path).argmax() for run in ("first", "run")] == [0, 1]
