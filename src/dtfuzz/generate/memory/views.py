"""Moves that make a view: a new name for memory that another value already has."""

from __future__ import annotations

import math

from dtfuzz.dtypes import DType
from dtfuzz.generate.builder import Builder, Value
from dtfuzz.generate.memory.moves import move
from dtfuzz.generate.memory.operands import (
    dim_of,
    position,
    some,
    subscript,
    window,
)

_MOST_PARTS = 5


@move(7)
def cut(b: Builder, x: Value | None = None) -> Value:
    x = x or some(b, 1)
    if b.choices.chance(0.2):
        dim = dim_of(b, x)
        return b.call("select", x, dim, position(b, x, dim))
    return b.call("subscript", x, subscript(b, x))


@move(2)
def split(b: Builder) -> None:
    x = some(b, 1)
    dim = dim_of(b, x)
    size, piece = x.shape[dim], b.choices.between(1, x.shape[dim])
    ways: list[tuple[str, tuple[object, ...], int]] = [
        ("split", (piece,), math.ceil(size / piece)),
        ("split", ([piece, size - piece],), 2),
        ("chunks", (2,), 2),
        ("tensor_split", (3,), 3),
        ("unbind", (), size),
    ]
    op, args, count = b.choices.pick([way for way in ways if way[2] <= _MOST_PARTS])
    b.unpack(op, x, *args, dim, count=count)


@move(3)
def permute(b: Builder) -> None:
    x = some(b, 2)
    order = sorted(range(x.rank), key=lambda _: b.choices.below(100))
    if order == sorted(order):
        b.call("transpose", x, 0)
    else:
        b.call("permute", x, tuple(order))


@move(2.5)
def reshape(b: Builder) -> None:
    x = some(b, 1)
    shapes = [(-1,), (2, -1), (-1, 2), (-1, x.shape[-1]), (x.shape[0], -1), x.shape[::-1], (1, -1)]
    b.call(b.choices.pick(("view", "reshape")), x, b.choices.pick(shapes))


@move(1)
def diagonal(b: Builder) -> None:
    b.call("diagonal", some(b, 2), b.choices.pick((0, 1, -1)))


@move(0.8)
def unfold(b: Builder) -> None:
    x = some(b, 1)
    b.call("unfold_dim", x, dim_of(b, x), b.choices.between(1, 3), b.choices.between(1, 3))


@move(0.8)
def expand(b: Builder) -> None:
    if b.choices.chance(0.5):
        b.call("expand", some(b), b.choices.pick((2, 3, 1)))
    else:
        b.call("expand_as", some(b), some(b, 1))


@move(0.8)
def as_strided(b: Builder) -> None:
    x = some(b, 1)
    b.call("as_strided", x, *window(b, x))


@move(0.6)
def view_dtype(b: Builder) -> None:
    x = some(b, 1)
    assert x.dtype
    others = [d for d in b.scope.dtypes if d is not DType.BOOL and x.dtype is not DType.BOOL]
    b.call(
        "view_dtype",
        x,
        b.choices.pick(
            [d for d in others if d.bits == x.dtype.bits] if x.dtype.is_float else others
        ),
    )
