"""Apply a function of one row's arguments to all the rows of a replay."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.tape import Args, items_in, map_args
from dtfuzz.targets.private import dispatch


@dataclass(frozen=True)
class Stacked:
    """An argument with a leading dimension of rows."""

    rows: Tensor


def map_stacked(args: Args, change: Callable[[Tensor], Tensor]) -> Args:
    return map_args(args, Stacked, lambda s: Stacked(change(s.rows)))


def stacked_in(args: Args) -> list[Tensor]:
    return [item.rows for item in items_in(args.values(), Stacked)]


def apply(
    fn: Callable[[Args], list[Tensor]], args: Args, rows: int, *, pointwise: bool, careful: bool
) -> list[Tensor]:
    """`careful` calls `fn` row by row, so that no verdict rests on one of vmap's batching rules."""
    tensors = stacked_in(args)

    def on(*values: Tensor) -> list[Tensor]:
        supply = iter(values)
        return fn(map_args(args, Stacked, lambda _: next(supply)))

    if not tensors:
        return [result.expand(rows, *result.shape) for result in on()]
    if pointwise:
        rank = max(tensor.dim() for tensor in tensors)
        return on(*(aligned(tensor, rank) for tensor in tensors))
    if not careful:
        # An op may have no batching rule for these arguments.
        with suppress(RuntimeError, IndexError, ValueError), dispatch.no_vmap_fallback_warnings():
            batched: Any = torch.vmap(on)(*tensors)
            return list(batched)
    return by_rows(fn, args, rows)


def by_rows(fn: Callable[[Args], list[Tensor]], args: Args, rows: int) -> list[Tensor]:
    def row(n: int) -> Args:
        return map_args(args, Stacked, lambda s: s.rows[n])

    return [torch.stack(column) for column in zip(*(fn(row(n)) for n in range(rows)), strict=True)]


def aligned(rows: Tensor, rank: int) -> Tensor:
    """Add dimensions after the first, so that each row broadcasts as it would alone."""
    return rows[(slice(None), *[None] * (rank - rows.dim()))] if rows.dim() < rank else rows
