"""The generator's source of choices: a seeded RNG here, Hypothesis in `dtfuzz.strategies`."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")
_RESOLUTION = 2**16


class Choices(ABC):
    """Everything is drawn through `below`, and 0 is always the simplest choice."""

    @abstractmethod
    def below(self, limit: int) -> int: ...

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1)

    def chance(self, probability: float) -> bool:
        return self.below(_RESOLUTION) >= (1 - probability) * _RESOLUTION

    def pick(self, items: Sequence[T]) -> T:
        return items[self.below(len(items))]

    def weighted(self, weights: Mapping[T, float]) -> T:
        totals = list(accumulate(weights.values()))
        point = self.below(_RESOLUTION) / _RESOLUTION * totals[-1]
        return list(weights)[bisect_right(totals, point)]


class Seeded(Choices):
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def below(self, limit: int) -> int:
        return self._random.randrange(limit)
