"""Steer a run towards its aim, by drawing again the programs that came nearest.

The first programs follow *leads*: the ops, blocks and patterns that the code's names point to. A
statement that few programs reach is most likely the branch that leads on. So a rare one is picked
first, then a program that reached it, and that program is drawn again with some choices changed.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace

from dtfuzz.coverage.aim import Sights
from dtfuzz.generate.order import Motif, Order, Source
from dtfuzz.program.graph import Genre, Program
from dtfuzz.results.outcome import GraphResult

_VARIANT_SHARE = 0.65  # of the orders, once there is a program to vary
_MUTANT_SHARE = 0.35  # of the variants: they keep the program and change an operand or two
_LED_SHARE = 0.85  # of the new programs, while the leads hold
_AIMED_WEIGHT = 4  # against a statement that is only in the same function
_KEPT = 8  # programs for each statement, the latest
_LONGEST_LINEAGE = 12
_OP_SOURCES = {Source.OPS: 0.8, Source.MEMORY: 0.2}
_Lead = tuple[str | None, Motif | None]  # an order's `focus` and `motif`


class Steering:
    def __init__(self, sights: Sights, seed: int, motifs: Mapping[Motif, float]) -> None:
        self._leads: dict[_Lead, float] = {(None, m): weight for m, weight in motifs.items()}
        for source, share in _OP_SOURCES.items():
            self._leads |= {(op, Motif(source)): share * w for op, w in sights.ops.items()}
        self._tries: Counter[_Lead] = Counter()
        self._touches: Counter[_Lead] = Counter()
        self._sights, self._aimed = sights, frozenset(sights.lines)
        self._random = random.Random(seed)
        self._counts: Counter[str] = Counter()
        self._parents: dict[str, deque[tuple[Order, Program]]] = defaultdict(
            lambda: deque(maxlen=_KEPT)
        )

    @property
    def reached(self) -> dict[str, int]:
        """The statements aimed at that were reached, each with its number of programs."""
        return {line: self._counts[line] for line in self._sights.lines if self._counts[line]}

    @property
    def unreached(self) -> list[str]:
        return [line for line in self._sights.lines if not self._counts[line]]

    def note(self, order: Order, graph: GraphResult) -> bool:
        """Whether the program met the aim. One that did not says nothing about it."""
        reached, lead = graph.features.aimed, (order.focus, order.motif)
        self._counts.update(reached)
        self._tries[lead] += 1
        self._touches[lead] += bool(reached)
        if order.tweaks is not None and len(order.tweaks) < _LONGEST_LINEAGE:
            for line in sorted(reached):
                self._parents[line].append((order, graph.program))
        return not self._aimed.isdisjoint(reached)

    def order(self, seed: int) -> Order | None:
        """None where any new program will do."""
        rng = self._random
        if self._parents and rng.random() < _VARIANT_SHARE:
            (line,) = rng.choices(list(self._parents), list(map(self._weight, self._parents)))
            order, program = rng.choice(self._parents[line])
            if program.genre is not Genre.MEMORY and rng.random() < _MUTANT_SHARE:
                return replace(order, seed=seed, parent=program, tweaks=())
            return replace(order, tweaks=(*(order.tweaks or ()), seed))
        weights = list(map(self._promise, self._leads))
        if rng.random() >= _LED_SHARE * min(1, 2 * sum(weights)):
            return None
        ((focus, motif),) = rng.choices(list(self._leads), weights)
        return Order(seed, tweaks=(), focus=focus, motif=motif)

    def _weight(self, line: str) -> float:
        return (_AIMED_WEIGHT if line in self._aimed else 1) / self._counts[line] ** 2

    def _promise(self, lead: _Lead) -> float:
        """The chance that its next program enters an aimed-at function."""
        return (self._touches[lead] + self._leads[lead]) / (self._tries[lead] + 1)
