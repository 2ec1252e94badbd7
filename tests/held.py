"""What `learn` holds while it runs, read from its local variables and not from what it chooses to save."""

import contextlib
import inspect
from unittest import mock

import gymnasium as gym
import numpy as np
import torch


@contextlib.contextmanager
def at_each_turn(script, look):
    """Calls `look` with learn's variables, and the run's `agent` and `steps`, at each turn of its loop."""
    continues = script.Run.continues

    def spy(run, *args):
        frame = inspect.currentframe()
        while frame.f_code is not inspect.unwrap(script.learn).__code__:
            frame = frame.f_back
        look(frame.f_locals | {"agent": run.agent, "steps": run.steps})
        return continues(run, *args)

    with mock.patch.object(script.Run, "continues", spy):
        yield


def contents(value, path, skipped, parents=()):
    """Yields the path and a copy of every number, text and array that can be reached from the value."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        yield path, repr(value.tolist())  # as text, so that a NaN equals itself
    elif isinstance(value, bool | int | float | str | None):
        yield path, repr(value)
    elif not (inspect.isroutine(value) or isinstance(value, gym.Space) or id(value) in parents):
        parts = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(
            value, list | tuple) else getattr(value, "__dict__", {}).items()
        for place, (key, part) in enumerate(parts):
            name = key if isinstance(key, str) else place  # an optimiser's keys are its parameters
            if name not in skipped:
                yield from contents(part, f"{path}.{name}", skipped, (*parents, id(value)))
