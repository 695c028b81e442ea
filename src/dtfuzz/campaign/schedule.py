"""What to try next: the user's own files, then new graphs, with seeds and mutants among them."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

from dtfuzz.campaign.seed_budget import SEED_SHARE
from dtfuzz.campaign.sources import Sources
from dtfuzz.campaign.steering import Steering
from dtfuzz.coverage.energy import Coverage
from dtfuzz.generate.request import GENRES, Motif, ProgramRequest, Source, graph_seed
from dtfuzz.program.graph import Genre, Program
from dtfuzz.program.scope import Scope, admits
from dtfuzz.results.outcome import GraphResult
from dtfuzz.store.corpus import CAMPAIGN, SEED

SEED_MUTATION_SHARE = 0.3  # of the mutations: bugs keep company
MAX_CORPUS = 20_000
_RERANK_EVERY = 256  # orders, at least


@dataclass
class Parent:
    program: Program
    features: frozenset[str]
    mutations: int = 0


class Schedule:
    def __init__(
        self,
        seed: int,
        index: int,
        scope: Scope,
        coverage: Coverage,
        blind: bool,
        steering: Steering | None = None,
        motifs: Mapping[Motif, float] | None = None,
    ) -> None:
        self._steering = steering
        self.index = index  # of the next graph
        self._seed, self._scope, self._coverage, self._blind = seed, scope, coverage, blind
        self._random = random.Random(graph_seed(seed, -1 - index))
        self.sources = Sources(motifs or {}, self._random)
        self._untried_files: deque[Program] = deque()
        self._untried_seeds: deque[Program] = deque()
        self._since_seed = 0  # orders
        self._seeds: list[Parent] = []
        self._corpus: list[Parent] = []
        self._ranked: list[float] = []
        self._ranked_at = 0

    def wants(self, graph: GraphResult) -> bool:
        """Mutants of a buggy graph would show the same bug, and those of a large one are dear."""
        can_mutate = graph.program.genre is not Genre.MEMORY and not graph.program.is_large
        return can_mutate and not graph.hits and len(self._corpus) < MAX_CORPUS

    def add(self, program: Program, features: frozenset[str], origin: str = CAMPAIGN) -> None:
        """A seed or a user's file that has no features has not been tried yet."""
        if origin != CAMPAIGN and not features and admits(self._scope, program):
            is_seed = origin.startswith(SEED)
            (self._untried_seeds if is_seed else self._untried_files).append(program)
        if not self._scope.required or not set(program.ops).isdisjoint(self._scope.required):
            (self._corpus if origin == CAMPAIGN else self._seeds).append(Parent(program, features))

    def orders(self, count: int, with_seeds: bool = True) -> tuple[ProgramRequest, ...]:
        is_due = self.index - self._ranked_at > max(_RERANK_EVERY, len(self._corpus) // 4)
        if is_due or not self._ranked:
            # A short parent is cheaper, and its mutants stay nearer to what made it rare.
            energies = (
                self._coverage.energy(p.features, p.mutations) / len(p.program.nodes)
                for p in self._corpus
            )
            self._ranked, self._ranked_at = list(accumulate(energies)), self.index
        return tuple(self._next(with_seeds) for _ in range(count))

    def _next(self, with_seeds: bool) -> ProgramRequest:
        seed = graph_seed(self._seed, self.index)
        self.index += 1
        if self._untried_files:
            return ProgramRequest(seed, self._untried_files.popleft(), verbatim=True)
        if self._steering:
            return self._steering.order(seed) or ProgramRequest(
                seed, tweaks=(), motif=self._motif()
            )
        self._since_seed += 1
        if with_seeds and self._untried_seeds and self._since_seed * SEED_SHARE >= 1:
            self._since_seed = 0
            return ProgramRequest(seed, self._untried_seeds.popleft(), verbatim=True)
        if self._blind:
            return ProgramRequest(seed)
        motif = self._motif(*([Source.MUTANT] if self._ranked or self._seeds else []))
        if motif.source is not Source.MUTANT:
            return ProgramRequest(seed, motif=motif)
        parent = self._parent()
        parent.mutations += 1
        return ProgramRequest(seed, parent.program, self._parent().program, motif=motif)

    def _motif(self, *others: Source) -> Motif:
        plain = [source for source, genre in GENRES.items() if genre in self._scope.genres]
        return self.sources.next([*plain, *others], self._coverage.known["decisions"])

    def _parent(self) -> Parent:
        if self._seeds and (not self._ranked or self._random.random() < SEED_MUTATION_SHARE):
            return self._random.choice(self._seeds)
        return self._corpus[
            self._random.choices(range(len(self._ranked)), cum_weights=self._ranked)[0]
        ]
