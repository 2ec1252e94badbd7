"""Tiny runs under watch, for the experiments that need nothing to be learned."""

import functools
from pathlib import Path
from typing import Any

from .diagnosis import Unchecked
from .probe_envs import NoisyContexts, Probe
from .subject import Subject
from .watch import Watch

# Every term of every loss is switched on.
WHOLE: dict[str, Any] = {
    "autotune": True, "alpha": 0.5, "curiosity_coef": 0.1, "pretrain_fraction": 0.0, "initial_std": 1.0,
    "noisy": True, "learning_starts": 16, "batch_size": 16, "validation_fraction": 0.002}


def problems(subject: Subject) -> list[str | None]:
    """The kinds of action that the script takes, or None for its own problem."""
    return [*subject.kinds] or [None]


def watched_run(subject: Subject, kind: str | None, env: type[Probe] = NoisyContexts, updates: int = 4,
                **wishes: Any) -> tuple[Watch, Path]:
    watch = Watch(subject.module)
    with watch.hooks():
        if kind is None:
            return watch, subject.run(None, {}, updates, **WHOLE | wishes)[2]
        return watch, subject.train(env, updates, {"actions": kind}, **WHOLE | wishes).folder


@functools.lru_cache(maxsize=1)
def watches(subject: Subject) -> list[Watch]:
    """One for each kind of action."""
    found = [watched_run(subject, kind)[0] for kind in problems(subject)]
    if not all(watch.losses for watch in found):
        raise Unchecked("a short run makes no call of `backward`")
    return found
