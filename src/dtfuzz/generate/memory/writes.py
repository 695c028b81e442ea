"""Moves that write to a tensor, and the scatters that the compiler may turn into writes."""

from __future__ import annotations

from dtfuzz.generate.builder import Builder, Value
from dtfuzz.generate.memory.compute import BINARY
from dtfuzz.generate.memory.moves import move
from dtfuzz.generate.memory.operands import (
    dim_of,
    index,
    indices,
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
    window,
)
from dtfuzz.generate.memory.views import cut
from dtfuzz.program.graph import Form


def _form(b: Builder) -> Form:
    return Form.IN_PLACE if b.choices.chance(0.6) else Form.PLAIN


def _apply(b: Builder, op: str, *args: object) -> None:
    """The op in place, or as the copy that the compiler may turn back into a write."""
    if (form := _form(b)) is Form.PLAIN:
        b.call(op, *args)
    else:
        b.do(op, *args, form=form)


def _place(b: Builder) -> Value:
    """Somewhere to write: a value, or a new view of one."""
    x = target(b)
    return cut(b, x) if x.rank and b.choices.chance(0.3) else x


@move(9)
def update(b: Builder) -> None:
    x, op = _place(b), b.choices.pick(("add", "add", "mul", "sub", "clamp_min"))
    b.do(op, x, number(b, x) if b.choices.chance(0.5) else source(b, x), form=Form.IN_PLACE)


@move(2)
def overwrite(b: Builder) -> None:
    x = _place(b)
    match b.choices.below(5):
        case 0:
            b.do("zero", x)
        case 1:
            b.do("fill", x, number(b, x), form=Form.IN_PLACE)
        case 2:
            b.do(b.choices.pick(("tril", "triu")), x, 0, form=Form.IN_PLACE)
        case _:
            b.do(b.choices.pick(("neg", "abs")), x, form=Form.IN_PLACE)


@move(4)
def copy_into(b: Builder) -> None:
    x = _place(b)
    b.do("copy", x, source(b, x))


def _shaped_as(b: Builder, x: Value, op: str, *args: object) -> Value:
    """A source with the shape of a read from `x`. The read is pruned unless the source uses it."""
    return source(b, b.call(op, x, *args, usable=b.choices.chance(0.5)), typed=True)


@move(8)
def assign(b: Builder) -> None:
    x = target(b, 1)
    at = indices(b, x, repeats=False) if b.choices.chance(0.35) else subscript(b, x)
    value = number(b, x) if b.choices.chance(0.2) else _shaped_as(b, x, "subscript", at)
    b.do(b.choices.pick(("assign", "assign", "add_assign")), x, at, value)


@move(1.5)
def assign_where(b: Builder) -> None:
    x = target(b, 1)
    if b.choices.chance(0.5):
        rows = b.call("select", x, -1, 0, usable=False) if b.choices.chance(0.3) else x
        b.do("assign", x, [mask(b, rows)], number(b, x))
    else:
        _apply(b, "masked_fill", x, mask(b, x), number(b, x))


@move(2)
def write_out(b: Builder) -> None:
    out = _place(b)
    x = partner(b, out, typed=True)
    match b.choices.below(5):
        case 0 if x.rank:
            b.do("cumsum", source(b, out), dim_of(b, x), out, form=Form.OUT)
        case 1 if x.rank:
            halves = b.unpack("tensor_split", source(b, out), 2, 0, count=2)
            b.do("cat_all", halves[::-1], 0, out, form=Form.OUT)
        case _:
            b.do(b.choices.pick(BINARY), x, partner(b, out), out, form=Form.OUT)


@move(6)
def write_rows(b: Builder) -> None:
    x = target(b, 1)
    dim, op = dim_of(b, x), b.choices.pick(("index_add", "index_copy", "index_copy", "index_fill"))
    rows = index(b, x, dim, repeats=op != "index_copy" and b.choices.chance(0.5))
    if op == "index_fill":
        _apply(b, op, x, dim, rows, number(b, x))
    else:
        values = source(b, x, resized(x, dim, rows), typed=True)
        _apply(b, op, x, dim, rows, values, *([1] if op == "index_add" else []))


@move(1.5)
def put(b: Builder) -> None:
    x, adds = target(b, 1), b.choices.chance(0.6)
    rows = index(b, x, 0, repeats=adds, negative=True)
    _apply(b, "index_put_all", x, [rows], source(b, x, resized(x, 0, rows), typed=True), adds)


@move(2.5)
def scatter(b: Builder) -> None:
    x = target(b, 1)
    dim = b.choices.below(x.rank)
    op = b.choices.pick(("scatter", "scatter_add", "scatter_reduce", "scatter_value"))
    rows = index(b, x, dim, repeats=op != "scatter" and b.choices.chance(0.5))
    values = source(b, x, resized(x, dim, rows), typed=True)
    along = tuple(-1 if d == dim else 1 for d in range(x.rank))
    at = b.call("expand_as", b.call("reshape", rows, along, usable=False), values, usable=False)
    how = [b.choices.pick(("sum", "amax", "amin")), b.choices.chance(0.5)]
    given = number(b, x) if op == "scatter_value" else values
    _apply(b, op, x, dim, at, given, *(how if op == "scatter_reduce" else ()))


@move(5)
def scatter_into_view(b: Builder) -> None:
    """The forms that functionalisation itself writes, with sources that it would never give."""
    x = some(b, 1)
    dim = b.choices.below(x.rank)
    match b.choices.below(6):
        case 0 | 1:
            at = position(b, x, dim)
            b.call("select_scatter_at", x, _shaped_as(b, x, "select", dim, at), dim, at)
        case 2 | 3:
            part = span(b, x, dim)
            values = _shaped_as(b, x, "subscript", [*[slice(None)] * dim, part])
            b.call("slice_scatter_at", x, values, dim, part.start, part.stop, part.step or 1)
        case 4:
            offset = b.choices.pick((0, 1, -1))
            b.call("diagonal_scatter", x, _shaped_as(b, x, "diagonal", offset), offset)
        case _:
            strided = window(b, x)
            b.call("as_strided_scatter", x, _shaped_as(b, x, "as_strided", *strided), *strided)


@move(2)
def foreach(b: Builder) -> None:
    xs = list(dict.fromkeys(target(b) for _ in range(b.choices.between(1, 3))))
    op = b.choices.pick(("add", "sub", "mul", "maximum", "copy"))
    uses_number = op != "copy" and b.choices.chance(0.3)
    others = number(b, xs[0]) if uses_number else [source(b, x, typed=True) for x in xs]
    if op == "copy" or _form(b) is Form.IN_PLACE:
        b.do(f"foreach_{op}_", xs, others)
    else:
        b.unpack(f"foreach_{op}", xs, others, count=len(xs))
