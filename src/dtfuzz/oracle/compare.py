"""Element-wise comparisons that know about NaN, signed zeros and ulps."""

from __future__ import annotations

import torch

from dtfuzz.inputs.dtypes import DTYPES, identical

# (rtol, atol) of torch.testing.assert_close, by which maintainers judge a report.
_TOLERANCES = {
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}


def opposite_zeros(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == 0) & (b == 0) & (a.signbit() != b.signbit())


def close(a: torch.Tensor, b: torch.Tensor, signed_zeros: bool = True) -> torch.Tensor:
    """Identical or, for floats, neighbours."""
    if not a.is_floating_point() or a.dtype not in DTYPES:
        return identical(a, b)
    near = (torch.nextafter(a, b) == b) | (a.isnan() & b.isnan())
    return near & ~opposite_zeros(a, b) if signed_zeros else near


def special(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """Where a difference involves NaN, infinity or only the sign of zero."""
    return ~a.isfinite() | ~b.isfinite() | (a == b)


def tolerated(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    if expected.dtype not in _TOLERANCES:
        return expected == actual
    rtol, atol = _TOLERANCES[expected.dtype]
    return torch.isclose(actual.double(), expected.double(), rtol, atol)
