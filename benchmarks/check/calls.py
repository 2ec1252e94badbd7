"""Calling one of a script's functions, and comparing what it gives with a known answer."""

import inspect
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..scripts import default_flags
from .diagnosis import Diagnosis, Unchecked, Unwritten, located

ROUNDING = 1e-4


def plain(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    return [plain(part) for part in value] if isinstance(value, list | tuple) else value


def written(value: Any) -> str:
    if isinstance(value, Tensor) and value.numel() > 100:
        alike = bool((value == value[0]).all())
        return f"{len(value)} × {written(value[0])}" if alike else f"<a tensor of shape {list(value.shape)}>"
    value = plain(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {written(part)}" for key, part in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(written, value))}]"
    return f"{value + 0.0:.5g}" if isinstance(value, float) else " ".join(repr(value).split())


def agrees(got: Any, expected: Any, tolerance: float) -> bool:
    """Shapes must be equal, since broadcasting would hide a wrong one. A dict may have more keys than expected."""
    if isinstance(expected, dict):
        return isinstance(got, dict) and all(agrees(got.get(key), part, tolerance) for key, part in expected.items())
    if isinstance(expected, list):
        return isinstance(got, list) and len(got) == len(expected) and all(
            agrees(*pair, tolerance) for pair in zip(got, expected, strict=True))
    if isinstance(expected, int | float) and isinstance(got, int | float):
        return math.isclose(got, expected, rel_tol=ROUNDING, abs_tol=tolerance)
    return bool(got == expected)


class StandIn:
    """An input that is no tensor, such as a network or a function. `text` is how a failure shows it."""

    def __init__(self, text: str, call: Callable[..., Any] | None = None, /, **attributes: Any) -> None:
        vars(self).update(attributes, _text=text, _call=call)

    def __call__(self, *inputs: Any) -> Any:
        if self._call is None:
            raise Unchecked("it calls an argument, which the known answer does not provide for")
        return self._call(*inputs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unchecked(f"it reads `{name}` of an argument, which the known answer does not supply")

    def __repr__(self) -> str:
        return f"<{self._text}>"


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


class Function:
    """A script's function or class. Calling it with lists passes it tensors."""

    def __init__(self, script: ModuleType, name: str) -> None:
        self.script, self.name, self.run = script, name, getattr(script, name)
        self.parameters = parameters_of(self.run)

    def __call__(self, *inputs: Any) -> "Call":
        tensors = [torch.tensor(x) if isinstance(x, list) else x for x in inputs]
        return Call(self, dict(zip(self.parameters, tensors, strict=False)))

    def flags(self, **values: Any) -> StandIn:
        """Stands for `args`: the script's defaults, with these values."""
        defaults = default_flags(self.script)
        if gone := set(values) - set(defaults):
            raise Unchecked(f"the script has no flag `{min(gone)}`")
        return StandIn(", ".join(f"{name}={value}" for name, value in values.items()), **defaults | values)

    def sibling(self, name: str) -> Any:
        """Another of the script's definitions, which the inputs are made of."""
        if not hasattr(self.script, name):
            raise Unchecked(f"its known answer needs `{name}`, which is gone")
        return getattr(self.script, name)

    def fields(self, name: str, **values: Any) -> Any:
        """One of the script's named tuples."""
        if parameters_of(self.sibling(name)) != list(values):
            raise Unchecked(f"`{name}` has other fields")
        return self.sibling(name)(**values)


class Call:
    """One call, made at once. Its methods raise a Diagnosis, or return the call for a further comparison."""

    def __init__(self, function: Function, inputs: dict[str, Any]) -> None:
        self.function, self.inputs = function, inputs
        self.text = f"{function.name}({', '.join(f'{name}={written(x)}' for name, x in inputs.items())})"
        self.result = self.guarded(lambda: function.run(*inputs.values()))

    def guarded(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (Diagnosis, Unchecked):
            raise
        except NotImplementedError as error:
            waits = str(error) not in ("", self.function.name)
            raise Unwritten(f"it needs {error}" if waits else "not written yet") from error
        except Exception as error:
            raise Diagnosis(f"{self.text}: {located(error, self.function.script)}") from error

    def has(self, what: str, measure: Callable[[Any], Any], expected: Any, tolerance: float = ROUNDING) -> "Call":
        got = plain(self.guarded(lambda: measure(self.result)))
        if not agrees(got, plain(expected), tolerance):
            raise Diagnosis(f"{self.text}: {what} = {written(got)}, expected {written(expected)}")
        return self

    def gives(self, expected: Any, tolerance: float = ROUNDING) -> "Call":
        return self.has("result", lambda result: result, expected, tolerance)

    def attribute(self, name: str) -> Any:
        if not hasattr(self.result, name):
            raise Unchecked(f"it has no `{name}`")
        return getattr(self.result, name)

    def method(self, name: str, *inputs: Any) -> Any:
        """What a method gives, where the call made an object."""
        return self.guarded(lambda: getattr(self.result, name)(*inputs))

    def method_gives(self, name: str, *inputs: Any, expected: Any, tolerance: float = ROUNDING) -> "Call":
        return self.has(f"{name}({', '.join(map(written, inputs))})", lambda _: self.method(name, *inputs), expected,
                        tolerance)

    def slopes(self, output: int | None = None, /, **expected: Any) -> "Call":
        """The gradients of the result's sum, or of one of several outputs, by the inputs that are named."""
        def gradient(name: str) -> Tensor:
            leaf = self.inputs[name].detach().clone().requires_grad_()
            result = self.function.run(*(self.inputs | {name: leaf}).values())
            total = (result if output is None else result[output]).sum()
            return torch.autograd.grad(total + 0 * leaf.sum(), leaf)[0]  # zeros, where the graph is cut

        of = "" if output is None else f" of output {output}"
        for name, slope in expected.items():
            self.has(f"gradient{of} by {name}", lambda _, name=name: gradient(name), slope)  # type: ignore[misc]
        return self
