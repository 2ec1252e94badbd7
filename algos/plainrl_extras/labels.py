"""Reads multi-label examples from CSV or ARFF, and prints predicted labels as CSV."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast
from xml.etree import ElementTree

import numpy as np
import torch
from torch import Tensor

from .errors import UsageError, require
from .tables import (
    MISSING,
    NUMERAL,
    TRUTHS,
    as_numbers,
    folded,
    import_pandas,
    matching,
    read_csv,
    read_text,
    require_cells,
    require_distinct,
    require_numbers,
)


def read_arff(file: Path) -> Any:
    """Dense or sparse, as `read_csv` gives a table."""
    try:
        import arff
    except ImportError as error:
        raise UsageError("Reading ARFF needs: pip install liac-arff") from error
    pandas, text = import_pandas(), read_text(file).replace("\t", " ")
    head, *body = re.split(r"(?im)^ *@data.*\n", text, maxsplit=1)
    rows = [number for number, line in enumerate("".join(body).split("\n"), start=head.count("\n") + 2)
            if line.strip()[:1] not in ("", "%")]
    require(len(rows) * head.count("\n") <= 3e7, f"{file} is over the limit of 30 million cells.")
    try:
        content = arff.loads(re.sub(r"(?im)^( *@attribute .* )integer *$", r"\1numeric", text))  # or 0.5 would be 0
    except (arff.ArffException, ValueError, IndexError) as error:
        try:
            reason = str(error)
        except (TypeError, ValueError):  # the library cannot word an error in a line that has a %
            reason = f"{type(error).__name__} at line {getattr(error, 'line', '?')}."
        raise UsageError(f"{file} is not valid ARFF: {reason[:200]}") from error
    kinds = {re.sub(r"\\(['\"%])", r"\1", name): kind for name, kind in content["attributes"]}
    cells = pandas.DataFrame(content["data"], rows, list(kinds), object).fillna("").astype(str)
    cells.attrs = {"separator": ",", "relation": content["relation"], "categories": {
        name: tuple(dict.fromkeys(filter(None, kind))) for name, kind in kinds.items()
        if isinstance(kind, list) and not {word.lower() for word in kind if word} <= {"0", "1", *TRUTHS}}}
    return cells


def read_cells(file: Path) -> Any:
    cells = read_arff(file) if file.suffix.lower() == ".arff" else read_csv(file)
    require_distinct(file, cells.columns)
    return cells


def column_named(file: Path, cells: Any, name: str) -> str:
    require(found := matching(name, cells.columns), f"{file} has no column named {name}.")
    return str(found)


def label_names(file: Path, cells: Any, labels: Sequence[str], num_labels: int) -> Sequence[str]:
    """From the flags; or else a Mulan XML file in the same folder; or else a MEKA header, which is often stale."""
    if labels or num_labels:
        require(not (labels and num_labels), "Give --labels or --num-labels, not both.")
        return labels or list(cells.columns[-num_labels:])
    lists = {}
    for path in sorted(file.parent.glob("[!.]*.[xX][mM][lL]")):
        own = file.stem.lower().startswith(path.stem.lower())
        try:
            tree = ElementTree.fromstring(read_text(path).strip())
        except (ElementTree.ParseError, UsageError) as error:
            require(not own, f"{path} is not valid XML: {error}")
            continue
        names = [label.get("name", "") for label in tree.iterfind(".//{*}label")]
        if names and (own or all(matching(name, cells.columns) for name in names)):
            lists[path.name] = names
    require(len({frozenset(names) for names in lists.values()}) < 2,
            f"{' and '.join(lists)} name different labels for {file}. Choose with --labels or --num-labels.")
    if lists:
        return next(iter(lists.values()))
    meka = re.search(r"-C\s+(-?[1-9]\d*)", cells.attrs.get("relation", ""))
    require(meka, f"Which columns of {file} are labels? Give --labels NAME... or --num-labels N.")
    count = int(cast(Any, meka)[1])
    return list(cells.columns[:count] if count > 0 else cells.columns[count:])


def feature_names(file: Path, cells: Any, name: str) -> list[str]:
    """A column of numbers is one feature. A category is one for each of its values, such as colour=red."""
    counts = Counter(cell for cell in cells[name].tolist() if cell not in MISSING)
    words = [cell for cell in counts if not re.fullmatch(NUMERAL, cell)]
    values = cells.attrs.get("categories", {}).get(name)
    mostly_words = 2 * sum(counts[word] for word in words) > counts.total()
    if not values and mostly_words and {*map(str.lower, words)} - set(TRUTHS):
        values = sorted({folded(cell): cell for cell, _ in counts.most_common()[::-1]}.values())
        require(len(values) <= min(1000, len(cells) / 2), f'{file}, column {name}: {len(values)} texts such as '
                f'"{words[0][:40]}" are too many for a category. Leave it out with --ignore-columns "{name}".')
    return [f"{name}={value}" for value in values] if values else [name]


def as_examples(file: Path, cells: Any, features: Sequence[str], labels: Sequence[str]) -> tuple[Tensor, Tensor]:
    """[examples, features] and [examples, labels].

    A missing number is NaN. A category that is missing, or new, has 0 for each of its known values.
    """
    require(len(cells), f"{file} has no examples.")
    categories: dict[str, list[str]] = {}
    for feature in features:
        heads = [feature[:sign.start()] for sign in re.finditer("=", feature)]
        if feature not in cells.columns and (head := next((x for x in heads if matching(x, cells.columns)), None)):
            categories.setdefault(head, []).append(feature[len(head) + 1:])
    for name, values in categories.items():
        column = cells[column_named(file, cells, name)]
        column = column.map({cell: matching(cell, values) for cell in column.unique()})
        cells = cells.assign(**{f"{name}={value}": (column == value).astype(str) for value in values})
    cells = cells[[column_named(file, cells, name) for name in (*features, *labels)]]
    numbers = as_numbers(file, cells)
    require_cells(file, cells.iloc[:, len(features):], ~np.isin(numbers[:, len(features):], (0, 1)),
                  "is neither 0 nor 1, as a label must be.")
    require_numbers(file, cells, numbers)
    table = torch.tensor(numbers, dtype=torch.float)
    return table[:, :len(features)], table[:, len(features):]


def read_examples(file: Path, labels: Sequence[str] = (), num_labels: int = 0, ignore_columns: Sequence[str] = (),
                  ignore_row_numbers: bool = True) -> tuple[tuple[Tensor, Tensor], dict[str, list[str]]]:
    """A training file's features and labels, and the names of their columns."""
    cells = read_cells(file)
    row_numbers = list(cells.filter(regex=r"^Unnamed: [\d.]+$")) if ignore_row_numbers else []
    cells = cells.drop(columns=[column_named(file, cells, name) for name in ignore_columns] + row_numbers)
    wanted = {column_named(file, cells, name) for name in label_names(file, cells, labels, num_labels)}
    for name in sorted(wanted.intersection(cells.attrs.get("categories", ()))):
        raise UsageError(f"{file}: the label {name} needs the values 0 and 1, or yes and no.")
    labels = [name for name in cells.columns if name in wanted]
    features = [feature for name in cells.columns if name and name not in wanted  # a nameless one counts the rows
                for feature in feature_names(file, cells, name)]
    require(features, f"{file} has no column left for features: all {len(labels)} would be labels.")
    return as_examples(file, cells, features, labels), {"features": features, "labels": labels}


def read_columns(file: Path, features: Sequence[str], labels: Sequence[str] = ()) -> tuple[Tensor, Tensor]:
    """Another file's examples, in the columns that `read_examples` named for the training file."""
    return as_examples(file, read_cells(file), features, labels)


def same_columns(ours: dict[str, list[str]], theirs: dict[str, list[str]]) -> bool:
    return folded(str(ours)) == folded(str(theirs))


def print_labels(names: Sequence[str], predicted: Tensor) -> None:
    """As CSV. A name such as =1+1 gets a ' before it, or a spreadsheet would run it as a formula."""
    header = [re.sub(r"^(?=[=+\-@\t\r])", "'", name) for name in names]
    csv.writer(sys.stdout, lineterminator="\n").writerows([header, *predicted.int().tolist()])
