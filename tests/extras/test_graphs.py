"""Graphs in the TU format, as Windows, NumPy and PyTorch Geometric save them."""

from pathlib import Path

import numpy as np
import pytest
from tu_graphs import write_graphs

from algos.plainrl_extras.graphs import read_graphs


def test_a_tu_set_from_windows_is_the_same_set():
    clean = read_graphs(Path(write_graphs()))
    assert (len(clean["edges"]), clean["class_names"], clean["type_names"]) == (40, ["-1", "7"], ["0", "2"])
    for file in list(Path("set").iterdir()):
        file.write_bytes(("\ufeff" + file.read_text().replace(", ", ";").replace("\n", "\r\n\r\n")).encode())
        file.rename(file.with_name(file.name.upper()))
    np.testing.assert_equal(read_graphs(Path("set")), clean)


@pytest.mark.parametrize(("changes", "words"), [
    ({"A": "1, 2\n\n2, 31\n"}, "S_A.txt, row 3, column 2: there is no node 31"), ({"A": "1, 4\n"}, "different graphs"),
    ({"A": "1, x\n"}, "row 1, column 2"), ({"A": "1\n"}, "needs 2"), ({"node_labels": "1\n"}, "1 rows, for 30 nodes"),
    ({"graph_labels": "1\n" * 10}, "1 classes"), ({"graph_labels": "1\n2\n" * 6}, "graph 11 no node")])
def test_an_unusable_tu_set_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        read_graphs(Path(write_graphs(**changes)))


@pytest.mark.parametrize("folder", ["root", "root/S", "root/S/raw"])
def test_graphs_from_savetxt_in_a_raw_folder(folder):
    Path("root/S/raw").mkdir(parents=True)
    parts = {"A": np.arange(1, 13).reshape(6, 2), "graph_indicator": np.repeat(range(1, 7), 2),
             "graph_labels": [1, -1] * 3}
    for part, values in parts.items():
        np.savetxt(f"root/S/raw/S_{part}.txt", values, header=part)
    graphs = read_graphs(Path(folder))
    assert graphs["class_names"] == ["-1", "1"] and graphs["edges"][:3].tolist() == [[0, 1], [1, 0], [2, 3]]
    np.savetxt("root/S/raw/S_graph_labels.txt", [1, 0.5] * 3)
    with pytest.raises(ValueError, match=r"row 2, column 1: 0\.5 is not a whole number"):
        read_graphs(Path(folder))
