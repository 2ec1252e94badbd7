"""Holding each of a script's pure functions to its known answers."""

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

from ..dev.stamp import LINE
from ..scripts import all_scripts
from .answers import ANSWERS
from .calls import Function, parameters_of
from .diagnosis import Diagnosis, Unchecked

# Any network will do, so its builder has no right answer. Loops and updates are judged by the experiments.
NOT_MATHEMATICS = {
    "tanh_mlp", "relu_mlp", "conv_net", "layer_norm_mlp", "make_policy", "train", "learn", "ppo_update", "ppo_step",
    "validate", "collect_rollout", "collect_joint_rollout", "collect_masked_rollout", "collect_scored_rollout",
    "collect_sequences"}


def pure_functions(path: Path) -> list[str]:
    """With the classes that have known answers."""
    above = ast.parse(path.read_bytes().partition(LINE.encode())[0])
    return [node.name for node in above.body if isinstance(node, ast.FunctionDef | ast.ClassDef) and (
        node.name in ANSWERS if isinstance(node, ast.ClassDef) else node.name not in NOT_MATHEMATICS)]


def verify(script: ModuleType, name: str, seed: int) -> None:
    if not callable(getattr(script, name, None)):
        raise Unchecked("no function of this name")
    if name not in ANSWERS:
        raise Unchecked("no known answer")
    function, answer = Function(script, name), ANSWERS[name]
    if function.parameters != answer.parameters:
        raise Unchecked(f"it takes ({', '.join(function.parameters)}), not ({', '.join(answer.parameters)})")
    for method, expected in answer.methods.items():
        if not hasattr(function.run, method) or parameters_of(getattr(function.run, method))[1:] != expected:
            raise Unchecked(f"it has no method {method}({', '.join(expected)})")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        answer.verify(function)


def findings(script: ModuleType, seed: int = 1) -> Iterator[tuple[str, Diagnosis | Unchecked | None]]:
    """For each function of the script, and of the one that it is a copy of: its name, and None if it is right."""
    originals = [path for path in all_scripts() if path.stem == getattr(script, "SCRIPT", None)]
    paths = [Path(inspect.getfile(script)), *originals]
    for name in dict.fromkeys(name for path in paths for name in pure_functions(path)):
        try:
            verify(script, name, seed)
        except (Diagnosis, Unchecked) as finding:
            yield name, finding
        else:
            yield name, None
