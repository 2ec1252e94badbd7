"""Reads a data set of graphs in the TU format."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from .errors import UsageError, require
from .tables import read_text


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


def read_graphs(folder: Path) -> dict[str, Any]:
    """From NAME_A.txt, NAME_graph_indicator.txt, NAME_graph_labels.txt and maybe NAME_node_labels.txt.

    Gives the `edges` in both directions, each node's graph (`graph_of`) and type (`types`), and the graphs' `classes`.
    All are counted from 0. `type_names` and `class_names` are the numbers that the files have for them.
    """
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
    both_ways = np.unique(np.vstack([edges, np.flip(edges, axis=1)]), axis=0)
    return {"edges": both_ways, "graph_of": graph_of, "types": types, "classes": classes,
            "type_names": list(map(str, type_names)), "class_names": list(map(str, class_names))}
