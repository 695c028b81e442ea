"""Moves that compute a new tensor, by ops that are exact on small whole numbers."""

from __future__ import annotations

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder, Value
from dtfuzz.generate.memory.moves import move
from dtfuzz.generate.memory.operands import (
    dim_of,
    index,
    indices,
    mask,
    number,
    partner,
    some,
    span,
)
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Draw, Form, Recipe, Symbol, Tensor

BINARY = ("add", "add", "sub", "mul", "maximum", "minimum")
# Catalogue ops that are exact on small whole numbers, and have no move of their own.
_EXACT = """neg abs sign relu square clamp addcmul rsub add_alpha tril triu roll rot90 tile pad
pad_value pad_mode repeat_interleave diag_embed amax amin sum_all max_values diff
zeros_like ones_like full_like fill type_as outer trace take masked_scatter flatten narrow
movedim unsqueeze squeeze embedding linear"""


@move(8)
def arithmetic(b: Builder) -> None:
    x = some(b)
    if b.choices.chance(0.45):
        b.call(b.choices.pick(("add_operator", "mul_operator", "sub_operator")), x, number(b, x))
    else:
        b.call(b.choices.pick(BINARY), x, partner(b, x) if b.choices.chance(0.75) else some(b))


@move(4)
def copy(b: Builder) -> None:
    """An op that changes no value. The compiler drops it, which may change what shares memory."""
    x = some(b)
    formats = (Symbol("contiguous_format"), Symbol("channels_last"))
    ways: list[tuple[object, ...]] = [*[("clone",)] * 5, ("contiguous",), ("detach",)]
    ways += [("add_operator", 0), ("mul_operator", 1), ("pad", (0, 0)), ("roll", 0, 0)]
    ways += [("clone_as", b.choices.pick(formats)), ("to", x.dtype)]
    op, *args = b.choices.pick(ways)
    b.call(str(op), x, *args)


@move(2)
def cast(b: Builder) -> None:
    b.call("to", some(b), operands.draw_dtype(b.choices, b.scope.dtypes))


@move(1)
def where(b: Builder) -> None:
    x = some(b)
    b.call("where", mask(b, x), x, partner(b, x))


@move(1.5)
def flip(b: Builder) -> None:
    x = some(b, 1)
    b.call("flip", x, dim_of(b, x))


@move(4)
def join(b: Builder) -> None:
    x = some(b, 1)
    pieces = [x, *(partner(b, x) for _ in range(b.choices.pick((1, 1, 1, 2, 3, 0))))]
    pieces.insert(b.choices.below(len(pieces)), pieces.pop())
    if b.choices.chance(0.3):
        pieces.append(b.call("subscript", x, [span(b, x, 0)]))
        b.call("cat_all", pieces, 0)
    else:
        b.call(b.choices.pick(("cat_all", "stack_all")), pieces, dim_of(b, x))


@move(3)
def reduction(b: Builder) -> None:
    x = some(b, 1)
    op = b.choices.pick(("sum", "sum", "amax", "cumsum"))
    dim = dim_of(b, x)
    b.call(op, x, dim) if op == "cumsum" else b.call(op, x, dim, b.choices.chance(0.5))


@move(1.2)
def matmul(b: Builder) -> None:
    x = some(b, 2)
    product = b.call("matmul", x, b.call("transpose", partner(b, x, typed=True), -2))
    if b.choices.chance(0.3):
        b.call("add", product, partner(b, product))


@move(2)
def gather(b: Builder) -> None:
    x = some(b, 1)
    if b.choices.chance(0.6):
        b.call("subscript", x, indices(b, x, repeats=True))
    else:
        dim = dim_of(b, x)
        b.call("index_select", x, dim, index(b, x, dim, repeats=True))


@move(4)
def exact_op(b: Builder) -> None:
    catalogue(b, b.choices.pick(_EXACT.split()))


def catalogue(b: Builder, name: str, form: Form = Form.PLAIN) -> Value:
    """Add a call of any catalogue op, with its slots filled from the values at hand."""
    op = CATALOGUE[name]
    lead = op.slots[op.lead]
    assert isinstance(lead, spec.Lead)
    leads = [b.focus] if b.focus else b.values
    x, b.focus = (
        b.choices.pick([v for v in leads if lead.min_rank <= v.rank <= lead.max_rank]),
        None,
    )
    dim, free = b.choices.below(x.rank or 1), b.choices.between(1, 4)

    def fill(slot: spec.Slot) -> object:
        match slot:
            case spec.Other(rule, typed):
                ruled = (rule(shape, dim) if rule else shape for shape in x.shapes)
                shapes = [tuple(free if n == spec.FREE else n for n in shape) for shape in ruled]
                if slot.domain is Domain.INDEX and slot.limit:
                    limit = min(slot.limit(shape, dim) for shape in x.shapes)
                    drawn = Recipe(Draw.WHOLE, 0, max(limit - 1, 0), free)
                    indices = [
                        Tensor("", DType.INT64, s, domain=slot.domain, limit=limit, recipe=drawn)
                        for s in shapes
                    ]
                    return b.declare(indices, usable=False)
                if typed is spec.Typed.BOOL:
                    return b.call("gt", partner(b, x, shapes), 0, usable=False)
                return partner(b, x, shapes, typed is spec.Typed.AS_LEAD)
            case spec.Num():
                return number(b, x)
            case spec.Lead():
                return x
        return operands.draw_option(b.choices, b.scope.dtypes, slot, x.shape, dim)

    return b.call(name, *map(fill, op.slots), form=form)
