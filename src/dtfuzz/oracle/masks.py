"""Marks on the elements that cannot be judged. They spread from operands to results.

Masking elements, and not whole programs, keeps the rest of a tensor under judgement when one
element is, say, an out-of-range cast.
"""

from __future__ import annotations

from enum import IntEnum

import torch
from torch import Tensor

SHIFTS = ("bitwise_left_shift", "bitwise_right_shift", "__lshift__", "__rshift__")


class Mask(IntEnum):
    """Why an element cannot be judged; where reasons meet, the highest stays."""

    NONE = 0
    WIDE = 1  # rounding can take it anywhere
    RANDOM = 2  # it rests on a random draw
    UNDEFINED = 3
    NO_BOUND = 4


def marked(where: Tensor | None, reason: Mask) -> Tensor | None:
    return where.to(torch.uint8) * int(reason) if where is not None and where.any() else None


def merged(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else torch.maximum(a, b)


def worst_in_row(masks: list[Tensor]) -> Tensor:
    filled = [mask.reshape(len(mask), -1).amax(1) for mask in masks if mask.numel()]
    return torch.stack(filled).amax(0)


def shifts_too_far(count: Tensor, dtype: torch.dtype) -> Tensor:
    """Where a shift of a `dtype` value is undefined, in C++ and so in torch."""
    return (count < 0) | (count >= 8 * dtype.itemsize)


def out_of_range(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Where a float's conversion is open: C++ says so of integers, and fp8 may saturate."""
    if dtype.is_floating_point:
        return values.abs() > torch.finfo(dtype).max
    limits, whole = torch.iinfo(dtype), values.trunc()
    return ~((whole >= float(limits.min)) & (whole < float(limits.max + 1)))
