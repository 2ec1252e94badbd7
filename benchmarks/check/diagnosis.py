"""Comparing what an experiment saw with the right answer, and with the answers of known faults."""

from collections.abc import Sequence

import numpy as np

Numbers = Sequence[float]


class Diagnosis(Exception):
    pass


def show(values: Numbers) -> str:
    text = ", ".join(f"{round(float(value), 2) + 0.0:g}" for value in values)
    return text if len(values) == 1 else f"({text})"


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
