"""The fields of a run's JSON files that a report relies on, and what each must be."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..run.jobs import read_json

Rule = Callable[[Any], bool]


class DamagedRun(ValueError):
    pass


def text(value: Any) -> bool:
    return isinstance(value, str)


def number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300  # which NaN is not


def list_of(rule: Rule) -> Rule:
    return lambda value: isinstance(value, list) and all(map(rule, value))


def optional(rule: Rule) -> Rule:
    return lambda value: value is None or rule(value)


FIELDS: dict[str, dict[str, Rule]] = {
    "config.json": {"script": text, "seed": number, "file": optional(text), "env_id": optional(text),
                    "env_kwargs": optional(lambda value: isinstance(value, dict)), "total_timesteps": optional(number)},
    "result.json": {"status": text, "steps": number, "train_seconds": number, "eval_returns": list_of(number)},
    "job.json": {"label": optional(text), "varied": optional(list_of(text))}}


def read_fields(file: Path) -> dict[str, Any]:
    """Empty if there is no such file: a run has no result until it ends, and no job unless the harness started it."""
    if not os.path.lexists(file):
        return {}
    content = read_json(file)
    wrong = [name for name, rule in FIELDS[file.name].items() if not rule(content.get(name))]
    if wrong or not content:
        raise DamagedRun(f"{file} is damaged or is not a run's" + (f" (see {', '.join(wrong)})" if content else ""))
    return content
