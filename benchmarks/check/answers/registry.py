"""The table of known answers, and what their families share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..calls import Function

DRAWS = 40_000
CHANCE = 0.02  # eight standard errors of a frequency over that many draws


class Answer(NamedTuple):
    parameters: list[str]
    methods: dict[str, list[str]]
    verify: Callable[[Function], None]


ANSWERS: dict[str, Answer] = {}


def answer(parameters: str, **methods: str) -> Callable[[Callable[[Function], None]], None]:
    """Registers the answers for the function or class of the same name, which hold while it has these parameters."""
    def register(verify: Callable[[Function], None]) -> None:
        ANSWERS[verify.__name__] = Answer(parameters.split(", "), {
            method: names.split(", ") for method, names in methods.items()}, verify)

    return register


def columns(*series: list[float]) -> Tensor:
    """[steps, envs], from each environment's steps."""
    return torch.tensor(series).T.contiguous()


def repeated(row: list) -> Tensor:
    return torch.tensor([row]).repeat_interleave(DRAWS, dim=0)


def frequencies(choices: Tensor) -> Tensor:
    """Of three choices."""
    return choices.bincount(minlength=3) / DRAWS
