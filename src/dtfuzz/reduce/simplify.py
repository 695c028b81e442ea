"""Edits to all that surrounds the ops: calls, settings, modes, layouts, dtypes and spellings."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from dtfuzz.dtypes import ARITHMETIC, Domain, DType, Number
from dtfuzz.ops import CATALOGUE, op_of, spec
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Call,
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
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import FEW_VALUES, is_plain_chain
from dtfuzz.results.verdict import Part

Edit = Callable[[Program], Program]
_PLAIN_NUMBERS: dict[type, Number] = {bool: 2, int: 2, float: 1.5}
_PLAIN_MODES: dict[str, Any] = {
    "dynamic": False,
    "fullgraph": False,
    "grad_mode": GradMode.ENABLED,
    "autocast": None,
    "emulate_casts": False,
    "random_incoming_grad": False,
}
_PLAIN_TENSOR: dict[str, Any] = {
    "layout": Layout.CONTIGUOUS,
    "dynamic_dims": (),
    "role": Role.ARGUMENT,
    "on_cpu": False,
}


def combined(program: Program, edits: Iterable[Edit]) -> Program:
    return reduce(lambda so_far, change: change(so_far), edits, program)


def on_tensor(name: str | None, **changes: Any) -> Edit:
    """Set fields of one tensor, or of all of them, in every call."""
    return partial(
        edit.map_tensors, change=lambda t: replace(t, **changes) if name in (None, t.name) else t
    )


def _on_program(**changes: Any) -> Edit:
    return lambda program: replace(program, **changes)


def _on_nodes(change: Callable[[Node], Node]) -> Edit:
    return lambda program: replace(program, nodes=tuple(map(change, program.nodes)))


# Calls, settings and modes


def savings(failure: Failure) -> Iterator[Edit]:
    """Drop what a bug seldom needs, and what makes every later candidate slower to compile."""
    program, evidence = failure.program, failure.judgement.evidence
    if evidence:
        keys = [(evidence.part, evidence.position), evidence.partner]
        wrong = (name for n, name in enumerate(program.outputs) if (Part.OUTPUT, n) in keys)
        yield _on_program(outputs=tuple(wrong))
    yield _on_program(earlier=(), dynamic=False)
    yield _forward_only
    yield _on_program(settings=())


def settings(parts: int | None, failure: Failure) -> Iterator[Edit]:
    """Drop each of so many parts of the settings, or each setting."""
    keys = [key for key, _ in failure.program.settings]
    size = math.ceil(len(keys) / parts) if keys and parts else 1
    for start in range(0, len(keys), size):
        yield partial(_without_settings, keys[start : start + size])


def circumstances(failure: Failure) -> Iterator[Edit]:
    """Every single step towards one plain call, on plain tensors of the preferred dtypes."""
    program = failure.program
    for n, call in enumerate(program.earlier):
        yield partial(_without_call, call)
        yield from (partial(_as_in_last_call, n, item.name) for item in call)
    yield from (_on_program(**{field: value}) for field, value in _PLAIN_MODES.items())
    yield from (edit.without_regions, _forward_only, _literal_scalars)
    for tensor in (t for t in program.tensors if t.role is not Role.STORAGE):
        for field, value in (_PLAIN_TENSOR | {"requires_grad": False}).items():
            yield on_tensor(tensor.name, **{field: value})
        if tensor.alias_of:
            values = tensor.values or tuple(map(tensor.dtype.fit, range(1, FEW_VALUES + 1)))
            yield on_tensor(tensor.name, alias_of=None, stride=None, offset=0, values=values)
    yield _towards(DType.FP32, "float")
    if is_plain_chain(program):
        yield from _spellings_and_dtypes(program)
    else:  # a mask stays one, or most ops would refuse it
        yield _towards(DType.FP32, "float", "int")


def plainest_call(program: Program) -> Program:
    """Take at once all the steps that a bug of one op usually survives."""
    steps = (
        _on_program(earlier=(), settings=(), **_PLAIN_MODES),
        on_tensor(None, alias_of=None, **_PLAIN_TENSOR),
        _literal_scalars,
        _on_nodes(_plain_form),
        _on_nodes(_plain_spelling),
    )
    return edit.prune(combined(program, steps))


def plainest_operands(program: Program) -> Program:
    """Pass only tensors, of fp32 and int64."""
    steps = (_tensor_operands, _towards(DType.FP32, "float"), _towards(DType.INT64, "int"))
    return combined(program, steps)


def _forward_only(program: Program) -> Program:
    return replace(on_tensor(None, requires_grad=False)(program), random_incoming_grad=False)


def _without_call(call: Call, program: Program) -> Program:
    return replace(program, earlier=tuple(other for other in program.earlier if other != call))


def _as_in_last_call(position: int, name: str, program: Program) -> Program:
    earlier = (
        tuple(item for item in call if (n, item.name) != (position, name))
        for n, call in enumerate(program.earlier)
    )
    return replace(program, earlier=tuple(earlier))


def _without_settings(keys: Collection[str], program: Program) -> Program:
    return replace(program, settings=tuple(s for s in program.settings if s[0] not in keys))


# Spellings, operands and dtypes


def _spellings_and_dtypes(program: Program) -> Iterator[Edit]:
    """The steps that give the hits of one op's bug one kernel, and so one signature."""
    yield from map(_on_nodes, (_plain_form, _plain_spelling, _first_choices))
    yield _tensor_operands
    yield partial(_retype, {DType.FP16: DType.BF16})
    yield _towards(DType.INT64, "int")
    dtypes = {tensor.dtype for tensor in program.tensors}
    if len(dtypes) > 1 or not program.tensors[0].dtype.is_float:
        yield _towards(DType.FP32, "float", "int", "bool")
    for tensor in program.tensors if len(program.tensors) > 1 else ():
        preferred = DType.FP32 if tensor.dtype.is_float else DType.INT64
        yield partial(_retype, {tensor.dtype: preferred}, only=tensor.name)
    for node in program.nodes:
        for n, (slot, arg) in enumerate(zip(op_of(node.op).slots, node.args, strict=False)):
            if isinstance(slot, spec.Lead | spec.Other | spec.Num) and isinstance(arg, Literal):
                plain = Literal(_PLAIN_NUMBERS[type(arg.value)])
                if repr(arg.value) == "-0.0":
                    yield partial(_set_literal, node.name, n, Literal(0.0))
                yield partial(_set_literal, node.name, n, plain)


def _set_literal(name: str, position: int, literal: Literal, program: Program) -> Program:
    node = next((node for node in program.nodes if node.name == name), None)
    if node is None or not isinstance(node.args[position], Literal):
        return program
    return edit.with_operand(program, name, position, literal)


def _literal_scalars(program: Program) -> Program:
    scalars = {i.name: Literal(i.value) for i in program.inputs if isinstance(i, Scalar)}
    return edit.substitute(program, scalars)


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


def _tensor_operands(program: Program) -> Program:
    """Put a tensor in place of each Python scalar where the op takes either."""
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


def _retype(change: dict[DType, DType], program: Program, only: str | None = None) -> Program:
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
    return partial(_retype, {d: dtype for d in ARITHMETIC if d.category in categories})
