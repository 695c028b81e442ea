"""The `arguments` table: each op of the catalogue with its options, on small shapes."""

from __future__ import annotations

from collections.abc import Iterator

from dtfuzz.dtypes import Shape
from dtfuzz.generate.sweep.covering import Axis, Row
from dtfuzz.generate.sweep.operands import Draft, words_for
from dtfuzz.generate.sweep.values import HALVES, NARROW_INTEGERS, WIDE_FLOATS, is_elementwise
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Mode, Program
from dtfuzz.results.cell import Cell

# The dtypes that take turns in a row, with its mode. Each row meets every shape and option.
_ROWS = (
    (HALVES, Mode.FORWARD),
    (("int64",), Mode.FORWARD),
    (WIDE_FLOATS, Mode.FORWARD),
    ((*NARROW_INTEGERS, "bool"), Mode.FORWARD),
    (("fp32", *HALVES), Mode.BACKWARD),
)
_MAIN = ("bf16", "fp32", "int64")
_FOLDED = ("bf16", "int64", "bool")
_AUTOCAST_FAMILIES = ("convolution", "loss", "normalisation", "product")
# The last sizes of a lead: under the vector width, past it with a tail, and as small as can be.
_SIZES: tuple[Shape, ...] = ((2, 3, 5, 7), (2, 2, 3, 37), (1, 1, 1, 2))
_USUAL_RANK = 2
_NUMBERS = ("2", "0.3", "0")
_DTYPES = ("fp32", "bf16", "int64")


def rows() -> Iterator[Row]:
    for op in CATALOGUE.values():
        axes = [_shapes(_rank(op)), *(words(op, slot) for slot in op.slots)]
        if is_elementwise(op) and op.family != "loss":
            # The `values` table has tried its dtypes, which leaves shapes and layouts.
            if not op.same_as:
                yield Row(((op.name,), _MAIN, (Mode.FORWARD,), *axes))
            continue
        yield from (Row(((op.name,), dtypes, (mode,), *axes)) for dtypes, mode in _ROWS)
        plainest = [axis[:1] for axis in axes]
        yield Row(((op.name,), ("fp32", "int64"), (Mode.DYNAMIC,), *plainest))
        yield _on_a_constant(op, axes)
        yield from _crossed(op, axes)
        if op.family in _AUTOCAST_FAMILIES:
            yield Row(((op.name,), ("fp32",), (Mode.AUTOCAST,), *plainest))


def _on_a_constant(op: spec.Op, axes: list[Axis]) -> Row:
    """The compiler works out what it can of such a call, by rules of its own."""
    shapes, *operands = axes
    kept = [
        axis if isinstance(slot, spec.AnyDType) else axis[:1]
        for slot, axis in zip(op.slots, operands, strict=True)
    ]
    kept[op.lead] = ("full",)
    return Row(((op.name,), _FOLDED, (Mode.FORWARD,), shapes[:1], *kept), 2)


def _crossed(op: spec.Op, axes: list[Axis]) -> Iterator[Row]:
    """Options such as a window's size and padding act together, so all are crossed."""
    options = [n for n, slot in enumerate(op.slots, 1) if isinstance(slot, spec.Choice)]
    _, *crossed = (axis if n in options else axis[:1] for n, axis in enumerate(axes))
    # A signal and an image have kernels of their own.
    ranks = {_rank(op), _lead(op).max_rank if op.family == "convolution" else _rank(op)}
    for rank in sorted(ranks) if len(options) > 1 else ():
        shapes = _shapes(rank)[:1]
        yield Row(((op.name,), ("fp32",), (Mode.BACKWARD,), shapes, *crossed), len(options))


def program(cell: Cell) -> Program:
    sizes, *given = cell.choices
    draft, shape = Draft(cell), tuple(map(int, sizes.split("x")))
    result = draft.apply(CATALOGUE[cell.op], tuple(given), shape)
    return draft.program(result, random_incoming_grad=True)


def _shapes(rank: int) -> Axis:
    return ["x".join(map(str, sizes[-rank:])) for sizes in _SIZES]


def _lead(op: spec.Op) -> spec.Lead:
    lead = op.slots[op.lead]
    assert isinstance(lead, spec.Lead)
    return lead


def _rank(op: spec.Op) -> int:
    return min(max(_USUAL_RANK, _lead(op).min_rank), _lead(op).max_rank)


def words(op: spec.Op, slot: spec.Slot) -> Axis:
    match slot:
        case spec.Lead():
            apart = "x:mT" if _rank(op) > 1 else "x:step"
            return ("x", "fused", apart, *(["x:in-place"] if op.in_place else []))
        case spec.Other():
            return ("x",) if slot.shape else ("x", "x:row")
        case spec.Num():
            return _NUMBERS[:-1] if slot.positive else _NUMBERS
        case spec.AnyDType():
            return ("same", *_DTYPES)
    return words_for(slot, _SIZES[0][-_rank(op) :])
