"""The generator's source of choices: a seeded RNG here, Hypothesis in `dtfuzz.strategies`."""

from __future__ import annotations

import random
import sys
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")
_RESOLUTION = 2**16
_TWEAKED = (0.1, 0.2, 0.4)  # the share of places that a tweak changes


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


class Tweaked(Choices):
    """The choices of a seed, of which each tweak changes some and leaves the others alone.

    In one stream, a changed choice would shift all that follow. So each place in the generator has
    a stream of its own, and a tweak gives new streams to a share of the places.
    """

    def __init__(self, seed: int, tweaks: Sequence[int]) -> None:
        self._seed, self._tweaks = seed, tweaks
        self._streams: dict[str, random.Random] = {}

    def below(self, limit: int) -> int:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename == __file__:
            frame = frame.f_back
        place = f"{frame.f_code.co_qualname}:{frame.f_lineno - frame.f_code.co_firstlineno}"
        if place not in self._streams:
            taken = (t for t in reversed(self._tweaks) if _changes(t, place))
            self._streams[place] = random.Random(f"{next(taken, self._seed)}/{place}")
        if limit <= 0:
            raise ValueError("there is nothing to choose from")
        return int(self._streams[place].random() * limit)


def _changes(tweak: int, place: str) -> bool:
    return random.Random(f"{place}/{tweak}").random() < _TWEAKED[tweak % len(_TWEAKED)]
