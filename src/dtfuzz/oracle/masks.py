"""Elements that no envelope can hold, and how they spread through an op."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.oracle.batch import Stacked, map_stacked, stacked_in
from dtfuzz.oracle.bounds import Args
from dtfuzz.oracle.rules import per_row
from dtfuzz.oracle.tape import Step

aten = torch.ops.aten
# Runs a function of one row's arguments on every row.
Apply = Callable[[Callable[[Args], list[Tensor]], Args], list[Tensor]]

# Ops whose last result gives positions in their input, with whether a NaN counts as the highest.
_CHOOSERS = {
    **dict.fromkeys(("argmin", "min", "cummin"), False),
    **dict.fromkeys(("argmax", "max", "cummax", "sort", "topk", "kthvalue", "median"), True),
    **dict.fromkeys(("nanmedian", "max_pool2d_with_indices", "adaptive_max_pool2d"), True),
}


class Mask(IntEnum):
    """Why an element cannot be judged; where reasons meet, the highest stays."""

    NONE = 0
    WIDE = 1  # rounding can take it anywhere
    UNDEFINED = 2
    NO_BOUND = 3


def marked(where: Tensor, reason: Mask) -> Tensor | None:
    return where.to(torch.uint8) * int(reason) if where.any() else None


def merged(a: Tensor | None, b: Tensor | None) -> Tensor | None:
    return b if a is None else a if b is None else torch.maximum(a, b)


def worst_in_row(masks: list[Tensor]) -> Tensor:
    filled = [mask.reshape(len(mask), -1).amax(1) for mask in masks if mask.numel()]
    return torch.stack(filled).amax(0)


def out_of_range(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Where C++ leaves the conversion of a float to this integer type undefined."""
    kind = DTYPES[dtype]
    whole = values.trunc()
    return ~((whole >= float(kind.lowest)) & (whole < float(kind.highest + 1)))


def spread_locally(evaluate: Callable[[Args], list[Tensor]], probes: Args, worst: Tensor) -> Tensor:
    """Run an op on operands that are NaN where masked, and see which results become NaN."""
    reached = evaluate(probes)[0].isnan()
    return reached * per_row(worst, reached)


def gives_positions(step: Step) -> bool:
    has_positions = len(step.outs) > 1 or step.name.startswith("arg")
    return step.name in _CHOOSERS and has_positions and bool(step.outs[-1])


def chooses_positions(step: Step) -> bool:
    return gives_positions(step) and not step.args.get("stable")


def ties(step: Step, args: Args, evaluate: Callable[[Args], list[Tensor]]) -> Tensor:
    """Where the position that an op returns is one of several that hold equal values."""
    (values,) = stacked_in(args)
    # Dense ranks order as the values do, exactly, and leave room to break ties either way.
    is_nan = values != values
    ranks = values.masked_fill(is_nan, 0).unique(return_inverse=True)[1].double()
    ranks = ranks.masked_fill(is_nan, values.numel() if _CHOOSERS[step.name] else -1)
    row = values[0]
    ramp = torch.arange(row.numel(), dtype=torch.float64).view(row.shape) / (2 * row.numel() + 1)
    first, last = (evaluate(args | {"self": Stacked(ranks + s * ramp)})[-1] for s in (-1, 1))
    several_nans = is_nan.reshape(len(values), -1).sum(1) > 1
    return (first != last) | (per_row(several_nans, first) & ("median" in step.name))


def points_at_equal(step: Step, args: Args, positions: Tensor, claimed: Tensor) -> Tensor | None:
    """Where the `claimed` positions hold the same value as `positions`; None if it cannot tell."""
    if "pool" in step.name:
        return None
    (values,) = stacked_in(args)
    rows, dim = len(values), args.get("dim", -1 if len(step.outs) > 1 else None)
    if dim is None or values.dim() == 1:
        values, axis = values.reshape(rows, -1), 1
    else:
        axis = dim % (values.dim() - 1) + 1
    shape = (*values.shape[:axis], -1, *values.shape[axis + 1 :])
    inside = claimed.clamp(0, values.shape[axis] - 1)
    a, b = (values.gather(axis, index.reshape(shape)) for index in (positions, inside))
    return ((a == b) | ((a != a) & (b != b))).reshape(positions.shape) & (inside == claimed)


def collisions(step: Step, args: Args, apply: Apply) -> Tensor | None:
    """Where a scatter writes one element twice, in an order that torch leaves open."""
    source = next((name for name in ("src", "source", "values") if name in args), None)
    if source is None or args.get("accumulate") or "reduce" in args:
        return None
    counters: dict[str, Callable[[Args], Tensor]] = {
        "scatter": lambda a: aten.scatter_add(a["self"], a["dim"], a["index"], a["src"]),
        "index_copy": lambda a: aten.index_add(a["self"], a["dim"], a["index"], a["source"]),
        "index_put": lambda a: aten.index_put(a["self"], a["indices"], a["values"], True),
    }
    count = counters.get(step.name.strip("_").removesuffix("_impl"))
    if count is None:
        return None
    zeros = map_stacked({"self": args["self"]}, lambda t: torch.zeros(t.shape))
    ones = map_stacked({source: args[source]}, lambda t: torch.ones(t.shape))
    return apply(lambda a: [count(a)], args | zeros | ones)[0] > 1
