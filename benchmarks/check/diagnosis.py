"""Comparing what an experiment saw with the right answer, and with the answers of known faults."""

import traceback
from collections.abc import Sequence
from types import ModuleType

import numpy as np

Numbers = Sequence[float]


class Diagnosis(Exception):
    pass


class Unwritten(Diagnosis):
    """A function of an exercise still raises NotImplementedError."""


class Unchecked(Exception):
    """The script has changed so that a check does not apply. That is neither a pass nor a failure."""


def located(error: Exception, script: ModuleType) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script.__file__]
    place = f" at line {frames[-1].lineno}, in {frames[-1].name}" if frames else ""
    return f"{type(error).__name__}{place}: {error}"


def show(values: Numbers) -> str:
    text = ", ".join(f"{round(float(value), 2) + 0.0:g}" for value in values)
    return text if len(values) == 1 else f"({text})"


def either(*causes: str) -> str:
    """For evidence that does not tell its causes apart."""
    return "this fits several causes: " + "; or ".join(causes)


def compare(name: str, seen: Numbers, expected: Numbers, tolerance: float, faults: dict[str, Numbers],
            otherwise: str) -> str:
    """Names the fault whose known result is nearest, if that is much nearer than the right one."""
    def distance(values: Numbers) -> float:
        return float(np.abs(np.subtract(seen, values)).max())

    finding = f"{name} = {show(seen)}, expected {show(expected)}"
    if distance(expected) <= tolerance:
        return finding
    near = [fault for fault in faults if distance(faults[fault]) < distance(expected) / 2]
    raise Diagnosis(f"{finding}: {min(near, key=lambda fault: distance(faults[fault]), default=otherwise)}")
