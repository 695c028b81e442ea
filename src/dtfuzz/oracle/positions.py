"""Ops that return or take positions, where torch leaves ties and repeats open."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from dtfuzz.oracle.batch import Stacked, apply, map_stacked, stacked_in
from dtfuzz.oracle.cases import Site
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import per_row
from dtfuzz.oracle.tape import Args, Step

aten = torch.ops.aten
# Ops whose last result gives positions in their input, with whether a NaN counts as the highest.
_CHOOSERS = {
    **dict.fromkeys(("argmin", "min", "cummin"), False),
    **dict.fromkeys(("argmax", "max", "cummax", "sort", "topk", "kthvalue", "median"), True),
    **dict.fromkeys(("nanmedian", "max_pool2d_with_indices", "adaptive_max_pool2d"), True),
    **dict.fromkeys(("max_pool3d_with_indices", "adaptive_max_pool3d"), True),
    **dict.fromkeys(("fractional_max_pool2d", "fractional_max_pool3d"), True),
}
_FIRST_OF_TIES = ("argmin", "argmax", "min", "max")  # as torch's documentation promises
# Each scatter's twin that adds, with the name of what it writes.
_ADDING_TWINS: dict[str, tuple[str, Callable[[Args], Tensor]]] = {
    "scatter": ("src", lambda a: aten.scatter_add(a["self"], a["dim"], a["index"], a["src"])),
    "index_copy": (
        "source",
        lambda a: aten.index_add(a["self"], a["dim"], a["index"], a["source"]),
    ),
    **dict.fromkeys(
        ("index_put", "_index_put_impl"),
        ("values", lambda a: aten.index_put(a["self"], a["indices"], a["values"], True)),
    ),
}


def gives_positions(step: Step) -> bool:
    has_positions = len(step.outs) > 1 or step.name.startswith("arg")
    return step.name in _CHOOSERS and has_positions and bool(step.outs[-1])


def chooses_positions(step: Step) -> bool:
    """Whether it may return any one of several positions that hold equal values."""
    is_promised = step.args.get("stable") or step.name in _FIRST_OF_TIES
    return gives_positions(step) and not is_promised


def can_follow_claim(step: Step) -> bool:
    """Whether `points_at_equal` can tell that a returned position is as good as the replay's."""
    return chooses_positions(step) and "pool" not in step.name


def ties(at: Site) -> Tensor | None:
    """Where the position that an op returns is one of several that hold equal values."""
    step = at.plan.step
    if at.window is not step.outs[-1] or (at.is_claimed and can_follow_claim(step)):
        return None
    values = at.args["self"].rows
    # Dense ranks order as the values do, exactly, and leave room to break ties either way.
    is_nan = values != values
    ranks = values.masked_fill(is_nan, 0).unique(return_inverse=True)[1].double()
    ranks = ranks.masked_fill(is_nan, values.numel() if _CHOOSERS[step.name] else -1)
    row = values[0]
    ramp = torch.arange(row.numel(), dtype=torch.float64).view(row.shape) / (2 * row.numel() + 1)
    first, last = (at.evaluate(at.args | {"self": Stacked(ranks + s * ramp)})[-1] for s in (-1, 1))
    several_nans = is_nan.reshape(len(values), -1).sum(1) > 1
    return (first != last) | (per_row(several_nans, first) & ("median" in step.name))


def points_at_equal(args: Args, positions: Tensor, claimed: Tensor) -> Tensor:
    """Where the `claimed` positions hold the same value as `positions`."""
    (values,) = stacked_in(args)
    rows, dim = len(values), args.get("dim", -1)
    if values.dim() == 1:
        values, axis = values.reshape(rows, -1), 1
    else:
        axis = dim % (values.dim() - 1) + 1
    shape = (*values.shape[:axis], -1, *values.shape[axis + 1 :])
    inside = claimed.clamp(0, values.shape[axis] - 1)
    a, b = (values.gather(axis, index.reshape(shape)) for index in (positions, inside))
    return ((a == b) | ((a != a) & (b != b))).reshape(positions.shape) & (inside == claimed)


def may_collide(op: Plan) -> bool:
    overwrites = not op.args.get("accumulate") and "reduce" not in op.args
    return overwrites and op.name in _ADDING_TWINS and _ADDING_TWINS[op.name][0] in op.args


def collisions(at: Site) -> Tensor:
    """Count the writes to each element, by adding up ones."""
    source, add = _ADDING_TWINS[at.plan.name]
    zeros = map_stacked({"self": at.args["self"]}, lambda t: torch.zeros(t.shape))
    ones = map_stacked({source: at.args[source]}, lambda t: torch.ones(t.shape))
    args = at.args | zeros | ones
    return (
        apply(lambda a: [add(a)], args, at.rows.count, pointwise=False, careful=at.careful)[0] > 1
    )
