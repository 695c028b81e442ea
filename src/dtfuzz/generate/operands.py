"""Draw new operands: their dtypes, shapes, layouts and the way they reach the function."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.numbers import draw_number
from dtfuzz.ops import spec
from dtfuzz.program.graph import Input, Layout, Role, Tensor

_DTYPE_WEIGHTS = {
    DType.BF16: 7,
    DType.FP16: 6,
    DType.INT64: 5,
    DType.FP32: 3,
    DType.FP64: 1.2,
    DType.INT32: 1.2,
    DType.INT16: 0.5,
    DType.INT8: 1,
    DType.UINT8: 1,
    DType.BOOL: 1.2,
}
# On both sides of the vector widths (8, 16, 32) and of the unrolling limit for reductions (8).
_INNER_SIZES = {3: 2, 1: 1, 2: 1, 5: 1, 7: 1, 8: 1, 9: 2, 16: 3, 17: 3, 32: 4, 33: 3, 37: 3, 67: 2}
_OUTER_SIZES = {2: 5, 3: 5, 1: 3.5, 4: 1.5, 5: 1.5, 9: 0.7, 17: 0.4}
# Past the limits for cascaded sums (4096), split reductions and threads; the last holds every
# 16-bit value.
_LARGE_SHAPES: tuple[Shape, ...] = ((4099,), (2, 4099), (4099, 3), (130, 67), (20011,), (65536,))
_RANKS = {1: 5, 2: 5, 0: 0.6, 3: 1.5, 4: 0.3}
_LARGE_CHANCE = 0.008  # they cost several times what a small graph does to run and judge
_EMPTY_CHANCE = 0.01
_LAYOUTS = {
    Layout.CONTIGUOUS: 16,
    Layout.TRANSPOSED: 2,
    Layout.SLICED: 1,
    Layout.EXPANDED: 1,
    Layout.CHANNELS_LAST: 2,
    Layout.MISALIGNED: 0.5,
}
_CAPTURED = (Role.ATTRIBUTE, Role.BUFFER, Role.PARAMETER)
_CPU_CHANCE = 0.4
# Harmless to any op; the input sets bring the values that matter.
_PLAIN_VALUES = {Domain.SIGN: (1, -1, 1), Domain.UNIT: (0.5, 0.25, 0.75)}
_PLAIN_FLOATS, _PLAIN_INTEGERS, _PLAIN_BOOLS = (0.75, 1.5, 2.25, 0.5, 3.0), (1, 2, 3), (1, 0, 1)


def draw_dtype(choices: Choices, allowed: tuple[DType, ...], floats_only: bool = False) -> DType:
    floats = [dtype for dtype in allowed if dtype.is_float] if floats_only else []
    return choices.weighted({d: w for d, w in _DTYPE_WEIGHTS.items() if d in (floats or allowed)})


def draw_size(choices: Choices) -> int:
    return choices.weighted(_INNER_SIZES)


def draw_shape(choices: Choices, min_rank: int, max_rank: int) -> Shape:
    large = [shape for shape in _LARGE_SHAPES if min_rank <= len(shape) <= max_rank]
    if large and choices.chance(_LARGE_CHANCE):
        return choices.pick(large)
    rank = choices.weighted({r: w for r, w in _RANKS.items() if min_rank <= r <= max_rank})
    sizes = [choices.weighted(_OUTER_SIZES) for _ in range(rank - 1)] + [draw_size(choices)] * (
        rank > 0
    )
    if sizes and choices.chance(_EMPTY_CHANCE):
        sizes[choices.below(rank)] = 0
    return tuple(sizes)


def draw_broadcast(choices: Choices, shape: Shape) -> Shape:
    """A shape that broadcasts to `shape`: mostly itself, often 0-d."""
    ones = tuple(1 if n == len(shape) - 1 else size for n, size in enumerate(shape))
    options = (shape, (), shape[-1:], ones)
    return options[choices.weighted({0: 12, 1: 4, 2: 1.5, 3: 1.5})]


def draw_layout(choices: Choices, shape: Shape) -> Layout:
    layout = choices.weighted(_LAYOUTS)
    fits = len(shape) >= layout.min_rank and 0 not in shape
    return layout if fits else Layout.CONTIGUOUS


def draw_option(
    choices: Choices, dtypes: tuple[DType, ...], slot: spec.Slot, shape: Shape, dim: int
) -> spec.Value:
    """A literal for a slot that takes neither a tensor nor a number. `shape` is the lead's."""
    match slot:
        case spec.Dim():
            return dim
        case spec.Choice(values):
            return choices.pick(values)
        case spec.Derived(options):
            return choices.pick(options(shape, dim))
    return draw_dtype(choices, dtypes)


def plain(tensor: Tensor) -> Tensor:
    """The tensor with values that eager accepts wherever it accepts the dtype."""
    if tensor.domain is Domain.INDEX:
        values = tuple(map(tensor.dtype.fit, range(min(tensor.limit, tensor.numel))))
    else:
        values = _plain_values(tensor.dtype, tensor.domain)
    return replace(tensor, values=values, recipe=None)


@cache
def _plain_values(dtype: DType, domain: Domain) -> tuple[Number, ...]:
    by_dtype = {"float": _PLAIN_FLOATS, "int": _PLAIN_INTEGERS, "bool": _PLAIN_BOOLS}
    return tuple(map(dtype.fit, _PLAIN_VALUES.get(domain, by_dtype[dtype.category])))


def plain_argument(item: Input) -> Input:
    """A tensor argument with plain values. A constant's values are part of the graph, and stay."""
    return plain(item) if isinstance(item, Tensor) and item.role is Role.ARGUMENT else item


def captured(choices: Choices, tensor: Tensor) -> Tensor:
    """The tensor as a constant of the model. Its values are part of the graph, so draw them now."""
    tensor = replace(tensor, role=choices.pick(_CAPTURED), requires_grad=False)
    if tensor.domain is not Domain.ANY:
        return tensor
    count = min(tensor.numel, choices.pick((1, 3)))
    numbers = (draw_number(choices, spec.NUM, not tensor.dtype.is_float) for _ in range(count))
    return replace(tensor, values=tuple(map(tensor.dtype.fit, numbers)))


def maybe_on_cpu(choices: Choices, tensor: Tensor) -> Tensor:
    return replace(tensor, on_cpu=not tensor.shape and choices.chance(_CPU_CHANCE))
