"""One cell inside a pack: its inputs, its eager results, and the screening of its compiled ones."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

import torch

from dtfuzz.capture.observe import Results
from dtfuzz.generate.sweep import listing
from dtfuzz.inputs import exhaustive, runnable, values
from dtfuzz.inputs.exhaustive import SMALL
from dtfuzz.inputs.runnable import Values
from dtfuzz.oracle import exact, screen
from dtfuzz.oracle.judge import Ruling, judge, structural_mismatch
from dtfuzz.oracle.method import Effort
from dtfuzz.oracle.runs import run_sets
from dtfuzz.program.graph import Program
from dtfuzz.results.cell import Cell, CellResult, Table
from dtfuzz.results.verdict import Judgement, Verdict
from dtfuzz.sandbox import screening
from dtfuzz.sandbox.prepare import on_values
from dtfuzz.targets.base import Target

_THEMES: values.Themes = {values.ordinary: 1, values.ties: 1, values.non_finite: 1}
MAX_SETS = len(_THEMES) + 1  # that are offered to eager
_MOST_MASKED = 0.1  # of a cell's elements may have a range too wide to tell anything
_BY_WEIGHT = (Verdict.MATCH, Verdict.ROUNDING, Verdict.UNDEFINED, Verdict.UNJUDGED, Verdict.BUG)


@dataclass
class Member:
    cell: Cell
    small: Program  # as it is compiled alone
    program: Program  # as it is compiled in the pack
    size: int  # of its inputs if they hold every value, and otherwise 0
    sets: list[Values] = field(default_factory=list)  # those that eager took
    eager: list[Results] = field(default_factory=list)

    @classmethod
    def of(cls, cell: Cell, bitwise: bool) -> Member:
        small = listing.program_of(cell)
        assert small
        small = replace(small, bitwise=bitwise)
        size = exhaustive.length(small) if listing.is_exhaustive(cell) else 0
        return cls(cell, small, exhaustive.resized(small, SMALL, size or SMALL), size)

    def offered(self) -> list[Values]:
        """The value sets to try. Of those that hold every value, the first that works is enough."""
        if self.size:
            return exhaustive.value_sets(self.program, self.size)
        if not self.program.is_chain:
            return [{}]
        seed = zlib.crc32(self.cell.name.encode())
        return [*values.themed_sets(self.program, seed, _THEMES), {}]

    def run_eager(
        self,
        device: str,
        is_deadly: Callable[[int], bool],
        guard: Callable[[int], AbstractContextManager[object]],
    ) -> None:
        offered, wanted = self.offered(), 1 if self.size else len(_THEMES)
        subject = on_values(self.program, "cpu", offered)
        for n, given in enumerate(offered):
            if len(self.sets) == wanted or is_deadly(n):
                continue
            with guard(n):
                results = screening.runs(self.program, subject, [n]).results.get(n)
                if results and device != "cpu":
                    there = on_values(self.program, device, [given])
                    results = run_sets(there.fn, there, [0]).results.get(0)
            if results:
                self.sets.append(given)
                self.eager.append(results)

    def screened(self, compiled: Sequence[Results], target: Target, emulates: bool) -> CellResult:
        """If it seems to fail, its first suspect is its own program, on values that show that."""
        pairs = list(zip(self.eager, compiled, strict=False))
        for n, pair in enumerate(pairs):
            if mismatch := structural_mismatch(*pair):
                return self._result(mismatch, float("inf"), self._holding(n, torch.tensor([-1])))
        apart = [screen.max_ulp(*pair) for pair in pairs]
        ulps = max((steps for steps in apart if steps is not None), default=None)
        if self.cell.table is Table.MEMORY:
            if found := exact.difference(*pairs[0], target.keeps_layouts):
                return self._result(found, ulps or 0, self.small)
            return CellResult(self.cell, Verdict.MATCH if ulps is None else Verdict.ROUNDING)
        if ulps is None:
            return CellResult(self.cell, Verdict.MATCH)
        if self.size:
            return self._screened_elements(*pairs[0], ulps, target.device, emulates)
        differing = {n: pair[1] for n, pair in enumerate(pairs) if apart[n] is not None}
        ruling = self._judged(
            self.program, self.sets, self.eager, differing, target.device, emulates
        )
        shown = ruling.bugs[0][0] if ruling.bugs else min(differing)
        return self._result(
            ruling.overall, ulps, runnable.with_values(self.small, self.sets[shown])
        )

    def in_pack(self, suspect: Program) -> Program:
        """A suspect at the size that it had in the pack."""
        return exhaustive.resized(suspect, SMALL, self.size or SMALL)

    def _screened_elements(
        self, eager: Results, compiled: Results, ulps: float, device: str, emulates: bool
    ) -> CellResult:
        """The worst kinds of difference go first, so that a slighter bug cannot hide them."""
        given = self.sets[0]
        found, shown = Judgement(Verdict.ROUNDING), torch.tensor([0])
        for positions in screen.far_apart(eager, compiled, given.values(), self.size):
            program = exhaustive.resized(self.program, self.size, len(positions))
            cut, a, b = (screen.at(each, self.size, positions) for each in (given, eager, compiled))
            part = self._judged(program, [cut], [a], {0: b}, device, emulates).overall
            if part.verdict is Verdict.UNJUDGED and 0 < part.too_wide < self.size * _MOST_MASKED:
                continue  # all the other elements were judged
            if _BY_WEIGHT.index(part.verdict) > _BY_WEIGHT.index(found.verdict):
                index = part.evidence.index if part.evidence else ()
                found, shown = part, positions[list(index or (0,))]
            if found.is_bug:
                break
        if self.small.bitwise and not found.is_bug:
            shown = screen.first_difference(eager, compiled, self.size)
        return self._result(found, ulps, self._holding(0, shown))

    def _judged(
        self,
        program: Program,
        sets: Sequence[Values],
        eager: Sequence[Results],
        compiled: Mapping[int, Results],
        device: str,
        emulates: bool,
    ) -> Ruling:
        subject, samples = on_values(program, device, sets), Effort.SEARCH.samples
        return judge(
            subject, dict(enumerate(eager)), compiled, emulates_casts=emulates, samples=samples
        )

    def _holding(self, n: int, position: torch.Tensor) -> Program:
        """Its small program on set `n` or, if that holds every value, on one element of it."""
        given = screen.at(self.sets[n], self.size, position) if self.size else self.sets[n]
        return runnable.with_values(self.small, given)

    def _result(self, found: Judgement, ulps: float, suspect: Program) -> CellResult:
        if found.is_bug or self.small.bitwise:
            return CellResult(self.cell, Verdict.BUG, ulps, suspects=(suspect,))
        # The judge lets the two zeros, and gradients' last bits, pass as a match.
        verdict = Verdict.ROUNDING if found.verdict is Verdict.MATCH else found.verdict
        return CellResult(self.cell, verdict, ulps, found.reason)
