"""Hold a result against an exact value and the spread of noisy runs around it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import StrEnum

import torch
from torch import Tensor

from dtfuzz.oracle.evidence import dtype_name, index_of
from dtfuzz.results.verdict import Evidence, Kind, Part

FIRST_RUNS = 2  # noisy runs; more are made only while something is unexplained
MOST_RUNS = 32  # made before a bug is reported
HASTY_RUNS = 6  # or before one that was reported is taken to be still there
_ELEMENT_LIMIT = 1.5  # times the furthest noisy run, each of which is already amplified
# An element that noise either leaves alone or moves far is on a staircase, as a quantised one is,
# and may go a whole step further than it was seen to.
_STEP, _STEPPED_LIMIT = 1024, 2.0
# Rounding errors average out and a fault does not, so many elements together get less room.
_ROW_LIMIT, _WHOLE_LIMIT = 0.45, 0.3
_FAR = 30  # times an element's room
_COLLAPSE = 16  # times smaller
_GROUP = 32  # the fewest elements that are judged together
_FLOOR = 2.0**-17  # of a tensor's ordinary elements: some maths functions bound only this error
_PROBE = 4096  # elements that are enough to tell a median


class Extent(StrEnum):
    ELEMENTS = "elements"
    ROWS = "rows"  # each element could be rounding, but not all those of a row
    WHOLE = "whole"


@dataclass(frozen=True)
class Excess:
    extent: Extent
    wrong: Tensor


class Spread:
    def __init__(
        self,
        claimed: Tensor,
        exact: Tensor,
        eager: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`eager` is the same computation op by op in its own dtypes, and is always legal."""
        self.dtype = dtype or claimed.dtype
        self.is_float = claimed.is_floating_point() or claimed.is_complex()
        self.claimed, self.exact = _numbers(claimed), _numbers(exact)
        self.eager = None if eager is None else _numbers(eager)
        self.reach = torch.zeros_like(self.exact, dtype=torch.float64)
        self.nearest = torch.full_like(self.reach, torch.inf)
        self.singular: Tensor | None = None  # elements that any noise at all makes far smaller
        self.error = distance(self.claimed, self.exact)
        self.floor: Tensor | float = 0.0
        if self.is_float:
            size = self.exact.abs().nan_to_num(0, 0, 0)
            limits = torch.finfo(self.dtype)
            slack = _FLOOR if limits.bits <= 32 else _FLOOR**2
            self.floor = (size + _ordinary(size)) * slack + limits.tiny * limits.eps
            overflowed = self.claimed.isinf() & (self.claimed * self.exact > 0)
            self.error = self.error.masked_fill(overflowed & (size > limits.max), 0)
        if self.eager is not None:
            self.error = self.error.masked_fill(distance(self.claimed, self.eager) == 0, 0)

    def add(self, noisy: Tensor, around: Tensor | None = None) -> None:
        centre = self.exact if around is None else _numbers(around)
        moved = distance(_numbers(noisy), centre)
        self.reach, self.nearest = self.reach.maximum(moved), self.nearest.minimum(moved)
        if self.is_float:
            collapsed = (_numbers(noisy).abs() * _COLLAPSE < centre.abs()) & centre.isfinite()
            self.singular = collapsed if self.singular is None else self.singular & collapsed

    @property
    def room(self) -> Tensor:
        """How far each element may be from its exact value."""
        if isinstance(self.floor, float):  # any integer may come of a choice that noise changes
            return torch.where(self.reach > 0, torch.inf, 0.0)
        stored = self.exact.abs().nan_to_num(0, 0, 0) * torch.finfo(self.dtype).eps / 2
        limit = torch.where(self.nearest * _STEP < self.reach, _STEPPED_LIMIT, _ELEMENT_LIMIT)
        room = torch.maximum(limit * self.reach, stored) + self.floor
        if self.singular is not None:  # as the inverse of a singular matrix is: rounding alone
            room = room.masked_fill(self.singular, torch.inf)
        return room if self.eager is None else room + 2 * distance(self.eager, self.exact)

    def excess(self, is_smooth: bool) -> Excess | None:
        """Where it is not smooth, one choice that rounding may flip moves many elements."""
        if (wrong := self.error > self.room).any():
            return Excess(Extent.ELEMENTS, wrong)
        if not (is_smooth and self.is_float and self.error.numel() >= _GROUP):
            return None
        share = self._share(self.error)
        eagers = 0 * share if self.eager is None else self._share(distance(self.eager, self.exact))
        if share.mean() > _WHOLE_LIMIT + eagers.mean():
            return Excess(Extent.WHOLE, share > _WHOLE_LIMIT)
        if share.size(-1) >= _GROUP:
            rows = share.mean(-1, keepdim=True) > _ROW_LIMIT + eagers.mean(-1, keepdim=True)
            if rows.any():
                return Excess(Extent.ROWS, rows & (share > _ROW_LIMIT))
        return None

    def is_far_out(self) -> bool:
        """Whether so much is so far off that more runs could not explain it."""
        far = self.error > _FAR * self.room
        return self.is_float and int(far.sum()) > max(_GROUP, far.numel() // 4)

    def resolution(self) -> float | None:
        """The relative error of all elements that would stand out. None for a tensor of zeros."""
        counts = _probe(self.exact).isfinite() & (_probe(self.exact) != 0)
        if not self.is_float or not counts.any():
            return None
        limit = _WHOLE_LIMIT if self.error.numel() >= _GROUP else _ELEMENT_LIMIT
        relative = _probe(self.reach + self.floor)[counts] / _probe(self.exact)[counts].abs()
        # The first runs reach about half as far as all of them would.
        return 2 * limit * float(relative.median())

    def evidence(self, excess: Excess, part: Part, position: int) -> tuple[Kind, Evidence]:
        """Of the wrong element that is furthest beyond its room."""
        room = self.room
        beyond = (self.error / (room + 1e-300)).nan_to_num(0, 1e300).masked_fill(~excess.wrong, -1)
        flat = int(beyond.flatten().argmax())

        def at(tensor: Tensor) -> float:
            return tensor.flatten()[flat].item()

        claimed, exact = at(self.claimed), at(self.exact)
        eager = exact if self.eager is None else at(self.eager)
        is_finite = math.isfinite(claimed) and math.isfinite(exact)
        has_range = excess.extent is Extent.ELEMENTS and self.is_float and math.isfinite(exact)
        return Kind.VALUE if is_finite else Kind.SPECIAL_VALUE, Evidence(
            part,
            position,
            dtype_name(self.dtype),
            tuple(self.exact.shape),
            index_of(flat, self.exact.shape),
            eager,
            claimed,
            exact,
            low=exact - at(room) if has_range else None if self.is_float else exact,
            high=exact + at(room) if has_range else None if self.is_float else exact,
            differing=int(excess.wrong.sum()),
        )

    def size(self, wrong: Tensor) -> float:
        """The typical relative error of the wrong elements."""
        return float((self.error[wrong] / self.exact[wrong].abs()).nan_to_num(0).median())

    def _share(self, error: Tensor) -> Tensor:
        return (error / (self.reach + self.floor)).nan_to_num(0, 0, 0).clamp(max=_ELEMENT_LIMIT)


def distance(a: Tensor, b: Tensor) -> Tensor:
    """Zero between equal infinities and between NaNs, and infinite from those to anything else."""
    if not a.is_floating_point():
        return (a != b).double()
    same = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(same, 0)


def is_same(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and (torch.equal(a, b) or not distance(*map(_numbers, (a, b))).any())


def _numbers(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.double() if tensor.is_floating_point() else tensor


def _probe(tensor: Tensor) -> Tensor:
    return tensor.flatten()[:: tensor.numel() // _PROBE | 1]


def _ordinary(sizes: Tensor) -> float:
    """The lower quartile, since half of a mask may be huge."""
    probe = _probe(sizes)
    return float(probe[probe > 0].quantile(0.25)) if probe.any() else 0.0
