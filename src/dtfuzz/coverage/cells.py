"""Cells: which op has met which dtype as which kind of operand."""

from __future__ import annotations

from dtfuzz.model.triggers import Types
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Form, Literal, Node, Operand, Program, Role, Scalar


def cells(program: Program, types: Types) -> frozenset[str]:
    typed = (node for node in program.nodes if types.keys() & set(node.refs))
    return frozenset(cell for node in typed for cell in cells_of(program, node, types))


def cells_of(program: Program, node: Node, types: Types) -> frozenset[str]:
    """One cell for each operand. A Python scalar counts under the dtype of the tensor it meets."""
    own = next(types[name][0] for name in node.refs if name in types)
    found = {f"{node.op}|{own}|{node.form}"} if node.form is not Form.PLAIN else set()
    for slot, arg in zip(CATALOGUE[node.op].slots, node.args, strict=False):
        if isinstance(slot, spec.AnyDType) and isinstance(arg, Literal):
            found.add(f"{node.op}|{own}|to {arg.value}")
        elif isinstance(slot, spec.Lead | spec.Other | spec.Num):
            dtype = own if isinstance(arg, Literal) or arg.name not in types else types[arg.name][0]
            found.add(f"{node.op}|{dtype}|{_kind(program, arg, types)}")
    return frozenset(found)


def _kind(program: Program, arg: Operand, types: Types) -> str:
    if isinstance(arg, Literal):
        return f"literal {type(arg.value).__name__}"
    item = next((item for item in program.inputs if item.name == arg.name), None)
    if isinstance(item, Scalar):
        return f"{type(item.value).__name__} argument"
    if item is not None and item.role is not Role.ARGUMENT:
        return "captured constant"
    maker = next((node.op for node in program.nodes if node.name == arg.name), None)
    if maker is not None and CATALOGUE[maker].family == "constructor":
        return "in-graph constant"
    return "tensor" if arg.name not in types or types[arg.name][1] else "0-d tensor"
