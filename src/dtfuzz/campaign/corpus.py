"""Guided search: mutants of small programs that each make the compiler decide something.

For each decision, the corpus holds the smallest passing program that makes it. It starts from the
programs in `parents.jsonl`, which `benchmarks/distil.py` chose among the sweep's cells, so a first
run has parents from its first program on. Programs that have failed are parents too: a fix usually
covers one spelling of a bug.
"""

from __future__ import annotations

import json
import random
from collections.abc import Iterable, Iterator
from importlib.resources import files

from dtfuzz.campaign.sources import Source
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.corpus import CorpusEntry

SHIPPED = files(__package__) / "parents.jsonl"
SHORT_PARENT = 12  # statements
MUTANT_SHARE = 0.45  # of the programs
BUG_SHARE = 0.1  # of the parents


def shipped() -> Iterator[CorpusEntry]:
    for row in map(json.loads, SHIPPED.read_text("utf-8").splitlines()):
        program = codec.loads(json.dumps(row["program"]))
        yield CorpusEntry("", program, frozenset(row["decisions"]), row["origin"])


class CorpusSource(Source):
    def __init__(self, scope: Scope) -> None:
        self._required = frozenset(scope.required)
        self.holders: dict[str, Program] = {}  # by decision
        self.bugs: list[Program] = []  # findings, past bugs and users' files
        self._parents: list[Program] = []  # the holders, each once; empty if they have changed

    def offer(self, program: Program, decisions: Iterable[str]) -> frozenset[str]:
        """Give a passing program the decisions that no program as small has, and return those."""
        size = len(program.nodes)
        if size > SHORT_PARENT or program.is_large or not self._is_wanted(program):
            return frozenset()
        won = [d for d in decisions if d not in self.holders or size < len(self.holders[d].nodes)]
        if won:
            self.holders |= dict.fromkeys(won, program)
            self._parents = []
        return frozenset(won)

    def offer_result(self, result: GraphResult) -> frozenset[str]:
        has_passed = result.verdict in (Verdict.MATCH, Verdict.ROUNDING)
        return self.offer(result.program, result.features.decisions if has_passed else ())

    def add_bug(self, program: Program) -> None:
        if self._is_wanted(program):
            self.bugs.append(program)

    @property
    def parents(self) -> list[Program]:
        self._parents = self._parents or [*{id(p): p for p in self.holders.values()}.values()]
        return self._parents

    def request(self, seed: int) -> ProgramRequest | None:
        rng = random.Random(seed)
        if not (self.bugs or self.parents) or rng.random() >= MUTANT_SHARE:
            return None
        takes_bug = self.bugs and (not self.parents or rng.random() < BUG_SHARE)
        parent = rng.choice(self.bugs if takes_bug else self.parents)
        return ProgramRequest(seed, parent, rng.choice(self.parents or self.bugs))

    def note(self, request: ProgramRequest, result: GraphResult) -> None:
        """A bug that a mutant has kept is alive, and its other mutants would show it again."""
        if result.hits:
            self.bugs = [bug for bug in self.bugs if bug is not request.parent]

    def _is_wanted(self, program: Program) -> bool:
        return not self._required or not self._required.isdisjoint(program.ops)
