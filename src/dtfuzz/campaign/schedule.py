"""What to try next: seeds first, then new graphs and mutants of the corpus."""

from __future__ import annotations

import random
from collections import deque
from dataclasses import dataclass
from itertools import accumulate

from dtfuzz.coverage.energy import Coverage
from dtfuzz.generate.order import Order, graph_seed
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope, admits
from dtfuzz.results.outcome import GraphResult

MUTATION_SHARE = 0.1  # a mutant repeats most of its parent: a new graph reaches nearly 3x as much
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
        self, seed: int, index: int, scope: Scope, coverage: Coverage, blind: bool
    ) -> None:
        self.index = index  # of the next graph
        self._seed, self._scope, self._coverage, self._blind = seed, scope, coverage, blind
        self._random = random.Random(graph_seed(seed, -1 - index))
        self._untried: deque[Program] = deque()
        self._seeds: list[Parent] = []
        self._corpus: list[Parent] = []
        self._ranked: list[float] = []
        self._ranked_at = 0

    def wants(self, graph: GraphResult) -> bool:
        """Mutants of a buggy graph would show the same bug, and those of a large one are dear."""
        return not graph.hits and not graph.program.is_large and len(self._corpus) < MAX_CORPUS

    def add(self, program: Program, features: frozenset[str], is_seed: bool, tried: bool) -> None:
        if not tried and admits(self._scope, program):
            self._untried.append(program)
        if not self._scope.required or not set(program.ops).isdisjoint(self._scope.required):
            (self._seeds if is_seed else self._corpus).append(Parent(program, features))

    def orders(self, count: int) -> tuple[Order, ...]:
        if len(self._corpus) != len(self._ranked) and (
            not self._ranked
            or self.index - self._ranked_at > max(_RERANK_EVERY, len(self._corpus) // 4)
        ):
            energies = (self._coverage.energy(p.features, p.mutations) for p in self._corpus)
            self._ranked, self._ranked_at = list(accumulate(energies)), self.index
        return tuple(self._next() for _ in range(count))

    def _next(self) -> Order:
        seed = graph_seed(self._seed, self.index)
        self.index += 1
        if self._untried:
            return Order(seed, self._untried.popleft(), verbatim=True)
        if (
            self._blind
            or not (self._ranked or self._seeds)
            or self._random.random() >= MUTATION_SHARE
        ):
            return Order(seed)
        parent = self._parent()
        parent.mutations += 1
        return Order(seed, parent.program, self._parent().program)

    def _parent(self) -> Parent:
        if self._seeds and (not self._ranked or self._random.random() < SEED_MUTATION_SHARE):
            return self._random.choice(self._seeds)
        return self._corpus[
            self._random.choices(range(len(self._ranked)), cum_weights=self._ranked)[0]
        ]
