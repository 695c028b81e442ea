"""Split a quantity that is measured on whole graphs among the ops that they hold."""

from __future__ import annotations

from collections import Counter

from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Program

# All in units of the recent mean of a graph, which has about six ops.
_TYPICAL_OP = 0.15
_DOUBT = {"op": 0.08**2, "family": 0.08**2, "mode": 0.4**2}  # variances, before any graph is seen
_NOISE = 0.5**2
_DRIFT = 0.004  # of its first doubt, regained at each sight: what an op yields keeps changing
_OUTLIER = 5
_MEAN_MEMORY = 0.97

Key = tuple[str, str]


def terms(program: Program) -> Counter[Key]:
    """An op is in few graphs, so its family speaks for it too."""
    found: Counter[Key] = Counter(("mode", mode) for mode in program.modes)
    for op in program.ops:
        found["op", op] += 1
        found["family", CATALOGUE[op].family] += 1
    return found


class Shares:
    """A linear model, fitted by a Kalman filter that keeps only each term's own variance."""

    def __init__(self) -> None:
        self._mean = 0.0
        self._extra: dict[Key, float] = {}
        self._doubt: dict[Key, float] = {}

    def observe(self, counts: Counter[Key], ops: int, amount: float) -> None:
        self._mean += (1 - _MEAN_MEMORY) * (amount - self._mean) if self._mean else amount
        surprise = min(amount / (self._mean or 1), _OUTLIER) - _TYPICAL_OP * ops
        doubts, total = {}, _NOISE
        for key, n in counts.items():
            first = _DOUBT[key[0]]
            doubts[key] = self._doubt.get(key, first) + _DRIFT * first
            surprise -= n * self._extra.get(key, 0)
            total += n * n * doubts[key]
        for key, n in counts.items():
            pull = n * doubts[key] / total
            self._extra[key] = self._extra.get(key, 0) + pull * surprise
            self._doubt[key] = doubts[key] * (1 - n * pull)

    def of(self, op: str) -> float:
        """1 for a typical op."""
        keys = ("op", op), ("family", CATALOGUE[op].family)
        return max(0, 1 + sum(self._extra.get(key, 0) for key in keys) / _TYPICAL_OP)
