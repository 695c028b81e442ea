"""How coarsely a correct kernel may compute, from dtypes and the user's flags alone."""

from __future__ import annotations

from typing import Any

import torch

from dtfuzz.capture.recorder import AtenCall, is_pointwise
from dtfuzz.oracle.library import operand_bits

# An fp32 or fp64 op gets this many roundings: maths libraries are good to a few ulps, and
# compilers rearrange formulas. A sum or a product of many terms gets the second number.
_LIBRARY_ROUNDINGS = 16
_SUMMED_ROUNDINGS = 128
# These only pick and place elements. An op that is missing here costs resolution, nothing more.
MOVES = frozenset(
    {"cat", "stack", "clone", "copy", "where", "masked_fill", "index", "_unsafe_index", "gather"}
    | {"index_select", "embedding", "constant_pad_nd", "slice_scatter", "select_scatter", "repeat"}
    | {"slice_backward", "select_backward", "flip", "rev", "roll", "tril", "triu", "neg", "abs"}
    | {"relu", "scatter", "lift_fresh_copy", "inductor_force_stride_order"}
)
CASTS = frozenset({"_to_copy", "convert_element_type"})
_WHOLE = frozenset({"round", "floor", "ceil", "trunc"})
# A GPU may add these up in the result's own dtype, rounding after each term.
_RUNNING_SUMS = frozenset({"scatter_add", "index_add", "scatter_reduce", "cumsum"})


def rounding(dtype: torch.dtype) -> float:
    """The largest relative error of one op that gives this dtype."""
    limits = torch.finfo(dtype)
    return limits.eps / 2 * (_LIBRARY_ROUNDINGS if limits.bits >= 32 else 1)


def inner_rounding(call: AtenCall, operand: torch.Tensor) -> float:
    """The error inside an op, as a relative change of an operand that would do as much."""
    if call.name in MOVES or call.name in CASTS or is_pointwise(call.func):
        return 0.0
    limits = torch.finfo(operand.dtype)
    if limits.bits < 32:
        return min(limits.eps, torch.finfo(torch.bfloat16).eps) / 2  # fp8 is multiplied in more
    bits = operand_bits(call.name, not operand.is_cpu) if limits.bits == 32 else None
    reduced = 2.0**-bits if bits else 0.0  # TF32 may truncate, which costs a whole ulp
    return max(reduced, limits.eps / 2 * _SUMMED_ROUNDINGS)


def gives_whole_numbers(call: AtenCall) -> bool:
    """Its operand's error may change which number that is, but leaves no fraction in it."""
    return call.name.removesuffix("_") in _WHOLE and not call.named.get("decimals")


def is_running_sum(name: str, args: dict[str, Any]) -> bool:
    return name in _RUNNING_SUMS or bool(args.get("accumulate"))
