"""Judge the results of any computation by running it exactly, and then with noise."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import torch
from torch import Tensor

from dtfuzz.oracle.depth import precision
from dtfuzz.oracle.depth.noise import KernelNoise
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import (
    FIRST_RUNS,
    HASTY_RUNS,
    MOST_RUNS,
    Excess,
    Extent,
    Spread,
    is_same,
)
from dtfuzz.results.verdict import Judgement, Part, bug

K = TypeVar("K", bound=Hashable)
# Computes under a new `Shadow` with these settings; gives it, and its value for each result.
Run = Callable[..., tuple[Shadow, dict[K, Tensor]]]
_COHERENT_EVERY = 8  # runs
_PROBE = 2.0**-7  # the change of one op by which its effect is measured
_BIAS_ROUNDINGS = 3  # an op is biased when it is off by this many roundings, all one way
_BIAS_SHARE = 0.25  # of the error, that the bias has to explain
_BIAS_ELEMENTS, _BIAS_STEPS, _BIAS_RUNS = 512, 40, 8


class TooNoisy(Exception):
    pass


@dataclass(frozen=True)
class Outlier(Generic[K]):
    key: K
    spread: Spread
    excess: Excess
    bias: float | None = None  # by which one op seems to be off

    def as_bug(self, part: Part, position: int, reason: str | None = None) -> Judgement:
        kind, evidence = self.spread.evidence(self.excess, part, position)
        return replace(bug(kind, reason or self.reason), evidence=evidence)

    @property
    def reason(self) -> str:
        wrong, spread = self.excess.wrong, self.spread
        count = f"{int(wrong.sum()):,} of {wrong.numel():,} elements"
        if self.bias:
            return f"its error is that of one op being {abs(self.bias):.1%} off, not of rounding"
        size = spread.size(wrong) if spread.is_float else torch.inf
        by = f" by about {100 * size:.2g}%" if size < 1 else ""
        return {
            Extent.ELEMENTS: f"{count} are off{by}, beyond what rounding explains",
            Extent.ROWS: f"whole rows are off{by}, where rounding would average out",
            Extent.WHOLE: f"all of it is off{by}, where rounding would average out",
        }[self.excess.extent]


def judge_by_noise(
    run: Run[K],
    claims: Mapping[K, Tensor],
    eager: Mapping[K, Tensor],
    resolutions: list[float],
    seeks_bias: bool = False,
    runs: int = MOST_RUNS,
) -> Outlier[K] | None:
    """The first claim that no rounding explains. Appends the resolution of each that passes.

    Raises TooNoisy if no comparison could be made.
    """
    plain, exact = run()
    spreads = {key: Spread(claim, exact[key], eager[key]) for key, claim in claims.items()}
    is_smooth, done = True, 0
    pending, excesses = dict(spreads), {}
    for seed in range(runs):
        try:
            shadow, noisy = run(noise=KernelNoise(seed, seed % _COHERENT_EVERY == HASTY_RUNS - 1))
        except (RuntimeError, IndexError):
            continue  # noise pushed an index out of range
        choices = zip(plain.choices, shadow.choices, strict=False)
        flipped = [a.numel() for a, b in choices if not is_same(a, b)]
        is_smooth &= len(plain.choices) == len(shadow.choices)
        is_smooth &= all(n >= claim.numel() for n in flipped for claim in claims.values())
        for key, spread in pending.items():
            spread.add(noisy[key])
        if (done := done + 1) == FIRST_RUNS:
            resolutions += filter(None, (spread.resolution() for spread in spreads.values()))
        if done >= FIRST_RUNS:
            excesses = {k: e for k, spread in pending.items() if (e := spread.excess(is_smooth))}
            if not (pending := {key: spreads[key] for key in excesses}):
                break
    if done < FIRST_RUNS:
        raise TooNoisy("it fails whenever its values are moved by a rounding error")
    for key, excess in excesses.items():
        return Outlier(key, spreads[key], excess)
    if not (seeks_bias and is_smooth):
        return None
    found = (_bias(run, key, spread, plain) for key, spread in spreads.items())
    return next(filter(None, found), None)


def _bias(run: Run[K], key: K, spread: Spread, plain: Shadow) -> Outlier[K] | None:
    """A small fault in a chain of 16-bit ops is no larger than their roundings, but has a shape.

    Scale each op in turn, and see whether the change that this makes is the error that was seen.
    """
    if not spread.is_float or spread.dtype.is_complex or spread.error.numel() < _BIAS_ELEMENTS:
        return None
    coarse = [dtype for dtype in plain.steps if dtype.itemsize == 2]
    if not coarse or len(plain.steps) > _BIAS_STEPS:
        return None
    # Relative to each element, but no element may count for much more than the rest.
    size = spread.exact.abs().nan_to_num(0, 0, 0)
    weight = 1 / (size + spread.floor + size.median() / 4)

    def change(values: Tensor) -> Tensor:
        return ((values.double() - spread.exact) * weight).nan_to_num(0, 0, 0).flatten()

    error = change(spread.claimed)
    if error.norm() <= 1.25 * change(spread.exact.to(spread.dtype)).norm():
        return None  # it is the exact value, rounded once
    least = _BIAS_ROUNDINGS * max(map(precision.rounding, coarse))
    fits = []
    for step in range(len(plain.steps)):
        effect = change(run(scaled=(step, 1 + _PROBE))[1][key]) / _PROBE
        bias = float(error @ effect / (effect @ effect))
        share = bias**2 * float(effect @ effect / (error @ error))
        breadth = float(effect.square().sum() ** 2 / effect.pow(4).sum())  # elements that it moves
        # An op whose value is mostly the rounding of its operands, as the mean of a normalised row
        # is, seems off by at least the share that it explains.
        if least < abs(bias) < _BIAS_SHARE and share > _BIAS_SHARE and breadth > _BIAS_ELEMENTS / 4:
            fits.append((share, bias, effect))
    if not fits:
        return None
    _, bias, effect = max(fits, key=lambda fit: fit[0])
    for seed in range(_BIAS_RUNS):
        by_chance = change(run(noise=KernelNoise(seed))[1][key]) @ effect / (effect @ effect)
        if abs(by_chance) > abs(bias):
            return None
    wrong = (error * effect * bias > 0) & (effect.abs() >= effect.abs().median())
    excess = Excess(Extent.WHOLE, wrong.view(spread.exact.shape))
    return Outlier(key, spread, excess, bias)
