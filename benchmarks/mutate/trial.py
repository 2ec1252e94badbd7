"""Trying one mutant: whether it changes a result, and if so whether the checker catches it."""

import contextlib
import io
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from ..check.check import Report, examine
from ..check.probe_envs import Wander
from ..check.subject import Subject
from ..check.watched import WHOLE
from .edits import Mutant

# The first has the loss whole, and the second takes the branches that flags switch on. Neither budget comes out even.
SETTINGS: list[dict[str, Any]] = [
    WHOLE | {"ent_coef": 0.1, "gae_lambda": 0.8, "buffer_size": 50, "total_timesteps": 331, "num_minibatches": 2},
    WHOLE | {"target_kl": 1e-4, "history": 2, "joint": True, "train_frequency": 2, "total_timesteps": 203}]


def results(script: Path, kinds: list[str] | None = None) -> tuple[list[str], np.ndarray]:
    """The weights, actions and values that short runs end with, and the kinds of action that they had.

    The runs start from weights of our choosing. An edit to the first weights alone is just another network.
    """
    with tempfile.TemporaryDirectory() as workspace:
        subject, found = Subject(script, Path(workspace)), []
        build, kinds = subject.module.Agent.__init__, kinds or subject.kinds

        def build_alike(agent: Any, *arguments: Any) -> None:
            build(agent, *arguments)
            torch.manual_seed(0)
            for weight in agent.parameters():
                torch.nn.init.normal_(weight, std=0.2)

        with mock.patch.object(subject.module.Agent, "__init__", build_alike):
            for kind in kinds:
                for settings in SETTINGS:
                    trained = subject.train(Wander, 0, {"actions": kind}, **settings)
                    torch.manual_seed(0)
                    np.random.seed(0)
                    found += [x.flatten() for x in torch.load(trained.folder / "checkpoint.pt")["agent"].values()]
                    found += [np.ravel(trained.action(0, state, greedy=greedy))
                              for state in range(Wander.states) for greedy in (True, False)]
                    found += [[trained.value(0, state)] for state in range(Wander.states)]
    return kinds, np.concatenate(found)


class Caught(BaseException):
    pass


class FirstFailure(Report):
    def add(self, verdict: str, name: str, finding: str) -> None:
        if verdict == "FAIL":
            raise Caught(name)


def try_mutant(mutant: Mutant, kinds: list[str], original: np.ndarray, only: list[str]) -> dict[str, Any] | None:
    """None if it changes no result beyond rounding. Otherwise whether it crashes, and the first check that it fails."""
    with tempfile.TemporaryDirectory() as workspace, contextlib.redirect_stdout(io.StringIO()):
        file, crashes = Path(workspace, mutant.script.name), False
        file.write_bytes(mutant.source())
        try:
            changed = results(file, kinds)[1]
            if changed.shape == original.shape and np.allclose(changed, original, rtol=1e-3, atol=1e-4):
                return None
        except Exception:
            crashes = True
        try:
            examine(file, 1, only, FirstFailure())
        except Caught as caught:
            return {"crashes": crashes, "caught_by": str(caught)}
    return {"crashes": crashes, "caught_by": None}
