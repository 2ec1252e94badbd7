"""A script whose mathematics is left for a student to write."""

import ast

from .errors import HarnessError


def as_exercise(source: str) -> tuple[str, list[str]]:
    """The text in which each function before the hyperparameters keeps only its docstring; and their names."""
    statements = ast.parse(source).body
    end = next((node.lineno for node in statements if getattr(node, "name", "") == "Hyperparameters"), 0)
    functions = [node for node in statements if isinstance(node, ast.FunctionDef) and node.lineno < end]
    if not functions:
        raise HarnessError("The script has no functions before its Hyperparameters to make an exercise of.")
    lines = source.split("\n")
    for function in reversed(functions):
        first = function.body[0]
        start = first.end_lineno if ast.get_docstring(function) else first.lineno - 1
        lines[start:function.end_lineno] = [f'    raise NotImplementedError("{function.name}")']
    return "\n".join(lines), [function.name for function in functions]
