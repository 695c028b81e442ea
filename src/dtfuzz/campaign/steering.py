"""Steer a run towards its aim, by drawing again the programs that came nearest.

A statement that few programs reach is most likely the branch that leads on. So a rare one is picked
first, then a program that reached it, and that program is drawn again with some choices changed.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import replace

from dtfuzz.coverage.aim import Sights
from dtfuzz.generate.order import Motif, Order

_VARIANT_SHARE = 0.75  # of the orders, once there is a program to vary
_MENTIONED_SHARE = 0.7  # of the new programs: they hold an op or pattern that the code mentions
_AIMED_WEIGHT = 4  # against a statement that is only in the same function
_KEPT = 8  # programs for each statement, the latest
_LONGEST_LINEAGE = 12


class Steering:
    def __init__(self, sights: Sights, seed: int, motifs: Iterable[Motif] = ()) -> None:
        self._leads = [Order(0, focus=op) for op in sights.ops]
        self._leads += (Order(0, motif=motif) for motif in motifs)
        self._sights, self._aimed = sights, frozenset(sights.lines)
        self._random = random.Random(seed)
        self._counts: Counter[str] = Counter()
        self._orders: dict[str, deque[Order]] = defaultdict(lambda: deque(maxlen=_KEPT))

    @property
    def reached(self) -> dict[str, int]:
        """The statements aimed at that were reached, each with its number of programs."""
        return {line: self._counts[line] for line in self._sights.lines if self._counts[line]}

    @property
    def unreached(self) -> list[str]:
        return [line for line in self._sights.lines if not self._counts[line]]

    def note(self, order: Order, reached: frozenset[str]) -> bool:
        """Whether the program met the aim. One that did not says nothing about it."""
        self._counts.update(reached)
        if order.tweaks is not None and len(order.tweaks) < _LONGEST_LINEAGE:
            for line in sorted(reached):
                self._orders[line].append(order)
        return not self._aimed.isdisjoint(reached)

    def order(self, seed: int) -> Order:
        rng = self._random
        if self._orders and rng.random() < _VARIANT_SHARE:
            (line,) = rng.choices(list(self._orders), list(map(self._weight, self._orders)))
            parent = rng.choice(self._orders[line])
            return replace(parent, tweaks=(*(parent.tweaks or ()), seed))
        is_led = self._leads and rng.random() < _MENTIONED_SHARE
        return replace(rng.choice(self._leads) if is_led else Order(0), seed=seed, tweaks=())

    def _weight(self, line: str) -> float:
        return (_AIMED_WEIGHT if line in self._aimed else 1) / self._counts[line] ** 2
