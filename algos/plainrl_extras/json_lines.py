"""Reads a user's prompts and completions from JSON Lines, and names a bad row by its line."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .errors import UsageError, require


def is_conversation(prompt: Any) -> bool:
    return isinstance(prompt, list) and bool(prompt) and all(
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and isinstance(turn.get("content"), str)
        for turn in prompt)


def parse(line: bytes, place: str, columns: Sequence[str]) -> dict[str, Any] | None:
    """None for a blank line."""
    try:
        if not (text := line.decode("utf-8-sig").strip()):
            return None
        row = json.loads(text)
        json.dumps(row, ensure_ascii=False).encode()  # an escape may hold half a character
    except UnicodeError:
        raise UsageError(f"{place} is not UTF-8 text. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{place} is not JSON: {getattr(error, 'msg', error)}. Each line must hold one whole "
                         "object.") from None
    require(isinstance(row, dict), f"{place} must be one JSON object, with {', '.join(columns)}.")
    for name in columns:
        require(name in row, f"{place} has no `{name}`. It has: {', '.join(row) or 'nothing'}.")
        require(isinstance(row[name], str) or (name == "prompt" and is_conversation(row[name])),
                f"{place}: `{name}` must be text, not {row[name]!r:.80}.")
    require(row["prompt"], f"{place} has an empty `prompt`.")
    return row


def read_rows(file: str, columns: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Each row under its place, such as "Line 3 of sums.jsonl". `columns`, `prompt` among them, must hold text."""
    require(Path(file).is_file(), f"There is no file --data {file}.")
    rows = {}
    for number, line in enumerate(Path(file).read_bytes().splitlines(), start=1):
        place = f"Line {number} of {Path(file).name}"
        if row := parse(line, place, columns):
            rows[place] = row
    require(rows, f"--data {file} has no rows.")
    return rows
