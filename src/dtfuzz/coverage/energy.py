"""What features earn: mutations for the programs that hold rare ones, draws for fruitful ops."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from dtfuzz.coverage.shares import Shares, terms
from dtfuzz.program.graph import Program
from dtfuzz.results.outcome import Features

_MIN_FACTOR, _MAX_FACTOR = 0.5, 3.0  # no op is starved: bugs also sit where coverage is flat
_BASE_GAIN, _BASE_COST = 0.3, 0.5  # of a typical op's: even an op that is free takes up a place


class Coverage:
    def __init__(self, known: dict[str, set[str]]) -> None:
        self.known = known  # by signal
        self._hits: Counter[str] = Counter()
        self._gains, self._costs = Shares(), Shares()

    def add(self, features: Features, program: Program, seconds: float) -> dict[str, set[str]]:
        """Count one graph. Returns its new features, by signal."""
        reached = {"code": features.code, "kernel": features.kernel, "cells": features.cells}
        new = {signal: set(names - self.known[signal]) for signal, names in reached.items()}
        for signal, names in new.items():
            self.known[signal] |= names
        self._hits.update(features.kernel)
        # A line counts for less than a kernel feature, since one new branch brings several.
        gain = len(new["kernel"]) + len(new["code"]) ** 0.5
        counts = terms(program)
        self._gains.observe(counts, len(program.nodes), gain)
        self._costs.observe(counts, len(program.nodes), seconds)
        return new

    def energy(self, features: Iterable[str], mutations: int) -> float:
        """A corpus entry's share of the mutations: more for rare features, less as it is used."""
        rarity = sum(1 / max(self._hits[name], 1) for name in features)
        return math.sqrt(1 + rarity) / (1 + mutations) ** 2

    def op_factors(self, ops: Iterable[str]) -> tuple[tuple[str, float], ...]:
        """New features per CPU-second, against a typical op's."""

        def factor(op: str) -> float:
            gain = (self._gains.of(op) + _BASE_GAIN) / (1 + _BASE_GAIN)
            cost = (self._costs.of(op) + _BASE_COST) / (1 + _BASE_COST)
            return min(_MAX_FACTOR, max(_MIN_FACTOR, (gain / cost) ** 2))

        return tuple((op, factor(op)) for op in ops)
