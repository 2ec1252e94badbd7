"""The experiment on state that a resume loses."""

import inspect
import pickle
import random
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..run.jobs import read_json
from .diagnosis import Diagnosis, Unchecked
from .probe_envs import Lottery
from .subject import Subject
from .watched import WHOLE

BREAK = 4  # the turn of the loop
SETTINGS: dict[str, Any] = WHOLE | {"learning_starts": 0, "noise_theta": 1.0, "longest_hold": 1, "norm_obs": False}


def frozen(value: Any) -> bytes | None:
    """For comparing a variable's state. None for one that holds no numbers."""
    if isinstance(value, torch.Tensor):
        return pickle.dumps(value.tolist())
    if hasattr(value, "state_dict") or isinstance(value, dict | list | tuple):
        state = value.state_dict() if hasattr(value, "state_dict") else value
        return pickle.dumps([frozen(part) for part in (state.values() if isinstance(state, dict) else state)])
    return pickle.dumps(value) if isinstance(value, int | float | np.ndarray) else None


class Turns:
    """Gives each turn of the loop the same random numbers in every run, and notes learn's variables at the break."""

    def __init__(self, subject: Subject, interrupt: bool) -> None:
        self.subject, self.interrupt, self.steps = subject, interrupt, list[int]()
        self.variables: list[dict[str, bytes | None]] = []

    def __call__(self, run: Any) -> None:
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(run.steps)
        self.steps.append(run.steps)
        if len(self.steps) in (BREAK + 1, BREAK + 2) and self.interrupt:
            frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())
                      if frame.f_globals is vars(self.subject.module) and frame.f_code.co_name == "learn"]
            self.variables.append({name: frozen(x) for frame in frames for name, x in frame.f_locals.items()})
            run.status = "stopped" if len(self.steps) == BREAK + 1 else run.status


def last_weights(folder: Path) -> bytes | None:
    return frozen(torch.load(folder / "checkpoint.pt", weights_only=True)["agent"])


def resume(subject: Subject) -> str:
    """Episodes last one step and noise is not carried over, since a resume starts both afresh."""
    def trained(turns: Turns) -> Path:
        with subject.each_turn(turns):
            folder = subject.train(Lottery, 8, **SETTINGS).folder
            if turns.interrupt:
                env_id = read_json(folder / "config.json")["env_id"]
                subject.quietly_train(subject.module.Args(resume=str(folder), env_id=env_id))
        return folder

    whole, broken = last_weights(trained(Turns(subject, False))), Turns(subject, True)
    if last_weights(trained(broken)) == whole and len(broken.variables) == 2:
        return "a run that is stopped and resumed ends with the weights of one that is not"
    if len(broken.variables) != 2 or last_weights(trained(Turns(subject, False))) != whole:
        raise Unchecked("two runs from one seed differ, or the loop does not ask `run.continues`")
    before, after = broken.variables
    lost = [name for name in after if before.get(name) != after[name] and name not in ("losses", "noise", "upcoming")]
    raise Diagnosis("a run that is stopped and resumed ends with other weights than one that is not. "
                    + (f"It does not get back: {', '.join(lost)}. " if lost else "")
                    + "Give what must last to run.training(...), as an object with a state_dict")
