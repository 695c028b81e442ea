"""A first verdict on one cell of a pack, at less cost than compiling it had.

Most cells match eager bit for bit, or to the last bit. Of an elementwise cell that does not, only
the elements that differ are replayed. A cell that fails here is then judged alone, in full.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import torch
from torch import Tensor

from dtfuzz.capture.observe import Results
from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle.compare import BITS, close, comparable, same_bits

K = TypeVar("K")
_ORDINARY = 2.0**10  # an ordinary value lies within this factor of 1, or is 0


def max_ulp(eager: Results, compiled: Results) -> float | None:
    """The farthest that an element is from eager's, in steps of its dtype. None if no bit differs.

    The two zeros are 0 steps apart, and a finite value is infinitely far from one that is not.
    """
    found = (_steps(a, b) for a, b in _differing(eager, compiled))
    return max((steps for steps in found if steps is not None), default=None)


def far_apart(
    eager: Results, compiled: Results, operands: Iterable[Tensor], size: int
) -> list[Tensor]:
    """The positions where a result differs by more than its last bit, in up to three groups.

    Those at ordinary operands come first, and those that differ only in a zero's sign last.
    """
    far, unequal = torch.zeros((2, size), dtype=torch.bool)
    for a, b in _differing(eager, compiled):
        differs = ~close(a, b)
        where = slice(None) if a.shape == (size,) else slice(1)  # or it is a constant
        far[where] |= differs
        unequal[where] |= differs & (a != b)
    if not far.any():
        return []
    sizes = torch.stack([operand.double().abs() for operand in operands])
    ordinary = ((sizes == 0) | ((sizes >= 1 / _ORDINARY) & (sizes <= _ORDINARY))).all(0)
    groups = (unequal & ordinary, unequal & ~ordinary, far & ~unequal)
    return [group.nonzero()[:, 0] for group in groups if group.any()]


def first_difference(eager: Results, compiled: Results, size: int) -> Tensor:
    """A position, in a tensor of one element, where any bit differs."""
    long = ((a, b) for a, b in _differing(eager, compiled) if a.shape == (size,))
    found = ((~identical(a, b)).nonzero()[:1, 0] for a, b in long)
    return next((position for position in found if len(position)), torch.tensor([0]))


def at(tensors: Mapping[K, Tensor], size: int, positions: Tensor) -> dict[K, Tensor]:
    """Those of length `size` cut down to these positions, and the others as they are."""
    return {k: t.detach()[positions] if t.shape == (size,) else t for k, t in tensors.items()}


def _differing(eager: Results, compiled: Results) -> Iterator[tuple[Tensor, Tensor]]:
    """Both sides' values of each result in which any bit differs."""
    for key in (key for key, value in eager.items() if isinstance(value, Tensor)):
        a, b = (comparable(side[key].detach().cpu()) for side in (eager, compiled))
        if not same_bits(a, b):
            yield a, b


def _steps(a: Tensor, b: Tensor) -> float | None:
    differs = ~identical(a, b)
    a, b = a[differs], b[differs]
    if not a.numel():
        return None
    if a.is_floating_point():
        if not (a.isfinite().all() and b.isfinite().all()):
            return math.inf
        a, b = (t.abs().view(BITS[t.itemsize]).long() * (1 - 2 * t.signbit()) for t in (a, b))
    exact, rough = (a.long() - b.long()).double().abs(), (a.double() - b.double()).abs()
    return float(torch.where(rough < 2.0**62, exact, rough).max())  # the exact one can wrap
