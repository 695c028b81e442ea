"""The `values` table: each elementwise op with each kind of operand, and feeding another op."""

from __future__ import annotations

from collections.abc import Iterator

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate.sweep.covering import Axis, Row
from dtfuzz.generate.sweep.operands import LEFT, Draft, words_for
from dtfuzz.inputs.exhaustive import SMALL
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Literal, Mode, Program
from dtfuzz.results.cell import FEEDS, Cell

HALVES, WIDE_FLOATS = ("bf16", "fp16"), ("fp32", "fp64")
NARROW_INTEGERS = ("int32", "int16", "int8", "uint8")
# Each of these meets every operand. Within one, the dtypes take turns until the second level.
_CLASSES = {
    Mode.FORWARD: (("bf16",), ("fp16",), ("int64",), WIDE_FLOATS, NARROW_INTEGERS, ("bool",)),
    Mode.BACKWARD: (HALVES, WIDE_FLOATS),
    Mode.DYNAMIC: (("bf16", "fp16", "int64"), ("bool",)),
}
_MAIN = ("bf16", "fp16", "int64")
_FAMILIES = "activation arithmetic bitwise cast comparison constructor division loss unary"
# One that no binary format holds, small ones, the identities that compilers fold, one past every
# narrow type, and one that is not finite.
_NUMBERS = ("3", "1.7", "-2.5", "0", "1", "-1", "2147483649", "inf")
_SYMBOLS = ("arg:3", "arg:1.7", "size")
_TENSORS = ("x", "x:fp32", "x:int64", "0d:fp32", "const", "zeros")
_OF_GRADIENTS = ("x", "x:fp32", "3", "1.7", "0", f"{LEFT}1.7")  # each costs three forward cells
_CASTS = ("fp32", "bf16", "fp16", "fp64", "int64", "int32", "int8", "uint8", "bool")
# What an op feeds, with that op's other operands.
_READERS = {"to": ("fp32", "bf16", "int64"), "gt": ("1",), "sum_all": ()}


def is_elementwise(op: spec.Op) -> bool:
    lead = op.slots[op.lead]
    return op.family in _FAMILIES.split() and isinstance(lead, spec.Lead) and not lead.min_rank


def rows() -> Iterator[Row]:
    for op in filter(is_elementwise, CATALOGUE.values()):
        if op.same_as:  # another spelling, which the compiler soon turns into the first
            yield Row(((op.name,), _MAIN, (Mode.FORWARD,), *_operands(op, Mode.FORWARD)))
            continue
        for mode, classes in _CLASSES.items():
            operands = _operands(op, mode)
            if mode is Mode.DYNAMIC and _SYMBOLS not in operands:
                continue
            yield from (Row(((op.name,), dtypes, (mode,), *operands)) for dtypes in classes)
            if op.family == "constructor" and mode is not Mode.BACKWARD:
                # A constant is folded into whatever reads it.
                readers = [f"{op.name}{FEEDS}{reader}" for reader in _reader_words()]
                yield from (Row((readers, dtypes, (mode,), *operands)) for dtypes in classes)
        if op.family not in ("constructor", "loss"):
            readers = [f"{op.name}{FEEDS}{reader}" for reader in _reader_words()]
            plainest = (axis[:1] for axis in _operands(op, Mode.FORWARD))
            yield Row((readers, _MAIN, (Mode.FORWARD, Mode.EMULATE_CASTS), *plainest))


def program(cell: Cell) -> Program:
    """On a few elements. The sandbox widens it to every value, if it `is_exhaustive`."""
    draft, (name, _, reader) = Draft(cell), cell.op.partition(FEEDS)
    result = draft.apply(CATALOGUE[name], cell.choices, (SMALL,))
    if reader:
        op, _, word = reader.partition(":")
        rest = [Literal(DType(word) if op == "to" else float(word))] if word else []
        result = draft.call(op, result, *rest)
    return draft.program(result)


def is_exhaustive(cell: Cell) -> bool:
    """A constant ignores its input's values, and a sum of every value is NaN."""
    name, _, reader = cell.op.partition(FEEDS)
    return CATALOGUE[name].family != "constructor" and reader != "sum_all"


def _reader_words() -> list[str]:
    return [
        f"{op}:{word}".removesuffix(":") for op, words in _READERS.items() for word in words or [""]
    ]


def _operands(op: spec.Op, mode: Mode) -> list[Axis]:
    axes = [_words(op, n, mode) for n in range(len(op.slots))]
    if mode is Mode.BACKWARD:
        varies = (isinstance(slot, spec.Other | spec.Num) for slot in op.slots)
        axes = [
            [word for word in axis if word in _OF_GRADIENTS] if is_operand else axis
            for axis, is_operand in zip(axes, varies, strict=True)
        ]
    return axes


def _words(op: spec.Op, position: int, mode: Mode) -> Axis:
    slot, lead = op.slots[position], op.slots[op.lead]
    is_constant, is_dynamic = op.family == "constructor", mode is Mode.DYNAMIC
    match slot:
        case spec.Lead():
            return ("x",) if is_constant or mode is not Mode.FORWARD else ("x", "fused")
        case spec.Num(positive=positive):
            fitting = tuple(word for word in _NUMBERS if not positive or 0 < float(word) < 1e9)
            return _SYMBOLS if is_dynamic else fitting
        case spec.Other(scalar_ok=True):
            swaps = position == op.lead + 1 and isinstance(lead, spec.Lead) and lead.scalar_ok
            left = (f"{LEFT}3", f"{LEFT}1.7") if swaps else ()
            return _SYMBOLS if is_dynamic else (*_TENSORS, *_NUMBERS, *left)
        case spec.Other():
            is_free = slot.typed is spec.Typed.ANY and slot.domain is Domain.ANY and not is_dynamic
            return ("x",) if not is_free else _TENSORS[:3] if slot.shape else _TENSORS
        case spec.AnyDType():
            return ("same",) if is_constant else _CASTS
    words = words_for(slot, ())
    return ("none",) if op.family == "loss" else words
