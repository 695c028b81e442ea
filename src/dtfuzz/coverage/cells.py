"""Cells: which op has met which dtype as which kind of operand."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dtfuzz.dtypes import DType
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Form, Literal, Node, Operand, Program, Ref, Role, Scalar
from dtfuzz.results.triggers import Types

_FILLS: dict[str, Sequence[object]] = {"zeros_like": [0], "ones_like": [1]}


def cells(program: Program, types: Types) -> frozenset[str]:
    typed = (node for node in program.nodes if types.keys() & set(node.refs))
    return frozenset(cell for node in typed for cell in cells_of(program, node, types))


def cells_of(program: Program, node: Node, types: Types) -> frozenset[str]:
    """One cell for each operand. A Python scalar counts under the dtype that it meets."""
    own = next(types[name][0] for name in node.refs if name in types)
    found = {f"{node.op}|{own}|{node.form}"} if node.form is not Form.PLAIN else set()
    if program.backward and own.is_float:
        found.add(f"{node.op}|{own}|backward")
    given = (arg.value for arg in node.args if isinstance(arg, Literal))
    met = next((value for value in given if isinstance(value, DType)), own)
    for slot, arg in zip(CATALOGUE[node.op].slots, node.args, strict=False):
        if isinstance(slot, spec.AnyDType) and isinstance(arg, Literal):
            found.add(f"{node.op}|{own}|to {arg.value}")
        elif isinstance(slot, spec.Lead | spec.Other | spec.Num):
            dtype = types[arg.name][0] if isinstance(arg, Ref) and arg.name in types else met
            found.add(f"{node.op}|{dtype}|{_kind(program, arg, types)}")
    return frozenset(found)


def _foldable(values: Sequence[object]) -> str:
    """Compilers have rewrite rules for identities, and trip over what is not finite."""
    match values:
        case [int() | float() as value] if value in (0, 1):
            return f" {int(value)}"
        case [float() as value] if not math.isfinite(value):
            return " non-finite"
    return ""


def _kind(program: Program, arg: Operand, types: Types) -> str:
    if isinstance(arg, Literal):
        return f"literal {type(arg.value).__name__}{_foldable([arg.value])}"
    assert isinstance(arg, Ref)
    item = next((item for item in program.inputs if item.name == arg.name), None)
    if isinstance(item, Scalar):
        return (
            f"{'' if program.dynamic is False else 'symbolic '}{type(item.value).__name__} argument"
        )
    if item is not None and item.role is not Role.ARGUMENT:
        return "captured constant"
    maker = next((node for node in program.nodes if node.name == arg.name), None)
    if maker is not None and CATALOGUE[maker.op].family == "constructor":
        given = [a.value for a in maker.args if isinstance(a, Literal)][:1]
        return f"in-graph constant{_foldable(_FILLS.get(maker.op, given))}"
    return "tensor" if arg.name not in types or types[arg.name][1] else "0-d tensor"
