"""The classes of value that a bug may need."""

from __future__ import annotations

import math
from collections.abc import Iterable

from dtfuzz.dtypes import DType, Number

NAN, INF, NEGATIVE_ZERO, ZERO = "nan", "inf", "-0.0", "zero"
HUGE, LARGE, TINY = "huge", "large", "tiny"
SPECIAL = frozenset({NAN, INF, NEGATIVE_ZERO})
_LARGE = 2**11  # from here on, integers no longer survive fp16
_HUGE = 2**24  # or fp32
_TINY = 2.0**-14  # fp16's smallest normal


def class_of(value: Number, dtype: DType) -> str | None:
    """None for an ordinary value."""
    if dtype is DType.BOOL:
        return None
    if not math.isfinite(value):
        return NAN if math.isnan(value) else INF
    if value == 0:
        return NEGATIVE_ZERO if math.copysign(1, value) < 0 else ZERO
    size = abs(value)
    return HUGE if size > _HUGE else LARGE if size > _LARGE else TINY if size < _TINY else None


def classes_of(values: Iterable[Number], dtype: DType) -> frozenset[str]:
    return frozenset(filter(None, (class_of(value, dtype) for value in values)))
