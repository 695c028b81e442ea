"""How coarsely a correct kernel may compute, from dtypes and the user's flags alone."""

from __future__ import annotations

from typing import Any

import torch

# An fp32 or fp64 op gets this many roundings: maths libraries are good to a few ulps, and
# compilers rearrange formulas. A sum or a product of many terms gets the second number.
_LIBRARY_ROUNDINGS = 16
_SUMMED_ROUNDINGS = 128
_REDUCED = {"tf32": 2.0**-10, "bf16": 2.0**-8}  # TF32 may truncate, which costs a whole ulp
_PRODUCTS = frozenset({"mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot"})
# These only pick and place elements. An op that is missing here costs resolution, nothing more.
_MOVES = frozenset(
    {"cat", "stack", "clone", "copy", "where", "masked_fill", "index", "_unsafe_index", "gather"}
    | {"index_select", "embedding", "constant_pad_nd", "slice_scatter", "select_scatter", "repeat"}
    | {"slice_backward", "select_backward", "flip", "rev", "roll", "tril", "triu", "neg", "abs"}
    | {"relu", "scatter", "lift_fresh_copy", "inductor_force_stride_order"}
)
_CASTS = frozenset({"_to_copy", "convert_element_type"})
# A GPU may add these up in the result's own dtype, rounding after each term.
_RUNNING_SUMS = frozenset({"scatter_add", "index_add", "scatter_reduce", "cumsum"})


def rounding(dtype: torch.dtype) -> float:
    """The largest relative error of one op that gives this dtype."""
    limits = torch.finfo(dtype)
    return limits.eps / 2 * (_LIBRARY_ROUNDINGS if limits.bits >= 32 else 1)


def inner_rounding(op: Any, name: str, operand: torch.Tensor) -> float:
    """The error inside an op, as a relative change of an operand that would do as much."""
    if name in _MOVES or name in _CASTS or torch.Tag.pointwise in getattr(op, "tags", ()):
        return 0.0
    limits = torch.finfo(operand.dtype)
    if limits.bits < 32:
        return min(limits.eps, torch.finfo(torch.bfloat16).eps) / 2  # fp8 is multiplied in more
    reduced = _REDUCED.get(_allowed(name, operand), 0.0) if limits.bits == 32 else 0.0
    return max(reduced, limits.eps / 2 * _SUMMED_ROUNDINGS)


def is_cast(name: str) -> bool:
    return name in _CASTS


def only_moves(name: str) -> bool:
    return name in _MOVES


def is_running_sum(name: str, args: dict[str, Any]) -> bool:
    return name in _RUNNING_SUMS or bool(args.get("accumulate"))


def _allowed(name: str, operand: torch.Tensor) -> str:
    backends: Any = torch.backends
    if "conv" in name or "rnn" in name:
        flags = backends.mkldnn.conv if operand.is_cpu else backends.cudnn.conv
    elif name in _PRODUCTS or "attention" in name or "linear" in name:
        flags = backends.mkldnn.matmul if operand.is_cpu else backends.cuda.matmul
    else:
        return "ieee"
    return str(flags.fp32_precision)
