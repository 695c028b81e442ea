"""Pieces of the other two kinds of program, spliced in between blocks."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.composer import Refused
from dtfuzz.generate.memory import moves
from dtfuzz.inputs.overlap import overlaps_itself, same_storage
from dtfuzz.ops import CATALOGUE
from dtfuzz.program import edit

# Those whose result does not depend on the strides or the last bits of what a block has computed.
_MOVES: tuple[Callable[[Net], object], ...] = (
    *(moves.cut, moves.split, moves.permute, moves.arithmetic, moves.copy, moves.flip, moves.join),
    *(moves.gather, moves.update, moves.update, moves.overwrite, moves.copy_into, moves.assign),
    *(moves.assign, moves.write_rows, moves.put, moves.scatter, moves.foreach, moves.custom_op),
)
_SMOOTH = ("activation", "arithmetic", "normalisation", "reduction", "shape", "product", "unary")


def spliced(n: Net, x: Tensor, steps: list[Callable[[], object]]) -> Tensor:
    """Make these moves on the activation. What they give is an output, unless it can go on."""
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
    """torch leaves it open what a write gives if it reads the memory that it writes."""
    start = len(n.nodes)
    step()
    for node in filter(edit.written, n.nodes[start:]):
        if not n.may_write:
            raise Refused
        target, *others = (t for t in n.operands(node) if isinstance(t, Tensor))
        if overlaps_itself(target) or any(same_storage(target, other) for other in others):
            raise Refused


@block(Takes.FEATURES, 2)
def catalogue_ops(n: Net, x: Tensor) -> Tensor:
    ops = [op for op in n.scope.ops if CATALOGUE[op].family in _SMOOTH]
    return spliced(
        n, x, [partial(moves.catalogue, n, n.pick(*ops)) for _ in range(n.pick(1, 2, 3))]
    )


@block(Takes.FEATURES, 2)
def views_and_writes(n: Net, x: Tensor) -> Tensor:
    return spliced(n, x, [partial(n.pick(*_MOVES), n) for _ in range(n.pick(2, 4, 6))])


@block(Takes.FEATURES, 0.3)
def graph_break(n: Net, x: Tensor) -> Tensor:
    with n.paused():
        moves.graph_break(n)
    return x * 2
