"""Where the statements of a `memory` program get their operands.

A compiler loses track of memory where values are related: one is a view of another, or was
computed from something that is written later. So operands come from all that is alive, and
partners are cut from the tensors at hand before any new input is made.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.composer import Composer, Refused, Value
from dtfuzz.program.graph import Draw, Recipe, Scalar, Tensor

SPREAD = 4  # inputs lie within this of zero: a bf16 then stays exact through several products
_SEEDS = 1000
_NEWEST_CHANCE = 0.3
_ARGUMENT_CHANCE, _CHANGING_ARGUMENT_CHANCE = 0.06, 0.4
_NUMBERS: tuple[Number, ...] = (1, 2, 3, -1, -2, 1, 2, 0, 5)
_FLOATS: tuple[Number, ...] = (2.0, 0.5, -1.0, 1.0, 1.5)
_MOST_LISTED = 256  # indices in a permutation that is written out


def recipe(c: Composer, dtype: DType) -> Recipe:
    low, high = (0, 1) if dtype is DType.BOOL else (max(-SPREAD, int(dtype.lowest)), SPREAD)
    return Recipe(Draw.WHOLE, low, high, c.choices.below(_SEEDS))


def fresh(c: Composer, dtype: DType, shapes: Sequence[Shape], usable: bool = True) -> Value:
    if dtype not in c.scope.dtypes:
        raise Refused
    layout = operands.draw_layout(c.choices, min(shapes))
    made = (Tensor("", dtype, shape, (), layout, recipe=recipe(c, dtype)) for shape in shapes)
    return c.declare(list(made), usable)


def some(c: Composer, min_rank: int = 0) -> Value:
    fitting = [value for value in c.values if value.rank >= min_rank]
    return fitting[-1] if c.choices.chance(_NEWEST_CHANCE) else c.choices.pick(fitting)


def target(c: Composer, min_rank: int = 0) -> Value:
    """Something to write to: half the time, what a recent statement has read."""
    read = {name for node in c.nodes[-4:] for name in node.refs}
    recent = [value for value in c.values if value.name in read and value.rank >= min_rank]
    return c.choices.pick(recent) if recent and c.choices.chance(0.5) else some(c, min_rank)


def dim_of(c: Composer, value: Value) -> int:
    dim = c.choices.below(value.rank)
    return dim - value.rank if c.choices.chance(0.25) else dim


def position(c: Composer, value: Value, dim: int) -> int:
    size = min(value.sizes(dim))
    return c.choices.pick((0, -1, c.choices.below(size), c.choices.below(size) - size))


def span(c: Composer, value: Value, dim: int) -> slice:
    cut = c.choices.between(1, max(1, min(value.sizes(dim)) - 1))
    step = c.choices.pick((2, 2, 3))
    spans = [slice(1, None), slice(None, -1), slice(cut, None), slice(None, cut), slice(-cut, None)]
    return c.choices.pick(
        [*spans, slice(1, -1), slice(None, None, step), slice(1, None, step), slice(0, None)]
    )


def subscript(c: Composer, value: Value) -> list[object]:
    """One that gives a view."""
    dim = c.choices.below(value.rank)
    parts: list[object] = [slice(None)] * dim
    for d in range(dim, value.rank):
        parts.append(position(c, value, d) if c.choices.chance(0.3) else span(c, value, d))
        if not c.choices.chance(0.25):
            break
    if dim and dim == value.rank - 1 and c.choices.chance(0.5):
        return [..., parts[-1]]
    return [None, *parts] if c.choices.chance(0.04) else parts


def number(c: Composer, value: Value) -> Number | Value:
    """A literal, an argument that may change between calls, or one of the sizes."""
    is_float = bool(value.dtype and value.dtype.is_float) and c.choices.chance(0.3)
    pool = _FLOATS if is_float else _NUMBERS
    if not c.choices.chance(_CHANGING_ARGUMENT_CHANCE if c.calls > 1 else _ARGUMENT_CHANCE):
        return c.choices.pick(pool)
    if c.choices.chance(0.6):
        return c.declare([Scalar("", c.choices.pick(pool)) for _ in range(c.calls)])
    sized = some(c, 1)
    size = c.call("size", sized, dim_of(c, sized))
    op = c.choices.pick(
        ("", "sub_operator", "mul_operator", "floor_divide_operator", "remainder_operator")
    )
    return c.call(op, size, c.choices.pick((2, 3, -2))) if op else size


def partner(c: Composer, like: Value, shapes: Sequence[Shape] = (), typed: bool = False) -> Value:
    """A tensor with the shapes of `like`, or these. If `typed`, with its dtype too."""
    assert like.dtype
    shapes = tuple(shapes or like.shapes)
    usable = [v for v in c.values if v.dtype is like.dtype or not (typed or c.choices.chance(0.6))]
    same = [value for value in usable if value.shapes == shapes]
    cuts = [(value, cut) for value in usable if (cut := _cut_to(c, value, shapes))]
    ways = {"same": 5 * bool(same), "cut": 4 * bool(cuts), "fresh": 0.7}
    match c.choices.weighted({way: weight for way, weight in ways.items() if weight}):
        case "same":
            return c.choices.pick(same)
        case "cut":
            return c.call("subscript", *c.choices.pick(cuts))
    mixed = not typed and c.choices.chance(0.3)
    return fresh(c, operands.draw_dtype(c.choices, c.scope.dtypes) if mixed else like.dtype, shapes)


def source(c: Composer, like: Value, shapes: Sequence[Shape] = (), typed: bool = False) -> Value:
    """A partner to write from. A copy or a computation lets it come from the target's memory."""
    value = partner(c, like, shapes, typed)
    match c.choices.below(8):
        case 0 | 1:
            return c.call("clone", value)
        case 2 | 3:
            return c.call(
                c.choices.pick(("add_operator", "mul_operator")), value, c.choices.pick((1, 2, 3))
            )
        case 4 if value.rank:
            return c.call("flip", value, dim_of(c, value))
    return value


def mask(c: Composer, like: Value) -> Value:
    compare = c.choices.pick(("gt", "lt", "ge", "ne"))
    return c.call(
        compare, partner(c, like), c.choices.pick((0, 1, -1)), usable=c.choices.chance(0.1)
    )


def index(c: Composer, value: Value, dim: int, *, repeats: bool, negative: bool = False) -> Value:
    """A 1-d tensor of positions along `dim`: passed in, or computed where the compiler sees it."""
    sizes = value.sizes(dim)
    if DType.INT64 in c.scope.dtypes and max(sizes) <= _MOST_LISTED and c.choices.chance(0.35):
        rng, spare = random.Random(c.choices.below(_SEEDS)), c.choices.below(min(sizes) or 1)
        draw = rng.choices if repeats else rng.sample
        drawn = (draw(range(size), k=size - spare) for size in sizes)
        listed = (
            Tensor("", DType.INT64, (len(d),), tuple(d), domain=Domain.INDEX, limit=size)
            for d, size in zip(drawn, sizes, strict=True)
        )
        made = c.declare(list(listed), usable=False)
    else:
        made = c.call("positions", value, dim, usable=False)
        steps: list[tuple[object, ...]] = [("flip", 0), ("flip", 0), ("roll", 0, 1)]
        steps += [("subscript", [span(c, made, 0)]), ("subscript", [slice(None, None, 2)])]
        steps += [("floor_divide_operator", 2), ("remainder_operator", 2)] if repeats else []
        for _ in range(c.choices.pick((1, 1, 1, 2, 0))):
            op, *args = c.choices.pick(steps)
            made = c.call(str(op), made, *args, usable=False)
    if negative and c.choices.chance(0.25):
        return c.call("sub_operator", -1, made, usable=False)
    return made


def resized(value: Value, dim: int, other: Value) -> list[Shape]:
    """The shapes of `value`, with the length of the 1-d `other` along `dim`."""
    dim %= value.rank
    pairs = zip(value.shapes, other.sizes(0), strict=True)
    return [(*shape[:dim], size, *shape[dim + 1 :]) for shape, size in pairs]


def _cut_to(c: Composer, value: Value, shapes: tuple[Shape, ...]) -> list[object] | None:
    """A subscript that gives a window of these shapes on `value`, in every call."""
    spare_dims = value.rank - len(shapes[-1])
    if spare_dims not in (0, 1) or value.shapes == shapes:
        return None
    dropped = c.choices.below(value.rank) if spare_dims else -1
    wanted = iter(zip(*shapes, strict=True))
    parts: list[object] = []
    for dim in range(value.rank):
        sizes = value.sizes(dim)
        if dim == dropped:
            if not min(sizes):
                return None
            parts.append(position(c, value, dim))
            continue
        lengths = next(wanted)
        spare = {size - length for size, length in zip(sizes, lengths, strict=True)}
        if min(spare) < 0 or (len(spare) > 1 and len(set(lengths)) > 1):
            return None
        start = c.choices.pick((0, min(spare), c.choices.below(min(spare) + 1)))
        stop = (start - min(spare) or None) if len(spare) == 1 else start + lengths[0]
        parts.append(slice(start or None, stop))
    return parts
