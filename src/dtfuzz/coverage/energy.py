"""What features earn: mutations for the programs that hold rare ones, draws for fruitful ops."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from dtfuzz.model.messages import Features
from dtfuzz.ops import CATALOGUE

_SHARED_SECONDS = 0.2  # about what a graph adds to its batch's build
_MEAN_MEMORY = 0.97
_MEMORY = 0.7  # of an op's yield after each graph that holds it
_MIN_FACTOR, _MAX_FACTOR = 0.6, 2.5  # no op is starved: bugs also sit where coverage is flat
_UNTRIED_FACTOR = 2.0


class Coverage:
    def __init__(self, known: dict[str, set[str]]) -> None:
        self.known = known  # by signal
        self._hits: Counter[str] = Counter()
        self._yields: dict[str, float] = {}
        self._mean = 0.0

    def add(
        self, features: Features, ops: Iterable[str], seconds: float = 0
    ) -> dict[str, set[str]]:
        """Count one graph. Returns its new features, by signal."""
        reached = {"code": features.code, "kernel": features.kernel, "cells": features.cells}
        new = {signal: set(names - self.known[signal]) for signal, names in reached.items()}
        for signal, names in new.items():
            self.known[signal] |= names
        self._hits.update(features.kernel)
        # A line counts for less than a kernel feature, since one new branch brings several.
        gain = (len(new["kernel"]) + len(new["code"]) ** 0.5) / (seconds + _SHARED_SECONDS)
        # Against the recent mean, since every op yields less as the campaign goes on.
        self._mean = _MEAN_MEMORY * self._mean + (1 - _MEAN_MEMORY) * gain if self._mean else gain
        gain /= self._mean or 1
        for op in set(ops):
            self._yields[op] = _MEMORY * self._yields.get(op, 1) + (1 - _MEMORY) * gain
        return new

    def energy(self, features: Iterable[str], mutations: int) -> float:
        """A corpus entry's share of the mutations: more for rare features, less as it is used."""
        rarity = sum(1 / max(self._hits[name], 1) for name in features)
        return math.sqrt(1 + rarity) / (1 + mutations) ** 2

    def op_factors(self, ops: Iterable[str]) -> tuple[tuple[str, float], ...]:
        """An op is in few graphs, so its family's yield speaks for it too."""
        by_family = defaultdict(list)
        for op, gain in self._yields.items():
            by_family[CATALOGUE[op].family].append(gain)
        families = {family: sum(gains) / len(gains) for family, gains in by_family.items()}

        def factor(op: str) -> float:
            gain = (
                self._yields.get(op, _UNTRIED_FACTOR) * families.get(CATALOGUE[op].family, 1) ** 2
            )
            return min(_MAX_FACTOR, max(_MIN_FACTOR, gain))

        return tuple((op, factor(op)) for op in ops)
