"""Markdown tables that also read well in a terminal, and text that stays text in them."""

import csv
import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..run.files import cleared


def printable(text: str) -> str:
    """With line breaks and other control characters spelled out, as in a Python string."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def markdown_text(text: str) -> str:
    """For a cell of `markdown_table`, which sees to the pipes. An underscore inside a word is harmless."""
    text = html.escape(printable(text), quote=False).replace("~", "&#126;").replace("$", "&#36;")
    return re.sub(r"[\\`*\[\]]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def csv_cell(value: object) -> object:
    """NaN is an empty cell. Text that a spreadsheet would take for a formula gets the quote that marks it as text."""
    if isinstance(value, str):
        return "'" + value if re.match(r"[\t\r\n]|\s*[=+\-@]", value) else value
    return "" if value != value else value


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with cleared(path).open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows({name: csv_cell(value) for name, value in row.items()} for row in rows)


def markdown_table(rows: Sequence[Mapping[str, object]]) -> str:
    cells = [list(rows[0]), *([str(value).replace("|", "\\|") for value in row.values()] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells)


def figure(value: float) -> str:
    """A return with enough digits for its size."""
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"
