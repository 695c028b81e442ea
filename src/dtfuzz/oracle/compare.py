"""Element-wise comparisons that know about NaN, signed zeros and ulps."""

from __future__ import annotations

import torch

from dtfuzz.inputs.dtypes import identical

# (rtol, atol) of torch.testing.assert_close, by which maintainers judge a report.
_TOLERANCES = {
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float16: (1e-3, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
GROSS = 0.1  # a relative error that no rounding comes near
BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by the size of an element


def is_fp8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


def comparable(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in a dtype that torch can compare. One step of fp8 is no last bit."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    if tensor.dtype in (torch.uint16, torch.uint32, torch.uint64):
        return tensor.long()
    return tensor.float() if is_fp8(tensor.dtype) else tensor


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return torch.equal(a.view(BITS[a.itemsize]), b.view(BITS[b.itemsize]))


def opposite_zeros(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a == 0) & (b == 0) & (a.signbit() != b.signbit())


def close(a: torch.Tensor, b: torch.Tensor, signed_zeros: bool = True) -> torch.Tensor:
    """Identical or, for floats, neighbours."""
    if not a.is_floating_point():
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


def gross(expected: torch.Tensor, actual: torch.Tensor) -> torch.Tensor:
    """Off by a tenth of the element, and of a typical one in its row of the first dimension."""
    size = expected.double().abs().nan_to_num(0, 0, 0)
    typical = size.reshape(len(size), -1).square().mean(1).sqrt().nan_to_num(0, 0, 0)
    allowed = GROSS * torch.maximum(size, typical.view(-1, *[1] * (size.dim() - 1)))
    return ~((actual.double() - expected.double()).abs() <= allowed) & ~close(expected, actual)
