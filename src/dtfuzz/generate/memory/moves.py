"""The moves of a `memory` program. Each adds a statement or a few, and may be refused."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate import operands
from dtfuzz.generate.composer import Composer, Refused, Value
from dtfuzz.generate.memory.operands import (
    dim_of,
    fresh,
    index,
    mask,
    number,
    partner,
    position,
    resized,
    some,
    source,
    span,
    subscript,
    target,
)
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program.graph import Draw, Form, Recipe, Symbol, Tensor

Move = Callable[[Composer], object]
M = TypeVar("M", bound=Move)
MOVES: dict[Move, float] = {}
_MOST_PARTS = 5
_BINARY = ("add", "add", "sub", "mul", "maximum", "minimum")
# Catalogue ops that are exact on small whole numbers, and have no move of their own.
_EXACT = """neg abs sign relu square clamp addcmul rsub add_alpha tril triu roll rot90 tile pad
pad_value pad_mode repeat_interleave diag_embed amax amin sum_all max_values  diff
zeros_like ones_like full_like fill type_as outer trace take masked_scatter flatten narrow
movedim unsqueeze squeeze embedding linear"""


def move(weight: float) -> Callable[[M], M]:
    def register(function: M) -> M:
        MOVES[function] = weight
        return function

    return register


def _form(c: Composer, in_place: float = 0.6) -> Form:
    return Form.IN_PLACE if c.choices.chance(in_place) else Form.PLAIN


def _apply(c: Composer, op: str, *args: object) -> None:
    """The op in place, or as the copy that the compiler may turn back into a write."""
    if (form := _form(c)) is Form.PLAIN:
        c.call(op, *args)
    else:
        c.do(op, *args, form=form)


# Views


@move(7)
def cut(c: Composer, x: Value | None = None) -> Value:
    x = x or some(c, 1)
    if c.choices.chance(0.2):
        dim = dim_of(c, x)
        return c.call("select", x, dim, position(c, x, dim))
    return c.call("subscript", x, subscript(c, x))


@move(2)
def split(c: Composer) -> None:
    x = some(c, 1)
    dim = dim_of(c, x)
    size, piece = x.shape[dim], c.choices.between(1, x.shape[dim])
    ways: list[tuple[str, tuple[object, ...], int]] = [
        ("split", (piece,), math.ceil(size / piece)),
        ("split", ([piece, size - piece],), 2),
        ("chunks", (2,), 2),
        ("tensor_split", (3,), 3),
        ("unbind", (), size),
    ]
    op, args, count = c.choices.pick([way for way in ways if way[2] <= _MOST_PARTS])
    c.unpack(op, x, *args, dim, count=count)


@move(3)
def permute(c: Composer) -> None:
    x = some(c, 2)
    order = sorted(range(x.rank), key=lambda _: c.choices.below(100))
    if order == sorted(order):
        c.call("transpose", x, 0)
    else:
        c.call("permute", x, tuple(order))


@move(2.5)
def reshape(c: Composer) -> None:
    x = some(c, 1)
    shapes = [(-1,), (2, -1), (-1, 2), (-1, x.shape[-1]), (x.shape[0], -1), x.shape[::-1], (1, -1)]
    c.call(c.choices.pick(("view", "reshape")), x, c.choices.pick(shapes))


@move(1)
def diagonal(c: Composer) -> None:
    c.call("diagonal", some(c, 2), c.choices.pick((0, 1, -1)))


@move(0.8)
def unfold(c: Composer) -> None:
    x = some(c, 1)
    c.call("unfold_dim", x, dim_of(c, x), c.choices.between(1, 3), c.choices.between(1, 3))


@move(0.8)
def expand(c: Composer) -> None:
    if c.choices.chance(0.5):
        c.call("expand", some(c), c.choices.pick((2, 3, 1)))
    else:
        c.call("expand_as", some(c), some(c, 1))


def _window(c: Composer, x: Value) -> tuple[tuple[int, ...], tuple[int, ...], int | None]:
    count = min(map(math.prod, x.shapes))
    offset = c.choices.pick((None, None, c.choices.below(count)))
    left, step = count - (offset or 0), c.choices.between(1, 3)
    if c.choices.chance(0.5):
        return (math.ceil(left / step),), (step,), offset
    return (2, left // 2), c.choices.pick(((1, 2), (left // 2, 1))), offset


@move(0.8)
def as_strided(c: Composer) -> None:
    x = some(c, 1)
    c.call("as_strided", x, *_window(c, x))


@move(0.6)
def view_dtype(c: Composer) -> None:
    x = some(c, 1)
    assert x.dtype
    others = [d for d in c.scope.dtypes if d is not DType.BOOL and x.dtype is not DType.BOOL]
    c.call(
        "view_dtype",
        x,
        c.choices.pick(
            [d for d in others if d.bits == x.dtype.bits] if x.dtype.is_float else others
        ),
    )


# New values


@move(8)
def arithmetic(c: Composer) -> None:
    x = some(c)
    if c.choices.chance(0.45):
        c.call(c.choices.pick(("add_operator", "mul_operator", "sub_operator")), x, number(c, x))
    else:
        c.call(c.choices.pick(_BINARY), x, partner(c, x) if c.choices.chance(0.75) else some(c))


@move(4)
def copy(c: Composer) -> None:
    """The compiler drops what changes no value, although it may change who shares memory."""
    x = some(c)
    formats = (Symbol("contiguous_format"), Symbol("channels_last"))
    ways: list[tuple[object, ...]] = [*[("clone",)] * 5, ("contiguous",), ("detach",)]
    ways += [("add_operator", 0), ("mul_operator", 1), ("pad", (0, 0)), ("roll", 0, 0)]
    ways += [("clone_as", c.choices.pick(formats)), ("to", x.dtype)]
    op, *args = c.choices.pick(ways)
    c.call(str(op), x, *args)


@move(2)
def cast(c: Composer) -> None:
    c.call("to", some(c), operands.draw_dtype(c.choices, c.scope.dtypes))


@move(1)
def where(c: Composer) -> None:
    x = some(c)
    c.call("where", mask(c, x), x, partner(c, x))


@move(1.5)
def flip(c: Composer) -> None:
    x = some(c, 1)
    c.call("flip", x, dim_of(c, x))


@move(4)
def join(c: Composer) -> None:
    x = some(c, 1)
    pieces = [x, *(partner(c, x) for _ in range(c.choices.pick((1, 1, 1, 2, 3, 0))))]
    pieces.insert(c.choices.below(len(pieces)), pieces.pop())
    if c.choices.chance(0.3):
        pieces.append(c.call("subscript", x, [span(c, x, 0)]))
        c.call("cat_all", pieces, 0)
    else:
        c.call(c.choices.pick(("cat_all", "stack_all")), pieces, dim_of(c, x))


@move(3)
def reduction(c: Composer) -> None:
    x = some(c, 1)
    op = c.choices.pick(("sum", "sum", "amax", "cumsum"))
    dim = dim_of(c, x)
    c.call(op, x, dim) if op == "cumsum" else c.call(op, x, dim, c.choices.chance(0.5))


@move(1.2)
def matmul(c: Composer) -> None:
    x = some(c, 2)
    product = c.call("matmul", x, c.call("transpose", partner(c, x, typed=True), -2))
    if c.choices.chance(0.3):
        c.call("add", product, partner(c, product))


@move(2)
def gather(c: Composer) -> None:
    x = some(c, 1)
    if c.choices.chance(0.6):
        c.call("subscript", x, _indices(c, x, repeats=True))
    else:
        dim = dim_of(c, x)
        c.call("index_select", x, dim, index(c, x, dim, repeats=True))


@move(4)
def exact_op(c: Composer) -> None:
    catalogue(c, c.choices.pick(_EXACT.split()))


def catalogue(c: Composer, name: str) -> Value:
    """Any catalogue op, with its slots filled from what is alive."""
    op = CATALOGUE[name]
    lead = op.slots[op.lead]
    assert isinstance(lead, spec.Lead)
    x = c.choices.pick([v for v in c.values if lead.min_rank <= v.rank <= lead.max_rank])
    dim, free = c.choices.below(x.rank or 1), c.choices.between(1, 4)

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
                    return c.declare(indices, usable=False)
                if typed is spec.Typed.BOOL:
                    return c.call("gt", partner(c, x, shapes), 0, usable=False)
                return partner(c, x, shapes, typed is spec.Typed.AS_LEAD)
            case spec.Num():
                return number(c, x)
            case spec.Dim():
                return dim
            case spec.Choice(values):
                return c.choices.pick(values)
            case spec.Derived(options):
                return c.choices.pick(options(x.shape, dim))
            case spec.AnyDType():
                return operands.draw_dtype(c.choices, c.scope.dtypes)
        return x

    return c.call(name, *map(fill, op.slots))


# Writes


def _place(c: Composer) -> Value:
    """A value, or a new view of one."""
    x = target(c)
    return cut(c, x) if x.rank and c.choices.chance(0.3) else x


@move(9)
def update(c: Composer) -> None:
    x, op = _place(c), c.choices.pick(("add", "add", "mul", "sub", "clamp_min"))
    c.do(op, x, number(c, x) if c.choices.chance(0.5) else source(c, x), form=Form.IN_PLACE)


@move(2)
def overwrite(c: Composer) -> None:
    x = _place(c)
    match c.choices.below(5):
        case 0:
            c.do("zero", x)
        case 1:
            c.do("fill", x, number(c, x), form=Form.IN_PLACE)
        case 2:
            c.do(c.choices.pick(("tril", "triu")), x, 0, form=Form.IN_PLACE)
        case _:
            c.do(c.choices.pick(("neg", "abs")), x, form=Form.IN_PLACE)


@move(4)
def copy_into(c: Composer) -> None:
    x = _place(c)
    c.do("copy", x, source(c, x))


def _indices(c: Composer, x: Value, repeats: bool) -> list[object]:
    """A subscript with one tensor, or with two that broadcast against each other."""
    dim = c.choices.below(x.rank)
    first = index(c, x, dim, repeats=repeats, negative=True)
    if dim + 1 == x.rank or not c.choices.chance(0.3):
        return [*[slice(None)] * dim, first]
    column = c.call("subscript", first, [slice(None), None], usable=False)
    return [*[slice(None)] * dim, column, index(c, x, dim + 1, repeats=repeats, negative=True)]


def _shaped_as(c: Composer, x: Value, op: str, *args: object) -> Value:
    """A source with the shape of a read from `x`. The read is pruned unless the source uses it."""
    return source(c, c.call(op, x, *args, usable=c.choices.chance(0.5)), typed=True)


@move(8)
def assign(c: Composer) -> None:
    x = target(c, 1)
    at = _indices(c, x, repeats=False) if c.choices.chance(0.35) else subscript(c, x)
    value = number(c, x) if c.choices.chance(0.2) else _shaped_as(c, x, "subscript", at)
    c.do(c.choices.pick(("assign", "assign", "add_assign")), x, at, value)


@move(1.5)
def assign_where(c: Composer) -> None:
    x = target(c, 1)
    if c.choices.chance(0.5):
        c.do("assign", x, [mask(c, x)], number(c, x))
    else:
        _apply(c, "masked_fill", x, mask(c, x), number(c, x))


@move(2)
def write_out(c: Composer) -> None:
    out = _place(c)
    x = partner(c, out, typed=True)
    match c.choices.below(5):
        case 0 if x.rank:
            c.do("cumsum", source(c, out), dim_of(c, x), out, form=Form.OUT)
        case 1 if x.rank:
            halves = c.unpack("tensor_split", source(c, out), 2, 0, count=2)
            c.do("cat_all", halves[::-1], 0, out, form=Form.OUT)
        case _:
            c.do(c.choices.pick(_BINARY), x, partner(c, out), out, form=Form.OUT)


@move(6)
def write_rows(c: Composer) -> None:
    x = target(c, 1)
    dim, op = dim_of(c, x), c.choices.pick(("index_add", "index_copy", "index_copy", "index_fill"))
    rows = index(c, x, dim, repeats=op != "index_copy" and c.choices.chance(0.5))
    if op == "index_fill":
        _apply(c, op, x, dim, rows, number(c, x))
    else:
        values = source(c, x, resized(x, dim, rows), typed=True)
        _apply(c, op, x, dim, rows, values, *([1] if op == "index_add" else []))


@move(1.5)
def put(c: Composer) -> None:
    x, adds = target(c, 1), c.choices.chance(0.6)
    rows = index(c, x, 0, repeats=adds, negative=True)
    _apply(c, "index_put_all", x, [rows], source(c, x, resized(x, 0, rows), typed=True), adds)


@move(2.5)
def scatter(c: Composer) -> None:
    x = target(c, 1)
    dim = c.choices.below(x.rank)
    op = c.choices.pick(("scatter", "scatter_add", "scatter_reduce", "scatter_value"))
    rows = index(c, x, dim, repeats=op != "scatter" and c.choices.chance(0.5))
    values = source(c, x, resized(x, dim, rows), typed=True)
    along = tuple(-1 if d == dim else 1 for d in range(x.rank))
    at = c.call("expand_as", c.call("reshape", rows, along, usable=False), values, usable=False)
    how = [c.choices.pick(("sum", "amax", "amin")), c.choices.chance(0.5)]
    given = number(c, x) if op == "scatter_value" else values
    _apply(c, op, x, dim, at, given, *(how if op == "scatter_reduce" else ()))


@move(5)
def scatter_into_view(c: Composer) -> None:
    """The forms that functionalisation itself writes, with sources that it would never give."""
    x = some(c, 1)
    dim = c.choices.below(x.rank)
    match c.choices.below(6):
        case 0 | 1:
            at = position(c, x, dim)
            c.call("select_scatter_at", x, _shaped_as(c, x, "select", dim, at), dim, at)
        case 2 | 3:
            part = span(c, x, dim)
            values = _shaped_as(c, x, "subscript", [*[slice(None)] * dim, part])
            c.call("slice_scatter_at", x, values, dim, part.start, part.stop, part.step or 1)
        case 4:
            offset = c.choices.pick((0, 1, -1))
            c.call("diagonal_scatter", x, _shaped_as(c, x, "diagonal", offset), offset)
        case _:
            window = _window(c, x)
            c.call("as_strided_scatter", x, _shaped_as(c, x, "as_strided", *window), *window)


@move(2)
def foreach(c: Composer) -> None:
    xs = list(dict.fromkeys(target(c) for _ in range(c.choices.between(1, 3))))
    op = c.choices.pick(("add", "sub", "mul", "maximum", "copy"))
    uses_number = op != "copy" and c.choices.chance(0.3)
    others = number(c, xs[0]) if uses_number else [source(c, x, typed=True) for x in xs]
    if op == "copy" or _form(c) is Form.IN_PLACE:
        c.do(f"foreach_{op}_", xs, others)
    else:
        c.unpack(f"foreach_{op}", xs, others, count=len(xs))


# What the compiler cannot see into, or cannot trace in one piece


@move(1.5)
def custom_op(c: Composer) -> None:
    x = target(c, 1)
    match c.choices.below(3):
        case 0:
            c.call("custom_shifted", x)
        case 1:
            c.do("custom_reverse_into", x, source(c, x, typed=True))
        case _:
            c.do("custom_bump_both", x, target(c))


@move(1.5)
def triton_kernel(c: Composer) -> None:
    if c.scope.devices != ("cuda",):
        raise Refused
    out = target(c, 1)
    tensors = [out, source(c, out, typed=True), partner(c, out, typed=True)]
    # The kernel takes bare pointers, and autograd cannot see it.
    if any(not t.is_contiguous() or t.requires_grad for v in tensors for t in c.held(v)):
        raise Refused
    c.do("triton_add", *tensors)


@move(0.3)
def graph_break(c: Composer) -> None:
    if c.header.fullgraph or not c.nodes:
        raise Refused
    c.do("graph_break")


@move(0.3)
def cond(c: Composer) -> None:
    x = some(c)
    test = c.call("gt", c.call("sum_all", some(c), usable=False), 0, usable=False)
    # Its operands may not share memory, and its branches must agree in their strides.
    operands = (
        c.call("clone_as", v, Symbol("contiguous_format")) for v in (x, partner(c, x, typed=True))
    )
    c.call("cond", test, *operands)


@move(0.4)
def data_dependent(c: Composer) -> None:
    x = some(c, 1)
    match c.choices.below(3):
        case 0:
            read = c.call("subscript", x, [position(c, x, d) for d in range(x.rank)], usable=False)
            c.call("add_operator", some(c), c.call("item", read))
        case 1:
            c.call("sum_all", c.call("subscript", x, [mask(c, x)], usable=not c.header.fullgraph))
        case _:
            c.call("sum", c.call("nonzero", x, usable=False), 0, False)


# They add nothing up and need no index as long as a dimension.
AT_ANY_SIZE = (cut, permute, copy, flip, join, arithmetic, update, overwrite, copy_into)


def weigh(c: Composer, value: Value) -> Value:
    """Its gradient then differs from element to element, and stays exact."""
    assert value.dtype
    return c.call("mul_operator", value, fresh(c, value.dtype, value.shapes, usable=False))
