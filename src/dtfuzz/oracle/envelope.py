"""The range of legal values of each element of each result, found by sampling.

No fixed tolerance fits both an int64 that is off by one and a bf16 `floor` that legally jumps. So
the tape is replayed with many draws of the legal choices, and each element gets the range that its
own draws span, widened on each side by as much again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dtfuzz.capture.observe import Key, Subject
from dtfuzz.capture.storages import StorageView, contents
from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle.black_box import as_real
from dtfuzz.oracle.compare import close, comparable
from dtfuzz.oracle.masks import Mask
from dtfuzz.oracle.memory import Memory
from dtfuzz.oracle.plan import plans
from dtfuzz.oracle.replay import Simulation, cases_of
from dtfuzz.oracle.rules import Rows, Rules
from dtfuzz.oracle.tape import Tape
from dtfuzz.results.verdict import Part
from dtfuzz.targets.private.pytree import tree_leaves

Stacks = dict[Key, Tensor]  # results, with a leading dimension of input sets
_Extremes = tuple[Tensor, Tensor, Tensor, Tensor, torch.dtype]  # low, high, NaN and mask
_PASS_ELEMENTS = 2**21  # per storage and pass: 16 MB of fp64
_WIDE_SHARE = 0.5  # a range this large, relative to its ends, tells nothing about a value
_NEGATIVE_ZERO = -math.ulp(0.0)  # stands in for -0.0, so that it sorts below 0.0


@dataclass(frozen=True)
class Envelope:
    low: Tensor  # in the result's dtype; NaN where NaN is the only legal value
    high: Tensor
    nan: Tensor  # NaN is legal
    mask: Tensor
    signed_zeros: bool

    def holds(self, values: Tensor) -> Tensor:
        """Inside the range or, for floats, an ulp outside."""
        inside = (values > self.low) & (values < self.high)
        inside |= close(values, self.low, self.signed_zeros)
        inside |= close(values, self.high, self.signed_zeros)
        if self.low.is_floating_point():  # a range from -0.0 up, or up to 0.0, has both zeros
            inside |= (values == 0) & self.low.signbit() & ~self.high.signbit()
        return inside | (self.nan & (values != values))

    def admits(self, values: Tensor) -> Tensor:
        """Draws cannot be trusted to find the ends of a wide range, so it admits anything."""
        return self.holds(values) | self.wide | (self.mask > 0)

    def loses(self, values: Tensor) -> Tensor:
        """Where only its width admits a NaN, an infinity or a zero that no draw came to."""
        stayed_finite = ~self.nan & self.low.isfinite() & self.high.isfinite()
        is_lost = (values == 0) | (~values.isfinite() & stayed_finite)
        return is_lost & self.wide & (self.mask == 0) & ~self.holds(values)

    @property
    def mixes_nan(self) -> Tensor:
        return self.nan & (self.low == self.low)

    @property
    def wide(self) -> Tensor:
        if not self.low.is_floating_point():
            return self.mask == Mask.WIDE
        low, high = self.low.double(), self.high.double()
        size = torch.maximum(low.abs(), high.abs())
        spread = (low != high) & (high - low >= _WIDE_SHARE * size)
        return spread | self.mixes_nan | (self.mask == Mask.WIDE)


@dataclass(frozen=True)
class Sampling:
    envelopes: dict[Key, Envelope]
    unbounded: tuple[str, ...]  # the ops that have no bound
    settled_tie: bool


def has_signed_zeros(key: Key) -> bool:
    """The sign of a zero gradient depends on whether a formula masks or multiplies."""
    return key[0] is not Part.GRADIENT


class Sampler:
    def __init__(self, subject: Subject, tape: Tape) -> None:
        self.tape = tape
        self.plans = {plan: cases_of(plan) for plan in plans(tape)}
        # The steps whose Python scalars can be rounded in a way that eager's are not.
        self.disputed = [plan for plan in self.plans if len(plan.scalars) > plan.as_eager]
        self.largest = max((length for _, length in tape.storages), default=0) or 1
        self.has_halves = any(dtype in HALVES for dtype, _ in tape.storages)
        self._subject = subject
        self._inputs: dict[int, dict[int, Tensor]] = {}

    def lenient(self, rules: Rules) -> Rules:
        return replace(rules, free_scalars=frozenset(plan.step for plan in self.disputed))

    def draw(self, sets: list[int], samples: range, rules: Rules, keys: list[Key]) -> Stacks:
        """The results themselves: samples x input sets x the result's shape."""
        replay = self._replay(sets, samples, rules, {}, careful=False)
        return {key: _read(replay, self.tape.results[key], len(sets))[0] for key in keys}

    def draw_unmasked(
        self, input_set: int, samples: range, rules: Rules, keys: list[Key]
    ) -> Stacks:
        """Samples x the result's shape, in fp64, with NaN for a masked element."""
        drawn: dict[Key, list[Tensor]] = {key: [] for key in keys}
        for replay in self._passes([input_set], samples, rules, {}, careful=False):
            for key in keys:
                values, mask = _read(replay, self.tape.results[key], 1)
                drawn[key].append(values.double().masked_fill(mask > 0, torch.nan)[:, 0])
        return {key: torch.cat(parts) for key, parts in drawn.items()}

    def readings(self, input_set: int, samples: int, rules: Rules) -> list[Envelope]:
        """The envelopes of the computed values that Python read."""
        replays = self._passes([input_set], range(samples), rules, {}, careful=True)
        passes = [[_extremes(*_read(r, w, 1)) for w in self.tape.reads] for r in replays]
        return [_envelope(list(each), signed_zeros=True) for each in zip(*passes, strict=True)]

    def exact(self, input_set: int, key: Key) -> Tensor:
        """A result with every float, scalars included, held in fp64."""
        replay = self._replay([input_set], range(1), Rules(exact=True), {}, careful=True)
        return replay.memory.read(self.tape.results[key])

    def sample(
        self, sets: list[int], samples: int, rules: Rules, claims: Stacks, careful: bool = False
    ) -> Sampling:
        """The envelopes of the results in `claims`."""
        drawn: dict[Key, list[_Extremes]] = {key: [] for key in claims}
        unbounded: dict[str, None] = {}
        settled_tie = False
        for replay in self._passes(sets, range(samples), rules, claims, careful):
            unbounded.update(dict.fromkeys(replay.unbounded))
            settled_tie |= replay.settled_tie
            for key in claims:
                drawn[key].append(_extremes(*_read(replay, self.tape.results[key], len(sets))))
        envelopes = {key: _envelope(passes, has_signed_zeros(key)) for key, passes in drawn.items()}
        return Sampling(envelopes, tuple(unbounded), settled_tie)

    def _passes(
        self, sets: list[int], samples: range, rules: Rules, claims: Stacks, careful: bool
    ) -> Iterator[Simulation]:
        per_pass = max(1, _PASS_ELEMENTS // (self.largest * len(sets)))
        for start in range(0, len(samples), per_pass):
            yield self._replay(sets, samples[start : start + per_pass], rules, claims, careful)

    def _replay(
        self, sets: list[int], samples: range, rules: Rules, claims: Stacks, careful: bool
    ) -> Simulation:
        for n in sets:
            if n not in self._inputs:
                args = tree_leaves(self._subject.arguments(n))
                self._inputs[n] = {
                    s: contents(as_real(args[p])) for s, p in self.tape.inputs.items()
                }
        inputs = {
            s: torch.stack([self._inputs[n][s] for n in sets]).cpu() for s in self.tape.inputs
        }
        claimed = {self.tape.results[key]: values for key, values in claims.items()}
        rows = Rows(samples, len(sets))
        memory = Memory(self.tape, inputs, rows.samples, rows.count)
        return Simulation(self.plans, memory, rows, rules, claimed, careful)


def _read(replay: Simulation, view: StorageView, sets: int) -> tuple[Tensor, Tensor]:
    values = comparable(replay.memory.read(view).to(view.dtype))
    mask, shape = replay.memory.mask(view), (len(values) // sets, sets, *view.shape)
    if mask is None:
        return values.reshape(shape), torch.zeros((1, *shape[1:]), dtype=torch.uint8)
    return values.reshape(shape), mask.reshape(shape)


def _extremes(values: Tensor, mask: Tensor) -> _Extremes:
    nan = values != values
    low = high = values
    if values.is_floating_point():
        keyed = values.double().masked_fill((values == 0) & values.signbit(), _NEGATIVE_ZERO)
        low, high = keyed.masked_fill(nan, torch.inf), keyed.masked_fill(nan, -torch.inf)
    return low.amin(0), high.amax(0), nan.any(0), mask.amax(0), values.dtype


def _envelope(passes: list[_Extremes], signed_zeros: bool) -> Envelope:
    lows, highs, nans, masks = (torch.stack(c) for c in zip(*(p[:4] for p in passes), strict=True))
    low, high, dtype = lows.amin(0), highs.amax(0), passes[0][4]
    if dtype.is_floating_point:
        only_nan = low > high
        # Samples fall short of the extremes when many choices pull the same way.
        margin = (high - low).nan_to_num(0, 0, 0)
        is_range = (low > 0) | (high < _NEGATIVE_ZERO)
        low = torch.where(is_range & ((low - margin).sign() == low.sign()), low - margin, low)
        high = torch.where(is_range & ((high + margin).sign() == high.sign()), high + margin, high)
        low, high = (
            end.masked_fill(end == _NEGATIVE_ZERO, -0.0).masked_fill(only_nan, torch.nan).to(dtype)
            for end in (low, high)
        )
    return Envelope(low, high, nans.any(0), masks.amax(0), signed_zeros)
