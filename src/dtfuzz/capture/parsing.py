"""Read back a function that `program.source` rendered, by matching the catalogue's templates.

Tracing cannot do this: one entry may make several calls, or use an operand only for its shape.
"""

from __future__ import annotations

import ast
import math
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from dtfuzz.ops import CATALOGUE
from dtfuzz.ops.spec import Choice, Lead, Num, Op, Other, Slot
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Form, Literal, Node, Operand, Ref

_HOLE = "hole_"
_NAMED: dict[str, DType | float] = {dtype.torch_name: dtype for dtype in DType}
_NAMED |= {"nan": math.nan, "inf": math.inf}
_NAME = re.compile(r"[a-z][0-9]+")


class NotRendered(Exception):
    """The function is not one that dtfuzz wrote."""


@dataclass(frozen=True)
class Parsed:
    parameters: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    autocast: DType | None


def parameters(function: ast.FunctionDef) -> tuple[str, ...]:
    return tuple(arg.arg for arg in function.args.args if arg.arg != "self")


def parse(function: ast.FunctionDef, scalars: Collection[str]) -> Parsed:
    """`scalars` names the parameters that are Python numbers."""
    *body, last = function.body
    autocast: DType | None = None
    match body:
        case [ast.With([ast.withitem(ast.Call(ast.Attribute(_, "autocast"), _, [dtype]))], inner)]:
            match _operand(dtype.value):
                case Literal(value) if isinstance(value, DType):
                    body, autocast = inner, value
    if not (body and isinstance(last, ast.Return) and last.value):
        raise NotRendered
    returned = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
    outputs = tuple(ref.name for ref in map(_operand, returned) if isinstance(ref, Ref))
    if len(outputs) != len(returned) or not all(map(_NAME.fullmatch, parameters(function))):
        raise NotRendered
    nodes = tuple(_node(statement, scalars) for statement in body)
    return Parsed(parameters(function), nodes, outputs, autocast)


def _node(statement: ast.stmt, scalars: Collection[str]) -> Node:
    match statement:
        case ast.Assign([ast.Name(name)], value) if _NAME.fullmatch(name):
            found = []
            for op, form, pattern in _patterns().get(_key(value), ()):
                holes: dict[int, Operand] = {}
                if _unify(pattern, value, holes):
                    args = tuple(holes[n] for n in sorted(holes))
                    pairs = zip(op.slots, args, strict=False)
                    misfits = sum(not _suits(slot, arg, scalars) for slot, arg in pairs)
                    found.append((misfits, Node(name, op.name, args, form)))
            if found:
                return min(found, key=lambda item: item[0])[1]
    raise NotRendered


def _suits(slot: Slot, arg: Operand, scalars: Collection[str]) -> bool:
    is_tensor = isinstance(arg, Ref) and arg.name not in scalars
    if isinstance(slot, Lead | Other):
        return is_tensor or slot.scalar_ok
    if isinstance(slot, Choice):
        return any(arg == Literal(value) for value in slot.values)
    return not is_tensor if isinstance(slot, Num) else isinstance(arg, Literal)


@cache
def _patterns() -> dict[str, list[tuple[Op, Form, ast.expr]]]:
    patterns = defaultdict(list)
    for op in CATALOGUE.values():
        holes = [f"{_HOLE}{n}" for n in range(len(op.slots) + 1)]
        forms = {Form.PLAIN: op.template, Form.IN_PLACE: op.in_place, Form.OUT: op.out}
        for form, template in forms.items():
            if template is not None:
                pattern = ast.parse(template.format(*holes), mode="eval").body
                patterns[_key(pattern)].append((op, form, pattern))
    return patterns


def _key(tree: ast.expr) -> str:
    return getattr(getattr(tree, "func", tree), "attr", type(tree).__name__)


def _unify(pattern: object, tree: object, holes: dict[int, Operand]) -> bool:
    if isinstance(pattern, ast.Name) and pattern.id.startswith(_HOLE):
        operand = _operand(tree)
        position = int(pattern.id.removeprefix(_HOLE))
        return operand is not None and holes.setdefault(position, operand) == operand
    if type(pattern) is not type(tree):
        return False
    if isinstance(pattern, ast.AST):
        return all(_unify(part, getattr(tree, n), holes) for n, part in ast.iter_fields(pattern))
    if isinstance(pattern, list) and isinstance(tree, list):
        pairs = zip(pattern, tree, strict=False)
        return len(pattern) == len(tree) and all(_unify(a, b, holes) for a, b in pairs)
    return pattern == tree


def _operand(tree: object) -> Operand | None:
    match tree:
        case ast.Name(name) | ast.Attribute(ast.Name("self"), name) if _NAME.fullmatch(name):
            return Ref(name)
        case ast.Attribute(ast.Name("torch"), name) if name in _NAMED:
            return Literal(_NAMED[name])
        case ast.Constant(int() | float() | str() | None as value):
            return Literal(value)
        case ast.UnaryOp(ast.USub(), inner):
            match _operand(inner):
                case Literal(int() | float() as number):
                    return Literal(-number)
        case ast.Tuple(items):
            values = [getattr(_operand(item), "value", None) for item in items]
            sizes = tuple(value for value in values if isinstance(value, int))
            return Literal(sizes) if len(sizes) == len(values) else None
    return None
