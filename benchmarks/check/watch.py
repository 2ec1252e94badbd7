"""Watching the backward passes, the optimisers and the calls of a tiny run, without changing what they do."""

import contextlib
import functools
import inspect
import math
import re
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from .answers import ANSWERS
from .calls import parameters_of


@dataclass
class History:
    """What became of one parameter."""

    first: Tensor
    latest: Tensor
    reached: bool = False  # a backward pass gave it a gradient
    pushed: bool = False  # that was not zero
    stepped: bool = False
    spent: bool = False  # a step has used the gradient that it holds
    mixed: bool = False  # and a later one was added to that
    stale: bool = False  # and the sum was used too


def leaves(losses: Any) -> set[Tensor]:
    """The parameters that one loss or several depend on."""
    found, seen = set[Tensor](), set[Any]()
    nodes: list[Any] = [loss.grad_fn for loss in ([losses] if isinstance(losses, Tensor) else losses)]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
            if isinstance(getattr(node, "variable", None), nn.Parameter):
                found.add(node.variable)
    return found


@dataclass
class Watch:
    script: ModuleType
    histories: dict[Tensor, History] = field(default_factory=dict)
    names: dict[Tensor, str] = field(default_factory=dict)
    optimized: set[Tensor] = field(default_factory=set)
    losses: list[float] = field(default_factory=list)
    gradients: list[float] = field(default_factory=list)  # the squared length of each loss's
    calls: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))  # their arguments
    rates: dict[Any, list[float]] = field(default_factory=lambda: defaultdict(list))  # of each optimiser's steps
    outputs: dict[nn.Module, list[Any]] = field(default_factory=lambda: defaultdict(list))
    networks: dict[str, nn.Module] = field(default_factory=dict)  # by the names of their variables

    def history(self, parameter: Tensor) -> History:
        if parameter not in self.histories:
            self.histories[parameter] = History(parameter.detach().clone(), parameter.detach().clone())
        return self.histories[parameter]

    def moved(self, parameter: Tensor) -> bool:
        return not torch.equal(parameter, self.history(parameter).first)

    def learn_names(self) -> None:
        """From the variables of the script's functions that are running, so that a finding uses the user's words."""
        stack = traceback.walk_stack(inspect.currentframe())
        frames = [frame for frame, _ in stack if frame.f_globals is vars(self.script)]
        for frame in reversed(frames):  # the first name stays: `agent.critic`, not a loop's `network`
            for variable, value in frame.f_locals.items():
                named = dict(value.named_parameters(variable)) if isinstance(value, nn.Module) else {variable: value}
                if isinstance(value, nn.Module):
                    self.networks.setdefault(variable, value)
                for name, parameter in named.items():
                    if isinstance(parameter, nn.Parameter):
                        self.names.setdefault(parameter, name)

    def note_steps(self) -> None:
        """By the weights themselves, since not every step is a torch optimiser's."""
        for parameter, history in self.histories.items():
            if not torch.equal(parameter, history.latest):
                history.latest = parameter.detach().clone()
                history.stepped, history.spent, history.stale = True, True, history.stale or history.mixed
            if parameter.grad is None or not parameter.grad.any():
                history.spent = history.mixed = False

    def backward(self, backward: Any, losses: Any, *more: Any, **options: Any) -> None:
        self.learn_names()
        for parameter in self.names:
            self.history(parameter)
        self.note_steps()
        before = {parameter: None if parameter.grad is None else parameter.grad.clone() for parameter in leaves(losses)}
        self.losses.append(losses.sum().item() if isinstance(losses, Tensor) else sum(x.sum().item() for x in losses))
        backward(losses, *more, **options)
        self.gradients.append(math.fsum(x.grad.square().sum().item() for x in before if x.grad is not None))
        for parameter, old in before.items():
            if (new := parameter.grad) is not None:
                history = self.history(parameter)
                history.reached, history.pushed = True, history.pushed or bool(new.any())
                history.mixed |= history.spent and old is not None and not torch.equal(old, new)

    def before_step(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        """A gradient may be too small to move a weight, and that is still a step."""
        self.rates[optimizer].append(float(optimizer.param_groups[0].get("lr", math.nan)))
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.grad.any() and group.get("lr", 1):
                    self.history(parameter).stepped = True

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        backward, add_group = torch.autograd.backward, torch.optim.Optimizer.add_param_group

        def add_watched_group(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> None:
            add_group(optimizer, group)
            self.optimized.update(optimizer.param_groups[-1]["params"])

        with (mock.patch.object(torch.autograd, "backward", lambda *a, **k: self.backward(backward, *a, **k)),
              mock.patch.object(torch.optim.Optimizer, "add_param_group", add_watched_group),
              register_optimizer_step_pre_hook(self.before_step),
              register_module_forward_hook(lambda module, _, output: self.outputs[module].append(output)),
              mock.patch.dict(vars(self.script), {name: self.recorded(name) for name in self.known_functions()})):
            yield
        self.note_steps()

    def known_functions(self) -> list[str]:
        """Those that have the parameters that their known answers were written for."""
        return [name for name, answer in ANSWERS.items() if inspect.isfunction(function := vars(self.script).get(name))
                and parameters_of(function) == answer.parameters]

    def recorded(self, name: str) -> Callable[..., Any]:
        function = getattr(self.script, name)
        signature = inspect.signature(function)

        @functools.wraps(function)
        def record(*inputs: Any, **named: Any) -> Any:
            self.calls[name].append(signature.bind(*inputs, **named).arguments)
            return function(*inputs, **named)

        return record

    def arguments(self, parameter: str) -> list[Any]:
        """All that the known functions were given under that name."""
        return [call[parameter] for calls in self.calls.values() for call in calls if parameter in call]

    def is_noisy(self) -> bool:
        """Whether a network gives other outputs for the same input and weights."""
        return any(re.search("Dropout|BatchNorm|Noisy|Spectral", type(module).__name__) for module in self.outputs)
