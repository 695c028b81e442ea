"""The `memory` table: a read through one view and a write through another, and chains of views.

Every op of the `shape` family, and every way to slice, is a read. Those that share their operand's
memory are views, and can be written through. A cell such as

    memory/copy/fp32/forward/6/roll:0:1/clone/transpose:0/self/none/sum

stands for

    y = torch.roll(x, 1, 0).clone()
    x.transpose(0, -1).copy_(y)
    return x.sum(0)

Inputs are small whole numbers, so there is one right answer. A GPU also gets `large_rows`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import product

from dtfuzz.dtypes import Domain, DType, Shape
from dtfuzz.generate.sweep.covering import Row
from dtfuzz.generate.sweep.operands import Draft, word_for, words_for
from dtfuzz.inputs import runnable
from dtfuzz.inputs.overlap import overlaps_itself, same_storage
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.oracle import exactness
from dtfuzz.program.graph import (
    Draw,
    Form,
    Group,
    Literal,
    Mode,
    Operand,
    Program,
    Recipe,
    Ref,
    Span,
    Tensor,
)
from dtfuzz.results.cell import Cell, Table

CHAIN = "views"  # the op of a cell that is a chain of views
WHOLE = "x"  # the view that is the tensor itself
SIDES = ("6", "36")  # of the square inputs: under the vector width, and past it with a tail
_DTYPES = ("fp32", "bf16", "int64")
_SPREAD = 9
_SPANS = ("1:", ":-1", "::2", "1::2", "1:-1", "0:")
_COPIES = ("clone", "double", "none")  # what becomes of the read before it is written
# What is written to: the tensor that was read, another input, or a clone that was read instead.
_DESTINATIONS = ("self", "other", "clone")
# A further write to the input, or to part of it, between the read and the write or after both.
_UPDATES = ("none", "between", "after", "part-between", "part-after")
# It may also come first, or store through an index.
_ALL_UPDATES = (*_UPDATES, "before", "part-before", "rows-before", "rows-between", "rows-after")
# More blocks than a GPU runs at once: in fewer, all have read before any writes.
LARGE_SIDE = "1572"
# Reductions are split along the long side, and two that cross are fused from 5 x 2^20 elements.
_OBLONGS = ("5200x1024", "8200x650", "3x1750001", "1750001x3")
_REDUCTIONS = ("sum", "cumsum")
_BESIDE = ("none", "across", "all")  # a second sum of the same tensor
_RETURNS = ("written", "input", "read", "sum")
_FEW_READS = 2  # with so few of one shape, triples of choices cost what pairs do with many
_CHAIN_LENGTH = 4
_CHAIN_ENDS = ("double", "update")
_COMMON = 4  # the weight of the arithmetic that nearly every model holds


def rows() -> Iterator[Row]:
    reads, views = _by_shape()
    for shape, through in views.items():
        if len(reads[shape]) > 1:
            choices = (SIDES, reads[shape], _COPIES, through, _DESTINATIONS, _UPDATES, _RETURNS)
            strength = 3 if len(reads[shape]) <= _FEW_READS else 2
            yield Row((_writes(), _DTYPES, (Mode.FORWARD,), *choices), strength)
            if len(reads[shape]) <= _FEW_READS:  # and each write with nothing around it
                bare = (axis if axis in (reads[shape], through) else axis[:1] for axis in choices)
                yield Row((_writes(), _DTYPES[:1], (Mode.FORWARD,), *bare), strength)
    # Every read, straight back into the tensor, around every kind of update.
    square = reads[(int(SIDES[0]),) * 2]
    direct = (SIDES[:1], square, ("none",), (WHOLE,), ("self",), _ALL_UPDATES, ("input",))
    yield Row((("add", "copy"), _DTYPES[:1], (Mode.FORWARD,), *direct), 2)
    every = [view for alike in views.values() for view in alike]
    by_op = {view.partition(":")[0] if view[0].isalpha() else view: view for view in every}
    links = (list(by_op.values()),) * _CHAIN_LENGTH
    for mode in (Mode.FORWARD, Mode.BACKWARD, Mode.DYNAMIC):
        strength = 2 if mode is Mode.FORWARD else 1
        yield Row(((CHAIN,), _DTYPES, (mode,), SIDES, *links, _CHAIN_ENDS), strength)


def large_rows() -> Iterator[Row]:
    """Cells that read and write one buffer across many blocks, and long reductions."""
    reads, views = _by_shape()
    for shape, through in views.items():
        if len(shape) > 1 and len(reads[shape]) > 1:
            choices = (reads[shape], _COPIES, through, ("self",), _ALL_UPDATES, _RETURNS)
            yield Row((_writes(), _DTYPES, (Mode.FORWARD,), (LARGE_SIDE,), *choices), 2)
    modes = (Mode.FORWARD, Mode.DYNAMIC)
    yield Row((_REDUCTIONS, ("fp32", "int64"), modes, _OBLONGS, ("0", "1"), _BESIDE), 3)


def is_large(cell: Cell) -> bool:
    return cell.table is Table.MEMORY and cell.choices[0] not in SIDES


def shrunk(cell: Cell) -> Cell:
    """Eager takes a large cell if it takes this one."""
    return replace(cell, choices=(SIDES[0], *cell.choices[1:])) if is_large(cell) else cell


def program(cell: Cell) -> Program | None:
    """None if it would read the memory that it is writing, which has no defined result."""
    draft = Draft(cell)
    if cell.op == CHAIN:
        return _chain(draft, cell)
    if cell.op in _REDUCTIONS:
        return _reduction(draft, cell)
    side, read, copy, view, destination, update, returned = cell.choices
    x = _square(draft, cell, side, 0)
    source = draft.call("clone", x) if destination == "clone" else x
    written = _square(draft, cell, side, 1) if destination == "other" else source
    if copy == "none" and destination != "other" and _is_view(read):
        return None
    if update.endswith("before"):
        _update(draft, x, update)
    y = _copied(draft, _through(draft, source, read), copy)
    if update.endswith("between"):
        _update(draft, x, update)
    _write(draft, CATALOGUE[cell.op], _through(draft, written, view), y)
    if update.endswith("after"):
        _update(draft, x, update)
    if returned == "sum":
        return draft.program(draft.call("sum", written, Literal(0), Literal(False)))
    return draft.program({"written": written, "input": x, "read": y}[returned])


def _chain(draft: Draft, cell: Cell) -> Program:
    side, *links, end = cell.choices
    value = x = _square(draft, cell, side, 0)
    if end == "update":
        value = x = _copied(draft, x, "double")
    for link in links:
        value = _through(draft, value, link)
    if end == "update":
        _update(draft, value, "whole")
        return draft.program(x)
    return draft.program(_copied(draft, value, end))


def _reduction(draft: Draft, cell: Cell) -> Program:
    sizes, dim, beside = cell.choices
    shape = tuple(map(int, (sizes.split("x") * 2)[:2]))
    x = draft.declare(Tensor("", cell.dtype, shape, recipe=Recipe(Draw.WHOLE, -1, 1, 0)))
    rest = [Literal(False)] if cell.op == "sum" else []
    results = [draft.call(cell.op, x, Literal(int(dim)), *rest)]
    if beside == "across":
        results.append(draft.call("sum", x, Literal(1 - int(dim)), Literal(False)))
    return draft.program(*results, *[draft.call("sum_all", x)] if beside == "all" else [])


def _square(draft: Draft, cell: Cell, side: str, seed: int) -> Ref:
    square = Tensor("", cell.dtype, (int(side),) * 2, requires_grad=cell.mode is Mode.BACKWARD)
    return draft.declare(whole(square, seed))


def whole(tensor: Tensor, seed: int) -> Tensor:
    """Filled with small whole numbers. Drawing millions would take as long as compiling."""
    if tensor.numel >= int(LARGE_SIDE) ** 2:
        return replace(tensor, values=tuple(range(-_SPREAD, _SPREAD + 1)))
    return replace(tensor, values=(), recipe=Recipe(Draw.WHOLE, -_SPREAD, _SPREAD, seed))


def _copied(draft: Draft, value: Ref, how: str) -> Ref:
    if how == "double":
        return draft.call("mul", value, Literal(2))
    return draft.call("clone", value) if how == "clone" else value


def _update(draft: Draft, value: Ref, how: str) -> None:
    if how.startswith("rows"):
        _write(draft, CATALOGUE["index_put"], value, _copied(draft, value, "double"))
        return
    target = _through(draft, value, "[1:]") if how.startswith("part") else value
    draft.call("add", target, Literal(1), form=Form.IN_PLACE)


def _through(draft: Draft, value: Ref, read: str) -> Ref:
    if read == WHOLE:
        return value
    op, rest = _reads()[read]
    return draft.call(op, value, *rest)


def _write(draft: Draft, op: spec.Op, target: Ref, y: Ref) -> None:
    """Write `y` with this op. Where it takes an index, that reverses the rows."""

    def fill(slot: spec.Slot) -> Operand:
        match slot:
            case spec.Lead():
                return target
            case spec.Other(domain=Domain.INDEX, shape=rule) if rule:
                rows = draft.call("flip", draft.call("positions", target, Literal(0)), Literal(0))
                if len(rule((2, 2), 0)) == 1:
                    return rows
                return draft.call("expand_as", draft.call("unsqueeze", rows, Literal(-1)), y)
            case spec.Other(typed=spec.Typed.BOOL):
                return draft.call("gt", y, Literal(0))
            case spec.Other():
                return y
            case spec.Choice(values):
                return Literal(values[0])
        return Literal(0 if isinstance(slot, spec.Dim) else 1)

    draft.call(op.name, *map(fill, op.slots), form=Form.PLAIN if op.assigns else Form.IN_PLACE)


@cache
def _reads() -> dict[str, tuple[str, tuple[Operand, ...]]]:
    """By name, each read's op and its operands after the tensor."""
    found: dict[str, tuple[str, tuple[Operand, ...]]] = {}
    for span in (before + span for before in ("", ":,") for span in _SPANS):
        parts = (part.split(":") for part in span.split(","))
        bounds = ([Literal(int(n) if n else None) for n in (*part, "")[:3]] for part in parts)
        found[f"[{span}]"] = "subscript", (Group(tuple(Span(tuple(b)) for b in bounds)),)
    listed = spec.Choice | spec.Derived | spec.Dim
    for op in (op for op in CATALOGUE.values() if op.family == "shape" and op.name != "slice"):
        if all(isinstance(slot, listed) for slot in op.slots[1:]):
            for values in product(*map(_options, op.slots[1:])):
                name = ":".join([op.name, *map(word_for, values)])
                found[name] = op.name, tuple(map(Literal, values))
    return found


def _options(slot: spec.Slot) -> tuple[spec.Value, ...]:
    if isinstance(slot, spec.Choice):
        return slot.values
    return tuple(map(int, words_for(slot, (int(SIDES[0]),) * 2)))


@cache
def _by_shape() -> tuple[dict[Shape, list[str]], dict[Shape, list[str]]]:
    """The reads that give each shape, and those of them that can be written through."""
    reads, views = defaultdict(list), defaultdict(list)
    for read in (WHOLE, *_reads()):
        if (result := _tried(read)) is not None:
            shape, is_view, is_writable = result
            reads[shape].append(read)
            if is_view and is_writable:
                views[shape].append(read)
    return reads, views


def _is_view(read: str) -> bool:
    return bool((result := _tried(read)) and result[1])


@cache
def _tried(read: str) -> tuple[Shape, bool, bool] | None:
    """Its shape, whether it is a view, and whether its elements lie apart. None if it fails."""
    cell = Cell(Table.MEMORY, CHAIN, DType.FP32, Mode.FORWARD)
    draft = Draft(cell)
    x = _square(draft, cell, SIDES[0], 0)
    result = _through(draft, x, read)
    made = draft.program(result)
    live = runnable.make(made.inputs, "cpu")
    try:
        for node in made.nodes:
            runnable.step(made, node, live)
    except (RuntimeError, IndexError):
        return None
    value = live[result.name]
    return tuple(value.shape), same_storage(value, live[x.name]), not overlaps_itself(value)


@cache
def _writes() -> tuple[str, ...]:
    """The ops of the catalogue that write one tensor into another, exactly."""

    def is_exact(op: spec.Op) -> bool:
        choices = (SIDES[0], WHOLE, "clone", WHOLE, "other", "none", "written")
        made = program(Cell(Table.MEMORY, op.name, DType.FP32, Mode.FORWARD, choices))
        return made is not None and exactness.objection(made) is None

    return tuple(
        op.name
        for op in CATALOGUE.values()
        if (op.assigns or (op.in_place and (op.family == "indexing" or op.weight >= _COMMON)))
        and any(isinstance(slot, spec.Other) for slot in op.slots)
        and is_exact(op)
    )
