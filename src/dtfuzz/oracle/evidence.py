"""Describe the elements that lie outside their envelope."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dtfuzz.capture.observe import Key
from dtfuzz.capture.storages import StorageView
from dtfuzz.oracle.compare import special, tolerated
from dtfuzz.oracle.envelope import Envelope
from dtfuzz.results.verdict import Evidence, Kind

# The kinds that a wrong element can be, by `seriousness`; 0 is an element that is not wrong.
KINDS = {4: Kind.VALUE, 3: Kind.SPECIAL_VALUE, 2: Kind.SPECIAL_VALUE, 1: Kind.ACCURACY}


def seriousness(eager: Tensor, compiled: Tensor, wrong: Tensor) -> Tensor:
    ordinary = torch.where(tolerated(eager, compiled), 1, 4)
    odd = torch.where(eager == compiled, 2, 3)  # the sign of a zero matters less than a NaN
    return torch.where(special(eager, compiled), odd, ordinary) * wrong


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def about(key: Key, result: Tensor | StorageView) -> Evidence:
    """Names a result, and none of its elements."""
    return Evidence(*key, dtype_name(result.dtype), tuple(result.shape))


def index_of(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def describe(
    key: Key,
    dtype: torch.dtype,
    eager: Tensor,
    compiled: Tensor,
    fp64: Tensor,
    envelope: Envelope,
    levels: Tensor,
) -> Evidence:
    """The most telling element of one input set: the most serious, and then the furthest off."""
    a, b = eager.double(), compiled.double()
    distance = ((a - b).abs() / (a.abs() + b.abs() + 1)).nan_to_num(0, 0, 0)
    flat = int((levels * 2 + distance).flatten().argmax())

    def at(tensor: Tensor) -> Any:
        return tensor.flatten()[flat].item()

    low, high = at(envelope.low), at(envelope.high)
    ulps = None
    if math.isfinite(at(eager)) and math.isfinite(at(compiled)):
        ulps = abs(at(eager) - at(compiled)) / _spacing(at(eager), dtype)
    return Evidence(
        *key,
        dtype=dtype_name(dtype),
        shape=tuple(eager.shape[1:]),
        index=index_of(flat, eager.shape[1:]),
        eager=at(eager),
        compiled=at(compiled),
        fp64=at(fp64),
        low=None if low != low else low,
        high=None if high != high else high,
        nan_legal=at(envelope.nan),
        ulps=ulps if ulps is None or math.isfinite(ulps) else None,
        differing=int((levels > 0).sum()),
    )


def sides_with_fp64(shown: Evidence) -> bool:
    """Whether the compiled value is the fp64 one, rounded to the result's dtype."""
    if shown.fp64 is None or shown.compiled is None or shown.eager == shown.compiled:
        return False
    return abs(shown.compiled - shown.fp64) < _spacing(shown.fp64, getattr(torch, shown.dtype))


def _spacing(value: float, dtype: torch.dtype) -> float:
    if not dtype.is_floating_point:
        return 1
    limits = torch.finfo(dtype)
    return math.ldexp(limits.eps, math.frexp(max(abs(value), limits.tiny))[1] - 1)
