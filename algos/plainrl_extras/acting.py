"""Runs a policy, from the raw observation to the sampled action, as one compiled function."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch._inductor
from torch import Tensor, fx
from torch.fx.experimental.proxy_tensor import make_fx

from .frozen import Reads

OPTIONS = {"cpp_wrapper": True, "fallback_random": True, "size_asserts": False}


def weights_as_inputs(graph: fx.GraphModule) -> list[Tensor]:
    """Makes the tensors that the graph holds its last inputs, or the compiler would take them for constants."""
    nodes, held = list(graph.graph.nodes), []
    last_input = [node for node in nodes if node.op == "placeholder"][-1]
    for node in nodes:
        node.meta.clear()
        if node.op == "get_attr":
            held.append(getattr(graph, node.target).detach())  # which still follows changes in place
            with graph.graph.inserting_after(last_input):
                last_input = graph.graph.placeholder(f"held_{len(held)}")
            node.replace_all_uses_with(last_input)
            graph.graph.erase_node(node)
    graph.recompile()
    return held


class CompiledPolicy:
    """A function from tensors to a tensor. Where a recording would not do what it does, it runs as it is."""

    def __init__(self, policy: Callable[..., Any], rewritings: dict[Any, Callable]) -> None:
        self.policy, self.rewritings, self.reads = policy, rewritings, Reads()
        self.is_replayable, self.shapes = True, list[torch.Size]()
        self.replay: Callable | None = None

    def __call__(self, *inputs: Any) -> Any:
        if not (self.is_replayable and all(isinstance(x, Tensor) and x.is_cpu for x in inputs)):
            return self.policy(*inputs)
        if not self.shapes:
            self.shapes, action = [x.shape for x in inputs], self.reads.trace(self.policy, *inputs)
            self.is_replayable = isinstance(action, Tensor) and bool(inputs)
            return action
        if self.reads.have_changed() or self.shapes != [x.shape for x in inputs]:
            return self.give_up("reads a Python value or a shape that changes", inputs)
        if not self.replay:
            return self.record(inputs)
        return self.replay(*[x.contiguous() for x in inputs], *self.held)[0]

    def record(self, inputs: tuple[Tensor, ...]) -> Tensor:
        """Acts in the ordinary way meanwhile."""
        def acts(*tensors: Tensor) -> list[Tensor]:
            actions.append(self.policy(*tensors))
            return actions

        actions, copies = list[Tensor](), [x.clone(memory_format=torch.contiguous_format) for x in inputs]
        try:
            graph = make_fx(acts, self.rewritings)(*copies)
            self.held = weights_as_inputs(graph)
            # On a few rows, the checks around `torch.compile` would cost as much as the work.
            self.replay = torch._inductor.compile(graph, [*copies, *self.held], OPTIONS)
        except RuntimeError:
            return self.give_up("cannot be recorded as one graph", inputs)
        return actions[0]

    def give_up(self, reason: str, inputs: tuple[Tensor, ...]) -> Tensor:
        self.is_replayable = False
        warnings.warn(f"The policy {reason}, so acting goes on uncompiled.", stacklevel=1)
        return self.policy(*inputs)
