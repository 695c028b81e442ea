"""What features earn: a program that holds rare ones gets more of the mutations."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from dtfuzz.results.outcome import Features


class Coverage:
    def __init__(self, known: dict[str, set[str]]) -> None:
        self.known = known  # by signal
        self._hits: Counter[str] = Counter()

    def add(self, features: Features) -> dict[str, set[str]]:
        """Count one graph. Returns its new features, by signal."""
        new = {signal: set(getattr(features, signal) - old) for signal, old in self.known.items()}
        for signal, names in new.items():
            self.known[signal] |= names
        self._hits.update(features.kernel | features.decisions)
        return new

    def energy(self, features: Iterable[str], mutations: int) -> float:
        """A corpus entry's share of the mutations: more for rare features, less as it is used."""
        rarity = sum(1 / max(self._hits[name], 1) for name in features)
        return math.sqrt(1 + rarity) / (1 + mutations) ** 2
