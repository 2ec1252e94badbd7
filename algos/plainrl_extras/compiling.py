"""Runs all that an update does, from the loss to Adam's step, as one compiled graph."""

import contextlib
import functools
import math
import os
import shutil
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from .acting import CompiledPolicy
from .errors import UsageError, require
from .frozen import Reads

Update = Callable[..., dict[str, Tensor]]


def compiler(flags: dict[str, Any]) -> Callable[[Callable], Callable]:
    return functools.partial(compiled, bfloat16=flags.get("bfloat16", False))


def compiled(function: Callable, bfloat16: bool = False) -> Callable:
    """An update is a `partial`, with the optimisers that it steps among its arguments. A plain function is a policy."""
    program = os.environ.get("CXX") or {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    require(shutil.which(program),
            f"--compile needs a C++ compiler, and there is no {program}. Install one, or give --no-compile.")
    if not isinstance(function, functools.partial):
        return CompiledPolicy(function, rewritings(bfloat16=False))
    optimizers = tuple(optimizers_among([*function.args, *function.keywords.values()]))
    require(all(type(optimizer) in (torch.optim.Adam, torch.optim.AdamW) and not optimizer.defaults["amsgrad"]
                and not optimizer.defaults["maximize"] for optimizer in optimizers), "--compile needs plain Adam.")
    return CompiledUpdate(function, optimizers, bfloat16)


def optimizers_among(values: Iterable[Any]) -> Iterator[torch.optim.Optimizer]:
    for value in values:
        if isinstance(value, torch.optim.Optimizer):
            yield value
        elif isinstance(value, list | tuple | dict):
            yield from optimizers_among(value.values() if isinstance(value, dict) else value)


@torch.no_grad()
def traceable_adam_step(optimizer: torch.optim.Optimizer, rates: Tensor) -> None:
    """What `optimizer.step` does, in operations that the compiler can fuse. PyTorch's own is opaque to it."""
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        (beta1, beta2), decay = group["betas"], group["weight_decay"]
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state, gradient = optimizer.state[weight], weight.grad
            if isinstance(optimizer, torch.optim.AdamW) or group.get("decoupled_weight_decay"):
                weight.mul_(1 - rate * decay)
            elif decay:
                gradient = gradient + decay * weight
            step = state["step"].add_(1)
            # β^step. The compiler would work out a power anew for each element, and `exp` only once.
            power1, power2 = ((step * math.log(beta or 1e-30)).exp() for beta in (beta1, beta2))
            mean = state["exp_avg"].lerp_(gradient, 1 - beta1) * (1 / (1 - power1))
            square = state["exp_avg_sq"].lerp_(gradient.square(), 1 - beta2) * (1 / (1 - power2))
            weight.sub_(rate * mean / (square.sqrt() + group["eps"]))


def in_bfloat16(product: Any, *inputs: Any) -> Any:
    """Narrow products, such as the one that gives a value, gain nothing and need their digits."""
    *_, left, right = (x for x in inputs if torch.is_tensor(x))
    is_narrow = "mm" in product.__name__ and (min(*left.shape[-2:], right.shape[-1]) < 64
                                              or left.numel() * right.shape[-1] < 2**22)
    if is_narrow or left.dtype != torch.float32:
        return NotImplemented
    result = product(*(x.bfloat16() if torch.is_tensor(x) else x for x in inputs))
    return result.float() if torch.is_tensor(result) else tuple(x if x is None else x.float() for x in result)


def rewritings(bfloat16: bool) -> dict[Any, Callable]:
    """Forms of some operations from which the compiler makes quicker code."""
    aten = torch.ops.aten
    products = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm, aten.convolution, aten.convolution_backward)
    return {aten.tanh.default: lambda x: 2 * (2 * x).sigmoid() - 1,
            aten._foreach_norm.Scalar: lambda parts, order=2: [torch.linalg.vector_norm(x, order) for x in parts],
            **{op.default: functools.partial(in_bfloat16, op.default) for op in products if bfloat16}}


class CompiledUpdate:
    """Records all that one update does to tensors, and replays it as one graph.

    Tensors, named tuples of them and floats are the graph's inputs, as are the learning rates. Other arguments choose
    among graphs. Whatever else the update reads in Python is checked before each replay.
    """

    def __init__(self, update: Update, optimizers: tuple[torch.optim.Optimizer, ...], bfloat16: bool) -> None:
        self.update, self.optimizers, self.rewritings = update, optimizers, rewritings(bfloat16)
        self.is_replayable = True
        self.calls, self.graphs, self.reads = Counter[tuple](), dict[tuple, Any](), dict[tuple, Reads]()

    def __call__(self, *inputs: Any) -> dict[str, Tensor]:
        if not self.is_replayable:
            return self.update(*inputs)
        given = [torch.tensor(x) if isinstance(x, float) else x for x in inputs]
        parts = [part for x in given for part in (x if isinstance(x, tuple) else [x])]
        kind = tuple(part.shape if isinstance(part, Tensor) else part for part in parts)
        self.calls[kind] += 1
        if self.calls[kind] == 1:  # the first call makes Adam's state
            self.reads[kind] = Reads()
            return self.reads[kind].trace(self.update, *inputs)
        if self.reads[kind].have_changed():
            self.is_replayable = False
            warnings.warn("The update reads a Python value that changes, so it goes on uncompiled. Pass that value to "
                          "it as an argument, or keep it in a tensor.", stacklevel=1)
            return self.update(*inputs)
        tensors = [part.contiguous() for part in parts if isinstance(part, Tensor)]
        tensors += [tensors[0].new_tensor([group["lr"] for group in optimizer.param_groups], dtype=torch.float)
                    for optimizer in self.optimizers]
        if self.calls[kind] == 2:
            return self.record(kind, given, tensors)
        replay, names = self.graphs[kind]
        try:
            with torch.no_grad():
                return {name: x.clone() for name, x in zip(names, replay(*tensors), strict=True)}  # CUDA reuses them
        except RuntimeError as error:
            if self.calls[kind] > 3:
                raise
            cause = " ".join(str(error).split())[:200]
            raise UsageError(f"The update does not compile. Go on with --no-compile. {cause}") from error

    def record(self, kind: tuple, given: list[Any], tensors: list[Tensor]) -> dict[str, Tensor]:
        """Makes the update in the ordinary way meanwhile."""
        def of_tensors(*flat: Tensor) -> list[Tensor]:
            def swapped(x: Any) -> Any:
                return type(x)(*map(swapped, x)) if isinstance(x, tuple) else next(rest) if torch.is_tensor(x) else x

            rest = iter(flat)
            inputs = list(map(swapped, given))
            with contextlib.ExitStack() as undo:
                for optimizer, rates in zip(self.optimizers, rest, strict=True):
                    vars(optimizer)["step"] = functools.partial(traceable_adam_step, optimizer, rates)
                    undo.callback(delattr, optimizer, "step")
                losses.update(self.update(*inputs))
            return [loss.detach() for loss in losses.values()]

        losses: dict[str, Tensor] = {}
        try:
            copies = [x.clone() for x in tensors]  # or one tensor given twice would stay one
            graph = make_fx(of_tensors, self.rewritings)(*copies)
        except RuntimeError as error:
            raise UsageError("--compile cannot follow an update that turns a tensor into a Python value, as `item` and "
                             f"`if` do. Go on with --no-compile. {str(error)[:100]}") from error
        for node in reversed(graph.graph.nodes):  # `zero_grad` leaves marks for a profiler, which do not compile
            if getattr(node.target, "namespace", "") == "profiler":
                graph.graph.erase_node(node)
        graph.recompile()
        print("Compiling the update. A later run with the same sizes finds it in PyTorch's cache.", flush=True)
        options: Any = {"triton.cudagraphs" if tensors[0].is_cuda else "cpp_wrapper": True, "fallback_random": True}
        # Not `fullgraph`, under which the handler of a signal that comes in mid-call can be an error.
        self.graphs[kind] = torch.compile(graph.forward, dynamic=False, options=options), [*losses]
        return losses
