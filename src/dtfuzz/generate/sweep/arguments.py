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
_AUTOCAST_FAMILIES = ("convolution", "loss", "normalisation", "product")
# The last sizes of a lead: under the vector width, past it with a tail, and as small as can be.
_SIZES: tuple[Shape, ...] = ((2, 3, 5, 7), (2, 2, 3, 37), (1, 1, 1, 2))
_USUAL_RANK = 2
_NUMBERS = ("2", "0.3", "0")
_DTYPES = ("fp32", "bf16", "int64")


def rows() -> Iterator[Row]:
    for op in CATALOGUE.values():
        axes = [_shapes(op), *(_words(op, slot) for slot in op.slots)]
        if is_elementwise(op) and op.family != "loss":
            # The `values` table has tried its dtypes, which leaves shapes and layouts.
            if not op.same_as:
                yield Row(((op.name,), _MAIN, (Mode.FORWARD,), *axes))
            continue
        yield from (Row(((op.name,), dtypes, (mode,), *axes)) for dtypes, mode in _ROWS)
        plainest = [axis[:1] for axis in axes]
        yield Row(((op.name,), ("fp32", "int64"), (Mode.DYNAMIC,), *plainest))
        if len(options := [n for n, s in enumerate(op.slots, 1) if isinstance(s, spec.Choice)]) > 1:
            # Options such as a window's size and padding act together, so all are crossed.
            crossed = [axes[n] if n in options else axis for n, axis in enumerate(plainest)]
            yield Row(((op.name,), ("fp32",), (Mode.BACKWARD,), *crossed), len(options))
        if op.family in _AUTOCAST_FAMILIES:
            yield Row(((op.name,), ("fp32",), (Mode.AUTOCAST,), *plainest))


def program(cell: Cell) -> Program:
    sizes, *words = cell.choices
    draft, shape = Draft(cell), tuple(map(int, sizes.split("x")))
    result = draft.apply(CATALOGUE[cell.op], tuple(words), shape)
    return draft.program(result, random_incoming_grad=True)


def _shapes(op: spec.Op) -> Axis:
    return ["x".join(map(str, sizes[-_rank(op) :])) for sizes in _SIZES]


def _rank(op: spec.Op) -> int:
    lead = op.slots[op.lead]
    assert isinstance(lead, spec.Lead)
    return min(max(_USUAL_RANK, lead.min_rank), lead.max_rank)


def _words(op: spec.Op, slot: spec.Slot) -> Axis:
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
