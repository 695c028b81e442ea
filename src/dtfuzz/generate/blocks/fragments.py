"""Blocks that are made of moves, which put views, writes and catalogue ops inside a model."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.builder import Refused
from dtfuzz.generate.memory import compute, opaque, views, writes
from dtfuzz.generate.memory.moves import Move
from dtfuzz.ops import CATALOGUE

# The moves whose result does not depend on the strides or the last bits of a block's result.
_MOVES: tuple[Move, ...] = (
    *(views.cut, views.split, views.permute, compute.arithmetic, compute.copy, compute.flip),
    *(compute.join, compute.gather, writes.update, writes.update, writes.overwrite),
    *(writes.copy_into, writes.assign, writes.assign, writes.write_rows, writes.put),
    *(writes.scatter, writes.foreach, opaque.custom_op),
)
_SMOOTH = ("activation", "arithmetic", "normalisation", "reduction", "shape", "product", "unary")


def spliced(n: Net, x: Tensor, steps: list[Callable[[], object]]) -> Tensor:
    """Make these moves on `x`. Return their last result that is like `x`; the rest are outputs."""
    start, lead = len(n.nodes), n.value_of(x)
    everything, n.values = n.values, [lead]
    try:
        with n.paused():
            for step in steps:
                n.attempt(partial(_defined, n, step))
        read = {name for node in n.nodes[start:] for name in node.refs}
        made = [value for value in n.values[1:] if value.name not in read]
    finally:
        n.values = everything
    if len(n.nodes) == start:
        raise Refused
    fitting = [v for v in made if v.shapes == lead.shapes and v.dtype and v.dtype.is_float]
    n.kept += (value for value in made if value not in fitting[-1:])
    return n.stand_in(fitting[-1]) if fitting else x


def _defined(n: Net, step: Callable[[], object]) -> None:
    """Make the move, and refuse it if it writes where it may not, or with no defined result."""
    start = len(n.nodes)
    step()
    for node in (node for node in n.nodes[start:] if node.written):
        if not n.may_write:
            raise Refused
        n.refuse_overlapping_write(node)


@block(Takes.FEATURES, 2)
def catalogue_ops(n: Net, x: Tensor) -> Tensor:
    ops = [op for op in n.scope.ops if CATALOGUE[op].family in _SMOOTH]
    return spliced(
        n, x, [partial(compute.catalogue, n, n.pick(*ops)) for _ in range(n.pick(1, 2, 3))]
    )


@block(Takes.FEATURES, 2)
def views_and_writes(n: Net, x: Tensor) -> Tensor:
    return spliced(n, x, [partial(n.pick(*_MOVES), n) for _ in range(n.pick(2, 4, 6))])


@block(Takes.FEATURES, 0.3)
def graph_break(n: Net, x: Tensor) -> Tensor:
    with n.paused():
        opaque.graph_break(n)
    return x * 2
