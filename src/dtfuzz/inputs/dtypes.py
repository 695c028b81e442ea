"""torch's dtypes by dtfuzz's names, and when two of their values are the same."""

from __future__ import annotations

import torch

from dtfuzz.dtypes import DType

DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.torch_name): dtype for dtype in DType}
TORCH_DTYPES = {dtype: torch_dtype for torch_dtype, dtype in DTYPES.items()}
HALVES = (torch.bfloat16, torch.float16)


def identical(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """The same value: all NaNs are one, and the two zeros are two."""
    if not a.is_floating_point():
        return (a == b) | ((a != a) & (b != b))
    if a.itemsize == 1:  # fp8 has no `signbit`
        a, b = a.float(), b.float()
    return ((a == b) & (a.signbit() == b.signbit())) | (a.isnan() & b.isnan())
