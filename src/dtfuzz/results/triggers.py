"""Describe how a program uses an op, and match that against the triggers of known findings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from dtfuzz.dtypes import DType, Shape
from dtfuzz.ops import op_of, spec
from dtfuzz.program.graph import (
    Form,
    Layout,
    Literal,
    Mode,
    Node,
    Program,
    Ref,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.program.value_classes import class_of, classes_of
from dtfuzz.results.finding import Trigger
from dtfuzz.results.verdict import Kind

Types = Mapping[str, tuple[DType, Shape]]  # of tensors, by name
Tensors = Mapping[str, Tensor]  # every input and intermediate, with its values
IS_READ, READS_ANY = "is read", "reads an intermediate"
_OPERAND_SLOTS = spec.Lead | spec.Other | spec.Num


def plain_op(node: Node) -> str:
    return op_of(node.op).same_as or node.op


def types_of(tensors: Tensors) -> Types:
    return {name: (tensor.dtype, tensor.shape) for name, tensor in tensors.items()}


def dtype_class(dtype: DType) -> str:
    return "half" if dtype.is_half else dtype.category


def operand_kinds(program: Program, node: Node, types: Types) -> tuple[str, ...]:
    """The class of each operand, such as "half" or "scalar", so one trigger covers many hits."""
    kinds = []
    for slot, arg in zip(op_of(node.op).slots, node.args, strict=False):
        if isinstance(arg, Literal) and isinstance(arg.value, DType):
            kinds.append(dtype_class(arg.value))
        elif isinstance(arg, Ref) and arg.name in types:
            kinds.append(dtype_class(types[arg.name][0]))
        elif isinstance(slot, _OPERAND_SLOTS):
            kinds.append("scalar")
    return tuple(kinds)


def traits(program: Program, node: Node, types: Types) -> frozenset[str]:
    """All that sets this use apart from the plainest. The reducer removes what a bug can spare."""
    found: set[str] = {m for m in program.modes if m not in (Mode.FORWARD, Mode.BACKWARD)}
    found |= {node.form} - {Form.PLAIN}
    found |= {IS_READ for other in program.nodes if node.name in other.refs}
    inputs = {item.name: item for item in program.inputs}
    makers = {other.name: other for other in program.nodes}
    for n, (slot, arg) in enumerate(zip(op_of(node.op).slots, node.args, strict=False)):
        item = (inputs.get(arg.name) or makers[arg.name]) if isinstance(arg, Ref) else arg
        if isinstance(item, Literal | Scalar) and isinstance(slot, _OPERAND_SLOTS):
            found |= {"scalar argument"} if isinstance(item, Scalar) else set()
            found |= _scalar_traits(item.value)
        elif isinstance(item, Literal):
            if isinstance(slot, spec.Choice) and item != Literal(slot.values[0]):
                found.add(f"argument {n} is {item.value}")
        elif isinstance(item, Node):
            is_constant = op_of(item.op).family == "constructor"
            found.add(READS_ANY)
            found.add("reads a constant" if is_constant else f"reads {plain_op(item)}")
        elif isinstance(item, Tensor):
            found |= {item.layout} - {Layout.CONTIGUOUS}
            found |= {"captured"} if item.role is not Role.ARGUMENT else set()
            found |= {"aliased"} if item.alias_of else set()
    shapes = [types[name][1] for name in node.refs if name in types]
    found |= {"empty" for shape in shapes if 0 in shape}
    pairs = zip(op_of(node.op).slots, node.args, strict=False)
    operands = (arg for slot, arg in pairs if isinstance(slot, _OPERAND_SLOTS))
    sizes = {types[arg.name][1] for arg in operands if isinstance(arg, Ref) and arg.name in types}
    found |= {"operands of two shapes"} if len(sizes) > 1 else set()
    found |= {"same operand twice"} if len(set(node.refs)) < len(node.refs) else set()
    return frozenset(map(str, found))


def _scalar_traits(value: object) -> set[str]:
    if isinstance(value, bool):
        return {"bool scalar"}
    assert isinstance(value, int | float)
    special = class_of(value, DType.FP64) or ("one" if abs(value) == 1 else None)
    return {f"scalar {special}"} if special else set()


def value_classes(node: Node, tensors: Tensors) -> frozenset[str]:
    operands = (tensors[name] for name in node.refs if name in tensors)
    return frozenset().union(*(classes_of(t.values[: t.numel], t.dtype) for t in operands))


def matching(
    triggers: Iterable[Trigger], program: Program, node: Node, types: Types, backward: bool
) -> list[Trigger]:
    """The triggers that this node meets in everything but its values."""
    candidates = [t for t in triggers if t.op == plain_op(node) and (backward or not t.backward)]
    if not candidates:
        return []
    kinds, has = operand_kinds(program, node, types), traits(program, node, types)
    return [t for t in candidates if t.traits <= has and _covers(t.operands, kinds)]


def suspects(
    triggers: Iterable[Trigger], target: str, kind: Kind, program: Program, tensors: Tensors
) -> dict[str, Trigger]:
    """The nodes that meet a trigger in full, by name. Of several, the one that asks most."""
    relevant = [t for t in triggers if t.target == target and t.kind is kind.family]
    relevant.sort(key=lambda trigger: len(trigger.values) + len(trigger.traits))
    types, found = types_of(tensors), {}
    for node in program.nodes:
        for trigger in matching(relevant, program, node, types, program.backward):
            if trigger.values <= value_classes(node, tensors):
                found[node.name] = trigger
    return found


def _covers(known: tuple[str, ...], kinds: tuple[str, ...]) -> bool:
    """Whether operands match a trigger's. "float" covers "half", which is computed in fp32."""
    pairs = zip(known, kinds, strict=False)
    return len(known) == len(kinds) and all(a == b or (a, b) == ("float", "half") for a, b in pairs)
