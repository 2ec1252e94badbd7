"""The Python values that a function reads. A recorded graph keeps them as constants, and is right while they are."""

import cProfile
import gc
import random
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

LIBRARIES = tuple({sysconfig.get_path("stdlib"), *torch.__path__, *np.__path__})
INSTALLED = sysconfig.get_path("purelib")
MODULE_PARTS = ("training", "_modules", "_parameters", "_buffers", "_forward_hooks", "_forward_pre_hooks")
MISSING = object()


def is_library(file: str) -> bool:
    """Python's own code, PyTorch's or NumPy's. An installed script lies under Python's folder too, and is not."""
    return file.startswith((*torch.__path__, *np.__path__, "<frozen")) or (
        file.startswith(LIBRARIES) and not file.startswith(INSTALLED))


class Reads:
    """Finds what a call reads: whatever its function can reach by the names in the code that it runs."""

    def __init__(self) -> None:
        self.names, self.codes, self.is_erratic = set[str](), set[CodeType](), False
        self.places: list[tuple[Callable[[], Any], Any]] = []  # how to read each value, and what it was

    def trace(self, function: Callable, *inputs: Any) -> Any:
        """Calls the function, and then notes the present state of all that it may have read."""
        def note(frame: FrameType, event: str, called: Any) -> None:
            if not is_library(frame.f_code.co_filename) and frame.f_code.co_filename != __file__:
                self.codes.add(frame.f_code)
                self.is_erratic |= event == "c_call" and getattr(called, "__module__", "") == "time"

        profiler, draws, collects = sys.getprofile(), random_states(), gc.isenabled()
        gc.disable()  # or what a collection happens to run would count as the function's
        sys.setprofile(note)
        try:
            result = function(*inputs)
        finally:
            if isinstance(profiler, cProfile.Profile):  # which is no function that could be set again
                profiler.enable()
            else:
                sys.setprofile(profiler)
            if collects:
                gc.enable()
        self.is_erratic |= random_states() != draws
        self.names, self.places = {name for code in self.codes for name in code.co_names}, []
        self.visit([function, *(x for x in inputs if not isinstance(x, torch.Tensor | tuple))], set())
        return result

    def have_changed(self) -> bool:
        if not self.is_erratic:
            for read, old in self.places:
                if (now := read()) is not old and not are_equal(now, old):
                    return True
        return self.is_erratic

    def watch(self, read: Callable[[], Any], seen: set[int]) -> None:
        value = read()
        self.places.append((read, value.copy() if isinstance(value, np.ndarray) else value))
        self.visit(value, seen)

    def watch_keys(self, mapping: Any, keys: Any, seen: set[int]) -> None:
        for key in keys:
            self.watch(partial(mapping.get, key, MISSING), seen)

    def visit(self, value: Any, seen: set[int]) -> None:
        if id(value) in seen or isinstance(value, torch.Tensor | np.ndarray | str | int | float | None):
            return
        seen.add(id(value))
        if isinstance(value, Iterator):  # such as a schedule, which moves on when it is read
            self.is_erratic = True
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.places.append((partial(state_of, value), state_of(value)))
        elif isinstance(value, torch.optim.Optimizer):  # its learning rates are inputs of the graph
            for group in value.param_groups:
                unread = {"params"} if "param_groups" in self.names else {"params", "lr"}
                self.watch_keys(group, group.keys() - unread, seen)
        elif isinstance(value, partial | MethodType):
            parts = (value.func, *value.args, *value.keywords.values()) if isinstance(value, partial) else (
                value.__func__, value.__self__)
            for part in parts:
                self.visit(part, seen)
        elif isinstance(value, FunctionType):
            self.visit_function(value, seen)
        elif isinstance(value, dict):
            self.places.append((value.__len__, len(value)))
            self.watch_keys(value, list(value), seen)
        elif isinstance(value, list | tuple | set) or type(value).__name__ == "deque":
            if not isinstance(value, tuple):
                self.places.append((partial(list, value), list(value)))
            for part in value:
                self.visit(part, seen)
        elif hasattr(value, "__dict__"):
            self.visit_object(value, seen)

    def visit_function(self, function: Any, seen: set[int]) -> None:
        if hasattr(function, "__wrapped__"):
            self.visit(function.__wrapped__, seen)
        if function.__code__ in self.codes:
            self.watch_keys(function.__globals__, self.names & function.__globals__.keys(), seen)
            self.watch_keys(vars(function), self.names & vars(function).keys(), seen)
            self.visit(function.__defaults__, seen)
            for cell in function.__closure__ or ():
                self.watch(partial(getattr, cell, "cell_contents"), seen)

    def visit_object(self, value: Any, seen: set[int]) -> None:
        owner = value if isinstance(value, ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
        is_foreign = owner is not None and is_library(getattr(owner, "__file__", None) or "<frozen")
        if is_foreign and isinstance(value, ModuleType | type):
            return
        keys = self.names & vars(value).keys()
        if isinstance(value, torch.nn.Module):  # a layer of PyTorch's, such as Dropout, reads all its settings
            keys |= {*MODULE_PARTS, *(key for key in vars(value) if is_foreign and not key.startswith("_"))}
        if isinstance(value, type):
            keys |= {key for key, part in vars(value).items() if getattr(part, "__code__", None) in self.codes}
        self.watch_keys(vars(value), keys, seen)
        for parent in value.__bases__ if isinstance(value, type) else [type(value)]:
            self.visit(parent, seen)


def state_of(generator: Any) -> str:
    if isinstance(generator, np.random.Generator):
        return str(generator.bit_generator.state)
    return str(generator.getstate() if isinstance(generator, random.Random) else generator.get_state())


def random_states() -> tuple:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), np.asarray(keys).tobytes(), rest


def are_equal(new: Any, old: Any) -> bool:
    """A tensor is a constant of the graph by its identity, and may change in place."""
    if isinstance(old, np.ndarray):
        return np.array_equal(new, old)
    if isinstance(old, list):
        return len(new) == len(old) and all(a is b or are_equal(a, b) for a, b in zip(new, old, strict=True))
    return isinstance(old, str | int | float | np.generic) and type(new) is type(old) and bool(new == old)
