"""Small, plausible edits to the functions above a script's line, found mechanically."""

import ast
import copy
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..scripts import LINE

Variants = Iterator[ast.AST | str]


def opposites(*pairs: tuple[Any, Any]) -> dict[Any, Any]:
    return {one: other for pair in pairs for one, other in (pair, pair[::-1])}


SIGNS = opposites((ast.Add, ast.Sub))
EXTREMES = opposites(("min", "max"), ("amin", "amax"), ("argmin", "argmax"), ("minimum", "maximum"))
DIRECTIONS = opposites((ast.Lt, ast.Gt), (ast.LtE, ast.GtE))
BOUNDS = opposites((ast.Lt, ast.LtE), (ast.Gt, ast.GtE))
NEIGHBOURS = opposites(("obs", "next_obs"), ("terminated", "truncated"), ("values", "next_values"),
                       ("value", "next_value"))


def changed(node: ast.AST, **fields: Any) -> ast.AST:
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin


def renamed(node: ast.AST, names: dict[str, str]) -> Variants:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in names:
        yield changed(node, id=names[node.id])
    if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and node.attr in names:
        yield changed(node, attr=names[node.attr])


def compared_by(node: ast.AST, operators: dict[type, type]) -> Variants:
    if isinstance(node, ast.Compare) and type(node.ops[0]) in operators:
        yield changed(node, ops=[operators[type(node.ops[0])](), *node.ops[1:]])


def sign(node: ast.AST) -> Variants:
    if isinstance(node, ast.BinOp) and re.search("randn|noise", ast.unparse(node.right)):
        return  # symmetric noise is the same with either sign
    if isinstance(node, ast.BinOp | ast.AugAssign) and type(node.op) in SIGNS:
        yield changed(node, op=SIGNS[type(node.op)]())
    # The -1 of `dim=-1` is no sign.
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) and ast.unparse(node) != "-1":
        yield node.operand


def min_for_max(node: ast.AST) -> Variants:
    yield from renamed(node, EXTREMES)
    yield from compared_by(node, DIRECTIONS)


def dropped_term(node: ast.AST) -> Variants:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield from [node.left, node.right] if isinstance(node.op, ast.Add) else [node.left]


def dropped_factor_or_mask(node: ast.AST) -> Variants:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
        yield from [node.left, node.right] if isinstance(node.op, ast.Mult) else [node.left]


def dropped_detach(node: ast.AST) -> Variants:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        if node.func.attr == "detach":
            yield node.func.value
        if node.func.attr == "no_grad":
            yield "torch.enable_grad()"


def swapped_arguments(node: ast.AST) -> Variants:
    if isinstance(node, ast.Call):
        for i in range(len(node.args) - 1):
            yield changed(node, args=[*node.args[:i], node.args[i + 1], node.args[i], *node.args[i + 2:]])


def off_by_one(node: ast.AST) -> Variants:
    def shifted(number: ast.expr) -> list[ast.BinOp]:
        return [ast.BinOp(number, operator, ast.Constant(1)) for operator in (ast.Add(), ast.Sub())]

    yield from compared_by(node, BOUNDS)
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("range", "np.arange", "np.random.randint"):
        yield from (changed(node, args=[*node.args[:-1], end]) for end in shifted(node.args[-1]))
    if isinstance(node, ast.Subscript) and ast.unparse(node.slice) in ("t", "t + 1", "t - 1"):
        yield from (changed(node, slice=index) for index in shifted(node.slice))


def dropped_statement(node: ast.AST) -> Variants:
    """Only a statement that changes something: without one that makes a name, the next line would just fail."""
    if isinstance(node, ast.Assign):
        target = node.targets[0]
        read = {part.id for part in ast.walk(node.value) if isinstance(part, ast.Name)}
        if isinstance(target, ast.Subscript) or (isinstance(target, ast.Name) and target.id in read):
            yield "pass"
    if isinstance(node, ast.AugAssign | ast.Break) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        yield "pass"


def wrong_variable(node: ast.AST) -> Variants:
    yield from renamed(node, NEIGHBOURS)
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("target_"):
        yield changed(node, func=ast.Name("agent." + name.removeprefix("target_").replace("network", "q")))


KINDS: dict[str, Callable[[ast.AST], Variants]] = {kind.__name__.replace("_", " "): kind for kind in (
    sign, min_for_max, dropped_term, dropped_factor_or_mask, dropped_detach, swapped_arguments, off_by_one,
    dropped_statement, wrong_variable)}


@dataclass(frozen=True)
class Mutant:
    script: Path
    kind: str
    line: int
    span: tuple[int, int]  # in bytes
    old: str
    new: str

    def source(self) -> bytes:
        whole = self.script.read_bytes()
        return whole[:self.span[0]] + self.new.encode() + whole[self.span[1]:]


def mutants(script: Path) -> list[Mutant]:
    above = script.read_bytes().partition(LINE.encode())[0]
    starts = [0]
    for line in above.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))
    functions = [node for node in ast.walk(ast.parse(above)) if isinstance(node, ast.FunctionDef)]
    nodes: dict[Any, None] = dict.fromkeys(  # once, though a function may lie in another
        node for function in functions for statement in function.body for node in ast.walk(statement))
    found = []
    for node in nodes:
        for kind, variants in KINDS.items():
            for variant in variants(node):
                new = variant if isinstance(variant, str) else ast.unparse(variant)
                span = starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset
                found.append(Mutant(script, kind, node.lineno, span, ast.unparse(node),
                                    f"({new})" if isinstance(node, ast.expr) else new))
    return found
