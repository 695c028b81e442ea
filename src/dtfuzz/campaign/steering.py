"""Steer a run towards its aim, by drawing again the programs that came nearest.

The first programs follow *leads*: the ops, blocks and patterns that the code's names point to. A
statement that few programs reach is most likely the branch that leads on. So a rare one is picked
first, then a program that reached it, and that program is drawn again with some choices changed.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dtfuzz.coverage.aim import ResolvedAim
from dtfuzz.generate.request import Motif, ProgramRequest, Source
from dtfuzz.program.graph import Genre, Program
from dtfuzz.results.outcome import GraphResult

_VARIANT_SHARE = 0.55  # of the orders, once there is a program to vary
_MUTANT_SHARE = 0.35  # of the variants: they keep the program and change an operand or two
_LED_SHARE = 0.85  # of the new programs, while the leads hold
_AIMED_WEIGHT = 4  # against a statement that is only in the same function
_NEAR = 0.15  # what entering an aimed-at function is worth to a lead, against meeting the aim
_USUAL_SECONDS = 0.6  # to compile; a dearer program counts as several tries
AIMED_BATCH = 10  # programs; each batch is chosen knowing only those before it
_KEPT = 8  # programs for each statement, the latest
_LONGEST_LINEAGE = 12
_OP_SOURCES = {Source.OPS: 0.8, Source.MEMORY: 0.2}
_Lead = tuple[str | None, Motif | None]  # an order's `focus` and `motif`


class Steering:
    def __init__(self, resolved_aim: ResolvedAim, seed: int, motifs: Mapping[Motif, float]) -> None:
        self._leads: dict[_Lead, float] = {(None, m): weight for m, weight in motifs.items()}
        for source, share in _OP_SOURCES.items():
            self._leads |= {(op, Motif(source)): share * w for op, w in resolved_aim.ops.items()}
        self._tries: dict[_Lead, float] = defaultdict(float)
        self._touches: dict[_Lead, float] = defaultdict(float)
        self._resolved_aim, self._aimed = resolved_aim, frozenset(resolved_aim.lines)
        self._random = random.Random(seed)
        self._counts: Counter[str] = Counter()
        # One for each family, by its first seed, or a single program's variants would fill it.
        self._parents: dict[str, dict[int, tuple[ProgramRequest, Program]]] = defaultdict(dict)
        self._families: dict[int, int] = {}  # of mutants, which have seeds of their own

    @property
    def reached(self) -> dict[str, int]:
        """The statements aimed at that were reached, each with its number of programs."""
        return {line: self._counts[line] for line in self._resolved_aim.lines if self._counts[line]}

    @property
    def unreached(self) -> list[str]:
        return [line for line in self._resolved_aim.lines if not self._counts[line]]

    def note(self, order: ProgramRequest, graph: GraphResult) -> bool:
        """Whether the program met the aim. One that did not says nothing about it."""
        reached, lead = graph.features.aimed, (order.focus, order.motif)
        self._counts.update(reached)
        self._tries[lead] += max(1, graph.seconds / _USUAL_SECONDS)
        is_met = not self._aimed.isdisjoint(reached)
        self._touches[lead] += 1 if is_met else _NEAR * bool(reached)
        # The variants of a buggy program would show that bug again, and it may hide another.
        if order.tweaks is not None and len(order.tweaks) < _LONGEST_LINEAGE and not graph.hits:
            for kept in (self._parents[line] for line in sorted(reached)):
                kept[self._family(order)] = order, graph.program
                if len(kept) > _KEPT:
                    del kept[next(iter(kept))]
        return is_met

    def order(self, seed: int) -> ProgramRequest | None:
        """None where any new program will do."""
        rng = self._random
        if self._parents and rng.random() < _VARIANT_SHARE:
            (line,) = rng.choices(list(self._parents), list(map(self._weight, self._parents)))
            order, program = rng.choice(list(self._parents[line].values()))
            if program.genre is not Genre.MEMORY and rng.random() < _MUTANT_SHARE:
                self._families[seed] = self._family(order)
                return replace(order, seed=seed, parent=program, tweaks=())
            return replace(order, tweaks=(*(order.tweaks or ()), seed))
        weights = list(map(self._promise, self._leads))
        if rng.random() >= _LED_SHARE * min(1, 2 * sum(weights)):
            return None
        ((focus, motif),) = rng.choices(list(self._leads), weights)
        return ProgramRequest(seed, tweaks=(), focus=focus, motif=motif)

    def _family(self, order: ProgramRequest) -> int:
        return self._families.get(order.seed, order.seed)

    def _weight(self, line: str) -> float:
        return (_AIMED_WEIGHT if line in self._aimed else 1) / self._counts[line] ** 2

    def _promise(self, lead: _Lead) -> float:
        """The chance that its next program meets the aim."""
        return (self._touches[lead] + self._leads[lead]) / (self._tries[lead] + 1)
