"""The graph explainer's scores, moves and data."""

from math import log
from typing import Any

import numpy as np

from ..calls import Function
from .registry import answer


@answer("node_logits, labels_nodes")
def class_probabilities(f: Function) -> None:
    f([[log(9), 0], [0, 0]], True).gives([0.7, 0.3])
    f([[log(9), 0], [0, 0]], False).gives([0.75, 0.25])


@answer("logits")
def likeliest_outcome(f: Function) -> None:
    # Two moves of 0.3 that build one graph beat 0.35. Two of 0.2 do not beat 0.5.
    f([[log(p) for p in row] for row in ([0.35, 0.3, 0.3, 0.05], [0.1, 0.2, 0.2, 0.5])]).gives([1, 3])


@answer("seed, count")
def motif_graphs(f: Function) -> None:
    def facts(graphs: Any) -> dict[str, Any]:
        edges, graph_of, *_ = graphs
        pairs, sizes = set(map(tuple, edges.tolist())), np.bincount(graph_of)
        return {"graphs": len(sizes), "5 to 27 nodes": 5 <= sizes.min() <= sizes.max() <= 27,
                "edges go both ways": pairs == {(j, i) for i, j in pairs},
                "edges between graphs": np.count_nonzero(np.diff(graph_of[edges])),
                "enough edges to connect": (np.bincount(graph_of[edges[:, 0]]) / 2 >= sizes - 1).all()}

    f(1, 20).has("graphs", facts, {"graphs": 20, "5 to 27 nodes": True, "edges go both ways": True,
                                   "edges between graphs": 0, "enough edges to connect": True})
