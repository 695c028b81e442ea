"""Edits towards the plainest modes, spellings, operands and dtypes. Any of them can be combined."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce

from dtfuzz.dtypes import ARITHMETIC, Domain, DType, Number
from dtfuzz.ops import CATALOGUE, op_of, spec
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Form,
    GradMode,
    Layout,
    Literal,
    Node,
    Program,
    Ref,
    Role,
    Scalar,
    Tensor,
)

Edit = Callable[[Program], Program]
_PLAIN_NUMBERS: dict[type, Number] = {bool: 2, int: 2, float: 1.5}


def combined(program: Program, edits: Iterable[Edit]) -> Program:
    return reduce(lambda so_far, change: change(so_far), edits, program)


def _on_tensors(**changes: object) -> Edit:
    return lambda p: edit.map_tensors(p, lambda t: replace(t, **changes))  # type: ignore[arg-type]


def _on_nodes(change: Callable[[Node], Node]) -> Edit:
    return lambda p: edit.prune(replace(p, nodes=tuple(map(change, p.nodes))))


def forward_only(program: Program) -> Program:
    return replace(_on_tensors(requires_grad=False)(program), random_incoming_grad=False)


def literal_scalars(program: Program) -> Program:
    scalars = {i.name: Literal(i.value) for i in program.inputs if isinstance(i, Scalar)}
    return edit.prune(edit.substitute(program, scalars))


def _plain_form(node: Node) -> Node:
    return replace(node, args=node.args[: len(op_of(node.op).slots)], form=Form.PLAIN)


def _plain_spelling(node: Node) -> Node:
    plain = op_of(node.op).same_as
    return replace(node, op=plain) if plain and node.op in CATALOGUE else node


def _first_choices(node: Node) -> Node:
    slots = (*op_of(node.op).slots, None)
    pairs = zip(slots, node.args, strict=False)
    args = (Literal(s.values[0]) if isinstance(s, spec.Choice) else arg for s, arg in pairs)
    return replace(node, args=tuple(args))


def _separate_operands(program: Program) -> Program:
    """Give each use of an input a tensor of its own."""
    tensors = {tensor.name: tensor for tensor in program.tensors}
    for node in program.nodes:
        for n, arg in enumerate(node.args):
            if isinstance(arg, Ref) and arg.name in tensors and arg in node.args[:n]:
                twin = replace(tensors[arg.name], name=edit.fresh_name(program, "y"))
                program = replace(program, inputs=(*program.inputs, twin))
                program = edit.with_operand(program, node.name, n, Ref(twin.name))
    return program


def tensor_operands(program: Program) -> Program:
    """A tensor in place of each Python scalar where the op takes either."""
    model = max(program.tensors, key=lambda t: (t.dtype.is_float, t.numel))
    for node in program.nodes:
        for n, (slot, arg) in enumerate(zip(op_of(node.op).slots, node.args, strict=False)):
            if isinstance(slot, spec.Lead | spec.Other) and isinstance(arg, Literal):
                assert isinstance(arg.value, int | float)
                promoted = isinstance(arg.value, float) and not model.dtype.is_float
                dtype = DType.FP32 if promoted else model.dtype
                name = edit.fresh_name(program, "y")
                tensor = Tensor(name, dtype, model.shape, (dtype.fit(arg.value),))
                program = replace(program, inputs=(*program.inputs, tensor))
                program = edit.with_operand(program, node.name, n, Ref(name))
    return program


def retype(change: dict[DType, DType], program: Program, only: str | None = None) -> Program:
    def tensor(t: Tensor) -> Tensor:
        new = change.get(t.dtype)
        if new is None or t.domain is Domain.INDEX or only not in (None, t.name):
            return t
        values = tuple(_carried(value, t.dtype, new) for value in t.values)
        return replace(t, dtype=new, values=values, requires_grad=t.requires_grad and new.is_float)

    def node(n: Node) -> Node:
        args = (
            Literal(change.get(a.value, a.value))
            if isinstance(a, Literal) and isinstance(a.value, DType)
            else a
            for a in n.args
        )
        return replace(n, args=tuple(args)) if only is None else n

    return _on_nodes(node)(edit.map_tensors(program, tensor))


def _carried(value: Number, old: DType, new: DType) -> Number:
    """The value in another dtype; one beyond its range goes to the same place in that range."""
    fitted = new.fit(value)
    if old.category == new.category == "int" and value in (old.lowest, old.highest) and value:
        return new.lowest if value < 0 else new.highest
    lost = fitted == 0 or not math.isfinite(fitted)
    if not (old.is_float and new.is_float and lost and value and math.isfinite(value)):
        return fitted
    mantissa, exponent = math.frexp(value)
    return new.fit(math.ldexp(mantissa, exponent * new.max_exponent // old.max_exponent))


def _towards(dtype: DType, *categories: str) -> Edit:
    return partial(retype, {d: dtype for d in ARITHMETIC if d.category in categories})


# A finding usually survives all of these at once, which then takes one compilation.
SURFACE: tuple[Edit, ...] = (
    lambda p: replace(p, earlier=()),
    lambda p: replace(p, earlier=(), dynamic=False),
    lambda p: replace(p, settings=(), fullgraph=False, grad_mode=GradMode.ENABLED),
    lambda p: replace(p, autocast=None),
    lambda p: replace(p, emulate_casts=False),
    lambda p: replace(p, random_incoming_grad=False),
    literal_scalars,
    _on_nodes(_plain_form),
    _on_nodes(_plain_spelling),
    _on_tensors(layout=Layout.CONTIGUOUS),
    _on_tensors(role=Role.ARGUMENT),
    _on_tensors(on_cpu=False),
    _on_tensors(alias_of=None),
)
PREFERRED_DTYPES: tuple[Edit, ...] = (_towards(DType.FP32, "float"), _towards(DType.INT64, "int"))


def edits(program: Program) -> Iterator[Edit]:
    """Every single step. Where two conflict, the later one wins when they are combined."""
    yield from SURFACE
    yield from (forward_only, _on_nodes(_first_choices), _separate_operands, tensor_operands)
    yield partial(retype, {DType.FP16: DType.BF16})
    yield from PREFERRED_DTYPES
    if (
        len({tensor.dtype for tensor in program.tensors}) > 1
        or not program.tensors[0].dtype.is_float
    ):
        yield _towards(DType.FP32, "float", "int", "bool")
    for tensor in program.tensors if len(program.tensors) > 1 else ():
        if tensor.requires_grad:
            yield partial(_no_grad, tensor.name)
        if tensor.dtype not in (DType.FP32, DType.INT64):
            preferred = DType.FP32 if tensor.dtype.is_float else DType.INT64
            yield partial(retype, {tensor.dtype: preferred}, only=tensor.name)
    for node in program.nodes:
        for n, (slot, arg) in enumerate(zip(op_of(node.op).slots, node.args, strict=False)):
            if isinstance(slot, spec.Lead | spec.Other | spec.Num) and isinstance(arg, Literal):
                plain = Literal(_PLAIN_NUMBERS[type(arg.value)])
                if repr(arg.value) == "-0.0":
                    yield partial(_set_literal, node.name, n, Literal(0.0))
                yield partial(_set_literal, node.name, n, plain)


def _no_grad(name: str, program: Program) -> Program:
    return edit.map_tensors(
        program, lambda t: replace(t, requires_grad=False) if t.name == name else t
    )


def _set_literal(name: str, position: int, literal: Literal, program: Program) -> Program:
    node = next((node for node in program.nodes if node.name == name), None)
    if node is None or not isinstance(node.args[position], Literal):
        return program
    return edit.with_operand(program, name, position, literal)
