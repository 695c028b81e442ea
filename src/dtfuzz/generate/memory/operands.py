"""Where the statements of a `memory` program get their operands.

A compiler loses track of memory where values are related: one is a view of another, or was
computed from something that is written later. So operands come from all that is alive, and
partners are cut from the tensors at hand before any new input is made.
"""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder, Refused, Value
from dtfuzz.program.graph import Draw, Recipe, Scalar, Tensor

SPREAD = 4  # inputs lie within this of zero: a bf16 then stays exact through several products
_SEEDS = 1000
_NEWEST_CHANCE = 0.3
_ARGUMENT_CHANCE, _CHANGING_ARGUMENT_CHANCE = 0.06, 0.4
_NUMBERS: tuple[Number, ...] = (1, 2, 3, -1, -2, 1, 2, 0, 5)
_FLOATS: tuple[Number, ...] = (2.0, 0.5, -1.0, 1.0, 1.5)
_MOST_LISTED = 256  # indices in a permutation that is written out


def recipe(b: Builder, dtype: DType) -> Recipe:
    low, high = (0, 1) if dtype is DType.BOOL else (max(-SPREAD, int(dtype.lowest)), SPREAD)
    return Recipe(Draw.WHOLE, low, high, b.choices.below(_SEEDS))


def fresh(b: Builder, dtype: DType, shapes: Sequence[Shape], usable: bool = True) -> Value:
    """A new input of small whole numbers, with these shapes in the program's calls."""
    if dtype not in b.scope.dtypes:
        raise Refused
    layout = operands.draw_layout(b.choices, min(shapes))
    made = (Tensor("", dtype, shape, (), layout, recipe=recipe(b, dtype)) for shape in shapes)
    return b.declare(list(made), usable)


def some(b: Builder, min_rank: int = 0) -> Value:
    """Any value at hand with enough dimensions, the newest more often than the rest."""
    if (focus := b.focus) and focus.rank >= min_rank:
        b.focus = None
        return focus
    fitting = [value for value in b.values if value.rank >= min_rank]
    return fitting[-1] if b.choices.chance(_NEWEST_CHANCE) else b.choices.pick(fitting)


def target(b: Builder, min_rank: int = 0) -> Value:
    """Something to write to: half the time, what a recent statement has read."""
    read = {name for node in b.nodes[-4:] for name in node.refs}
    recent = [value for value in b.values if value.name in read and value.rank >= min_rank]
    is_free = recent and not b.focus
    return b.choices.pick(recent) if is_free and b.choices.chance(0.5) else some(b, min_rank)


def dim_of(b: Builder, value: Value) -> int:
    dim = b.choices.below(value.rank)
    return dim - value.rank if b.choices.chance(0.25) else dim


def position(b: Builder, value: Value, dim: int) -> int:
    size = min(value.sizes(dim))
    return b.choices.pick((0, -1, b.choices.below(size), b.choices.below(size) - size))


def span(b: Builder, value: Value, dim: int) -> slice:
    cut = b.choices.between(1, max(1, min(value.sizes(dim)) - 1))
    step = b.choices.pick((2, 2, 3))
    spans = [slice(1, None), slice(None, -1), slice(cut, None), slice(None, cut), slice(-cut, None)]
    return b.choices.pick(
        [*spans, slice(1, -1), slice(None, None, step), slice(1, None, step), slice(0, None)]
    )


def subscript(b: Builder, value: Value) -> list[object]:
    """A subscript of positions and slices only, which therefore gives a view."""
    dim = b.choices.below(value.rank)
    parts: list[object] = [slice(None)] * dim
    for d in range(dim, value.rank):
        parts.append(position(b, value, d) if b.choices.chance(0.3) else span(b, value, d))
        if not b.choices.chance(0.25):
            break
    if dim and dim == value.rank - 1 and b.choices.chance(0.5):
        return [..., parts[-1]]
    return [None, *parts] if b.choices.chance(0.04) else parts


def number(b: Builder, value: Value) -> Number | Value:
    """A literal, an argument that may change between calls, or one of the sizes."""
    is_float = bool(value.dtype and value.dtype.is_float) and b.choices.chance(0.3)
    pool = _FLOATS if is_float else _NUMBERS
    if not b.choices.chance(_CHANGING_ARGUMENT_CHANCE if b.calls > 1 else _ARGUMENT_CHANCE):
        return b.choices.pick(pool)
    if b.choices.chance(0.6):
        return b.declare([Scalar("", b.choices.pick(pool)) for _ in range(b.calls)])
    sized = some(b, 1)
    size = b.call("size", sized, dim_of(b, sized))
    op = b.choices.pick(
        ("", "sub_operator", "mul_operator", "floor_divide_operator", "remainder_operator")
    )
    return b.call(op, size, b.choices.pick((2, 3, -2))) if op else size


def partner(b: Builder, like: Value, shapes: Sequence[Shape] = (), typed: bool = False) -> Value:
    """A tensor with the shapes of `like`, or these. If `typed`, with its dtype too."""
    assert like.dtype
    shapes = tuple(shapes or like.shapes)
    usable = [v for v in b.values if v.dtype is like.dtype or not (typed or b.choices.chance(0.6))]
    same = [value for value in usable if value.shapes == shapes]
    cuts = [(value, cut) for value in usable if (cut := _cut_to(b, value, shapes))]
    ways = {"same": 5 * bool(same), "cut": 4 * bool(cuts), "fresh": 0.7}
    match b.choices.weighted({way: weight for way, weight in ways.items() if weight}):
        case "same":
            return b.choices.pick(same)
        case "cut":
            return b.call("subscript", *b.choices.pick(cuts))
    mixed = not typed and b.choices.chance(0.3)
    return fresh(b, operands.draw_dtype(b.choices, b.scope.dtypes) if mixed else like.dtype, shapes)


def source(b: Builder, like: Value, shapes: Sequence[Shape] = (), typed: bool = False) -> Value:
    """A partner to write from. A copy or a computation lets it come from the target's memory."""
    value = partner(b, like, shapes, typed)
    match b.choices.below(8):
        case 0 | 1:
            return b.call("clone", value)
        case 2 | 3:
            return b.call(
                b.choices.pick(("add_operator", "mul_operator")), value, b.choices.pick((1, 2, 3))
            )
        case 4 if value.rank:
            return b.call("flip", value, dim_of(b, value))
    return value


def mask(b: Builder, like: Value) -> Value:
    compare = b.choices.pick(("gt", "lt", "ge", "ne"))
    return b.call(
        compare, partner(b, like), b.choices.pick((0, 1, -1)), usable=b.choices.chance(0.1)
    )


def index(b: Builder, value: Value, dim: int, *, repeats: bool, negative: bool = False) -> Value:
    """A 1-d tensor of positions along `dim`: passed in, or computed where the compiler sees it."""
    sizes = value.sizes(dim)
    if DType.INT64 in b.scope.dtypes and max(sizes) <= _MOST_LISTED and b.choices.chance(0.35):
        rng, spare = random.Random(b.choices.below(_SEEDS)), b.choices.below(min(sizes) or 1)
        draw = rng.choices if repeats else rng.sample
        drawn = (draw(range(size), k=size - spare) for size in sizes)
        listed = (
            Tensor("", DType.INT64, (len(d),), tuple(d), domain=Domain.INDEX, limit=size)
            for d, size in zip(drawn, sizes, strict=True)
        )
        made = b.declare(list(listed), usable=False)
    else:
        made = b.call("positions", value, dim, usable=False)
        steps: list[tuple[object, ...]] = [("flip", 0), ("flip", 0), ("roll", 0, 1)]
        steps += [("subscript", [span(b, made, 0)]), ("subscript", [slice(None, None, 2)])]
        steps += [("floor_divide_operator", 2), ("remainder_operator", 2)] if repeats else []
        for _ in range(b.choices.pick((1, 1, 1, 2, 0))):
            op, *args = b.choices.pick(steps)
            made = b.call(str(op), made, *args, usable=False)
    if negative and b.choices.chance(0.25):
        return b.call("sub_operator", -1, made, usable=False)
    return made


def indices(b: Builder, x: Value, repeats: bool) -> list[object]:
    """A subscript with one tensor, or with two that broadcast against each other."""
    dim = b.choices.below(x.rank)
    first = index(b, x, dim, repeats=repeats, negative=True)
    if dim + 1 == x.rank or not b.choices.chance(0.3):
        return [*[slice(None)] * dim, first]
    column = b.call("subscript", first, [slice(None), None], usable=False)
    return [*[slice(None)] * dim, column, index(b, x, dim + 1, repeats=repeats, negative=True)]


def window(b: Builder, x: Value) -> tuple[tuple[int, ...], tuple[int, ...], int | None]:
    """Sizes, strides and an offset for `as_strided` that stay inside `x`."""
    count = min(map(math.prod, x.shapes))
    offset = b.choices.pick((None, None, b.choices.below(count)))
    left, step = count - (offset or 0), b.choices.between(1, 3)
    if b.choices.chance(0.5):
        return (math.ceil(left / step),), (step,), offset
    return (2, left // 2), b.choices.pick(((1, 2), (left // 2, 1))), offset


def resized(value: Value, dim: int, other: Value) -> list[Shape]:
    """The shapes of `value`, with the length of the 1-d `other` along `dim`."""
    dim %= value.rank
    pairs = zip(value.shapes, other.sizes(0), strict=True)
    return [(*shape[:dim], size, *shape[dim + 1 :]) for shape, size in pairs]


def _cut_to(b: Builder, value: Value, shapes: tuple[Shape, ...]) -> list[object] | None:
    """A subscript that gives a window of these shapes on `value`, in every call."""
    spare_dims = value.rank - len(shapes[-1])
    if spare_dims not in (0, 1) or value.shapes == shapes:
        return None
    dropped = b.choices.below(value.rank) if spare_dims else -1
    wanted = iter(zip(*shapes, strict=True))
    parts: list[object] = []
    for dim in range(value.rank):
        sizes = value.sizes(dim)
        if dim == dropped:
            if not min(sizes):
                return None
            parts.append(position(b, value, dim))
            continue
        lengths = next(wanted)
        spare = {size - length for size, length in zip(sizes, lengths, strict=True)}
        if min(spare) < 0 or (len(spare) > 1 and len(set(lengths)) > 1):
            return None
        start = b.choices.pick((0, min(spare), b.choices.below(min(spare) + 1)))
        stop = (start - min(spare) or None) if len(spare) == 1 else start + lengths[0]
        parts.append(slice(start or None, stop))
    return parts
