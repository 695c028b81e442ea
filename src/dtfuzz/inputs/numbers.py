"""The numbers that dtypes disagree about."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache

from dtfuzz.dtypes import ARITHMETIC, DType, Number
from dtfuzz.program.graph import Literal, Program, Scalar

_FLOATS = tuple(dtype for dtype in ARITHMETIC if dtype.is_float)
_INTEGERS = tuple(dtype for dtype in ARITHMETIC if dtype.category == "int")
# The first integer that each float type cannot hold, and each integer type's ends.
INTEGER_EDGES: tuple[int, ...] = (
    *(sign * (2**dtype.precision + 1) for dtype in _FLOATS for sign in (1, -1)),
    *(int(end) for dtype in _INTEGERS for end in (dtype.lowest, dtype.highest)),
    *(int(dtype.highest) + 1 for dtype in _INTEGERS if dtype is not DType.INT64),
    2**32 + 1,
    1000,
    -1000,
)


@cache
def edges(dtype: DType) -> tuple[Number, ...]:
    """Finite values at the limits of `dtype` and of the types that it may be converted to."""
    found: list[Number] = [0, 1, -1, 2, -2, *INTEGER_EDGES, dtype.lowest + 1, dtype.highest - 1]
    if dtype.is_float:
        found += [-0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1 - dtype.spacing(0.5), 1 + dtype.spacing(1)]
        for other in _FLOATS:
            sizes = (other.highest, other.smallest_normal, other.spacing(0), other.highest / 2)
            found += [sign * size for size in sizes for sign in (1, -1)]
    fitted = (dtype.fit(value) for value in found)
    return tuple({repr(v): v for v in fitted if math.isfinite(v)}.values())


def scalars_of(program: Program) -> list[Number]:
    """The program's own numbers: literals, scalar arguments and 0-d constants."""
    args = (arg.value for node in program.nodes for arg in node.args if isinstance(arg, Literal))
    found = [value for value in args if isinstance(value, int | float)]
    found += [item.value for item in program.inputs if isinstance(item, Scalar)]
    return found + [t.values[0] for t in program.captured if not t.shape and t.values]


def around(scalars: Iterable[Number], dtype: DType) -> list[Number]:
    """Each scalar as every float type rounds it, its neighbours in `dtype`, and their negations."""
    found: list[Number] = []
    for scalar in filter(math.isfinite, scalars):
        own = dtype.fit(scalar)
        step = dtype.spacing(own) if math.isfinite(own) else 0
        found += [own, own, own, own + step, own - step, 2 * own, 3 * own]
        found += [other.fit(scalar) for other in _FLOATS[:2]]
    fitted = (dtype.fit(sign * value) for value in found for sign in (1, -1))
    return [value for value in fitted if math.isfinite(value)]
