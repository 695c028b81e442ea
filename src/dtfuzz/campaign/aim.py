"""Steer a run towards its aim, by drawing again the programs that came nearest.

The first programs are the store's findings, since a patch is often written for one. The next follow
*leads*: the ops, blocks, patterns and corpus programs that the code's names point to. A statement
that few programs reach is most likely the branch that leads on. So a rare one is picked first, then
a program that reached it, and that program is mutated, or drawn again with some choices changed.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace

from dtfuzz.campaign.corpus import CorpusSource
from dtfuzz.campaign.sources import Source
from dtfuzz.coverage.aim import ResolvedAim, name_similarity
from dtfuzz.generate.request import Motif, MotifKind, ProgramRequest
from dtfuzz.program.graph import Program
from dtfuzz.program.names import plain
from dtfuzz.results.outcome import GraphResult, fired

_VARIANT_SHARE = 0.55  # of the programs, once there is a program to vary
_MUTANT_SHARE = 0.5  # of a drawn program's variants
_LED_SHARE = 0.85  # of the new programs, while the leads hold
_AIMED_WEIGHT = 4  # against a statement that is only in the same function
_NEAR = 0.15  # what entering an aimed-at function is worth to a lead, against meeting the aim
_USUAL_SECONDS = 0.6  # to compile; a dearer program counts as several tries
AIMED_BATCH = 10  # programs; each batch is chosen knowing only those before it
_KEPT = 8  # programs for each statement, the latest
_LONGEST_LINEAGE = 12
_OP_KINDS = {MotifKind.OPS: 0.8, MotifKind.MEMORY: 0.2}
_FINDING_SHARE = 0.3  # of the programs, until each finding has been tried
_PARENTS_WEIGHT = 1.5  # of all the corpus's leads together
_Lead = tuple[Program | None, str | None, Motif | None]  # a request's `parent`, `focus` and `motif`


class AimSource(Source):
    def __init__(
        self,
        resolved_aim: ResolvedAim,
        seed: int,
        motifs: Mapping[Motif, float],
        fallback: Source,
        corpus: CorpusSource,
    ) -> None:
        """`fallback` gives the program where any new one will do."""
        self._fallback, self._corpus = fallback, corpus
        self._leads: dict[_Lead, float] = {(None, None, m): w for m, w in motifs.items()}
        for kind, share in _OP_KINDS.items():
            self._leads |= {
                (None, op, Motif(kind)): share * w for op, w in resolved_aim.ops.items()
            }
        words: dict[Program, list[str]] = {
            p: [*map(plain, p.ops)] for p in corpus.bugs + corpus.parents
        }
        for decision, program in corpus.holders.items():
            words[program] += [decision.split()[1]] if decision.startswith(fired("")) else []
        alike = name_similarity(resolved_aim.words, words)
        scale = _PARENTS_WEIGHT / max(_PARENTS_WEIGHT, sum(alike.values()))
        self._leads |= {(program, None, None): scale * w for program, w in alike.items()}
        self._untried = sorted(corpus.bugs, key=lambda program: alike.get(program, 0))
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

    def is_met(self, result: GraphResult) -> bool:
        """A program that did not meet the aim says nothing about it."""
        return not self._aimed.isdisjoint(result.features.aimed)

    def note(self, request: ProgramRequest, result: GraphResult) -> None:
        self._fallback.note(request, result)
        reached, lead = result.features.aimed, (request.parent, request.focus, request.motif)
        self._counts.update(reached)
        if lead in self._leads:
            self._tries[lead] += max(1, result.seconds / _USUAL_SECONDS)
            self._touches[lead] += 1 if self.is_met(result) else _NEAR * bool(reached)
        # The variants of a buggy program would show that bug again, and it may hide another.
        if (
            request.tweaks is not None
            and len(request.tweaks) < _LONGEST_LINEAGE
            and not result.hits
        ):
            for kept in (self._parents[line] for line in sorted(reached)):
                kept[self._family(request)] = request, result.program
                if len(kept) > _KEPT:
                    del kept[next(iter(kept))]

    def request(self, seed: int) -> ProgramRequest | None:
        rng = self._random
        if self._untried and rng.random() < _FINDING_SHARE:
            return ProgramRequest(seed, self._untried.pop(), verbatim=True, tweaks=())
        if self._parents and rng.random() < _VARIANT_SHARE:
            (line,) = rng.choices(list(self._parents), list(map(self._weight, self._parents)))
            request, program = rng.choice(list(self._parents[line].values()))
            if request.parent or rng.random() < _MUTANT_SHARE:
                self._families[seed] = self._family(request)
                return replace(request, seed=seed, parent=program, tweaks=(), verbatim=False)
            return replace(request, tweaks=(*(request.tweaks or ()), seed))
        weights = list(map(self._promise, self._leads))
        if rng.random() >= _LED_SHARE * min(1, 2 * sum(weights)):
            any_one = self._corpus.request(seed) or self._fallback.request(seed)
            return any_one and replace(any_one, tweaks=())
        ((parent, focus, motif),) = rng.choices(list(self._leads), weights)
        return ProgramRequest(seed, parent, tweaks=(), focus=focus, motif=motif)

    def _family(self, request: ProgramRequest) -> int:
        return self._families.get(request.seed, request.seed)

    def _weight(self, line: str) -> float:
        return (_AIMED_WEIGHT if line in self._aimed else 1) / self._counts[line] ** 2

    def _promise(self, lead: _Lead) -> float:
        """The chance that its next program meets the aim."""
        return (self._touches[lead] + self._leads[lead]) / (self._tries[lead] + 1)
