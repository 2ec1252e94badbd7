"""Reads a user's prompts and preferences from JSON Lines, in TRL's layouts, and names a bad row by its line."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .chat import shared_length
from .errors import UsageError, require

Row = dict[str, Any]
REPLIES = ("chosen", "rejected")


def is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(
        isinstance(turn, dict) and isinstance(turn.get("role"), str) and isinstance(turn.get("content"), str)
        for turn in value)


def parse(line: bytes, place: str) -> Row | None:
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
    require(isinstance(row, dict), f"{place} must be one JSON object.")
    return row


def with_own_prompt(row: Row, place: str) -> Row:
    """A pair whose replies may both begin with the prompt, as one whose replies follow it."""
    chosen, rejected = (row[side] for side in REPLIES)
    require(type(chosen) is type(rejected), f"{place}: one reply is text, and the other a conversation.")
    if isinstance(chosen, str):
        if "prompt" in row:
            return row
        start = re.sub(r"\s+\S*\Z", "", chosen[:shared_length(chosen, rejected)])  # whole words, if there are any
        return row | {"prompt": start} | {side: row[side][len(start):] for side in REPLIES}
    start, prompt = chosen[:shared_length(chosen[:-1], rejected[:-1])], row.get("prompt")
    if start and (isinstance(prompt, str | None) or start[:len(prompt)] == prompt):
        row = row | {"prompt": start} | {side: row[side][len(start):] for side in REPLIES}
    require(all(row[side][-1]["role"] == "assistant" for side in REPLIES),
            f"{place}: a reply must end with a turn whose role is assistant.")
    return row | {name: as_text(row[name], role) for name, role in zip(
        ("prompt", *REPLIES), ("user", "assistant", "assistant"), strict=True) if name in row}


def as_text(value: Any, role: str) -> Any:
    """A single turn of the usual role is the same as its text."""
    is_single = isinstance(value, list) and value == [{"role": role, "content": value[0]["content"]}]
    return value[0]["content"] if is_single else value


def standardized(row: Row, place: str, columns: Mapping[str, str]) -> Row:
    row = row | {name: row[column] for name, column in columns.items() if column in row}
    is_pair = "chosen" in columns
    for name, column in columns.items():
        may_lack = name == column and (name == "answer" or (name == "prompt" and is_pair))
        require(column in row or may_lack, f"{place} has no `{column}`. Its columns are: {', '.join(row) or 'none'}. "
                f"Name the right one with --{name}-column.")
        require(name == "answer" or isinstance(row.get(name, ""), str) or is_conversation(row[name]),
                f"{place}: `{column}` must be text, or a list of turns with `role` and `content`, and not "
                f"{row.get(name)!r:.80}.")
    row = with_own_prompt(row, place) if is_pair else row
    require(row.get("prompt"), f"{place} has an empty `prompt`, or none. Its columns are: {', '.join(row)}. Name the "
            "right one with --prompt-column.")
    return row


def read_rows(file: str, columns: Mapping[str, str]) -> dict[str, Row]:
    """Each row under its place, such as "Line 3 of sums.jsonl". `columns` has the file's name for each of ours."""
    require(Path(file).is_file(), f"There is no file --data {file}.")
    rows = {}
    for number, line in enumerate(Path(file).read_bytes().splitlines(), start=1):
        place = f"Line {number} of {Path(file).name}"
        if (row := parse(line, place)) is not None:
            rows[place] = standardized(row, place, columns)
    require(rows, f"--data {file} has no rows.")
    return rows
