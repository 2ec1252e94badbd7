"""Refusals"""

import copy
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor


class UsageError(ValueError):
    """A mistake that the user can mend. The command line prints it without a traceback."""


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UsageError(complaint)


def require_finite(name: str, values: Any, step: int) -> None:
    if 0 in np.isfinite(values).tobytes():  # as `not all()`, and several times quicker on small arrays
        raise FloatingPointError(f"The {name} is not finite at step {step}.")


def require_memory(size: int, flags: str = "--buffer-size") -> None:
    complaint = f"This run needs at least {size / 1e9:,.1f} GB of memory, which it cannot have. Lower {flags}."
    require(not hasattr(os, "sysconf") or size < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), complaint)
    try:
        np.empty(size, np.uint8)  # touches no page, but meets a limit such as `ulimit -v`
    except MemoryError:
        raise UsageError(complaint) from None


def as_number(name: str, value: Any) -> Any:
    array = np.asarray(value.tolist() if isinstance(value, Tensor) else value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise UsageError(f"{name} must be a number, not {value!r}.")
    return array.item()


def plain(value: Any, name: str, as_json: bool = False) -> Any:
    """The value in a form that loads without pickle."""
    if type(value) in (type(None), bool, int, float, str):
        return value
    if isinstance(value, dict):
        converted = copy.copy(value) if hasattr(value, "_metadata") else {}  # a state dict has its modules' versions
        converted.update({plain(key, name): plain(item, f"{name}[{key!r}]", as_json) for key, item in value.items()})
        return converted
    if isinstance(value, list | tuple):
        return (list if as_json or isinstance(value, list) else tuple)(plain(item, name, as_json) for item in value)
    if not as_json and (torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")):
        return value if torch.is_tensor(value) else torch.from_numpy(value.copy())
    require(isinstance(value, np.ndarray | np.generic | Tensor | Path), f"{name} cannot be saved: it is {type(value)}.")
    return str(value) if isinstance(value, Path) else plain(value.tolist(), name, as_json)
