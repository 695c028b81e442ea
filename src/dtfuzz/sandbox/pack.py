"""A trial of many cells at once: they are compiled as one program, and screened one by one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from dtfuzz.capture.observe import Results
from dtfuzz.errors import first_line
from dtfuzz.findings.outcome import Outcome
from dtfuzz.generate import graphs
from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.runnable import Values
from dtfuzz.oracle.runs import run_sets
from dtfuzz.oracle.tape import simulating
from dtfuzz.program.graph import Program
from dtfuzz.program.packing import packed, renamed
from dtfuzz.program.scope import Scope, admits
from dtfuzz.results.cell import Cell, CellResult, Table
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.verdict import Judgement, Kind, Part, Verdict, bug, unjudged
from dtfuzz.sandbox.member import MAX_SETS, Member
from dtfuzz.sandbox.prepare import NOT_ON_DEVICE, on_values
from dtfuzz.sandbox.protocol import Death, Marker, Stage
from dtfuzz.sandbox.trial import Trial
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, Target, Unit, Unsupported
from dtfuzz.targets.dynamo import explain

_NOT_TAKEN = "unsupported: the target does not take this op, dtype or mode"
_NOT_RUN = "it was only type-checked"


def sorted_out(
    cells: Sequence[Cell], target: Target, scope: Scope, bitwise: bool
) -> tuple[list[Member], list[CellResult]]:
    """The cells that can be packed for this target, and the results of those that cannot."""
    members, others, is_cpu = [], [], target.name.device_type == "cpu"
    for member in (Member.of(cell, bitwise) for cell in cells):
        cell, small = member.cell, member.small
        if not admits(replace(scope, required=()), small):
            others.append(CellResult(cell, Verdict.UNJUDGED, reason=_NOT_TAKEN))
        elif len(cells) == 1 and is_cpu and not graphs.eager_accepts(small, as_it_is=True):
            # The question is whether compiled code refuses it too.
            others.append(CellResult(cell, Verdict.MATCH, suspects=(small,)))
        elif not is_cpu and not graphs.eager_accepts(small, target.device, as_it_is=True):
            others.append(CellResult(cell, Verdict.UNJUDGED, reason=NOT_ON_DEVICE))
        else:
            members.append(member)
    return members, others


def program_of(members: Sequence[Member]) -> Program:
    """After a graph break, Dynamo may run the other cells in eager, so a pack allows none."""
    program = packed([member.program for member in members]) if members else Program((), (), ())
    return replace(program, fullgraph=len(members) > 1)


@dataclass
class Pack(Trial):
    hang_seconds = 1  # a cell that seems to hang gets the full time when it is judged alone
    members: Sequence[Member] = ()
    settled: Sequence[CellResult] = field(default_factory=list)  # of cells that were left out

    def unit(self, marker: Marker) -> Unit:
        program, device = self.program, self.target.device
        # Made as the later ones are: a guard tells a view from a copy.
        calls = [runnable.arguments(program, device, values.own_set(program))]
        marker.move(self.number, Stage.LOWER)
        # The bugs of a `memory` cell lie in what is fused with what.
        may_fuse = len(self.members) > 1 and self.members[0].cell.table is not Table.MEMORY
        options = {
            **(self.target.pack_options if may_fuse else {}),
            **program.options,
            **self.options,
        }
        fn = runnable.load(program, device)
        return Unit(fn, calls, program.dynamic, options, program, program.fullgraph)

    def run(self, marker: Marker) -> Outcome:
        try:
            if self.failure:
                raise self.failure
            assert self.lowered
            compiled_fn = self.lowered.load()
        except (CompileFailure, Unsupported) as failure:
            return self._broken(explain(failure))
        if compiled_fn is None:
            return self.done([CellResult(m.cell, Verdict.MATCH, 0, _NOT_RUN) for m in self.members])
        for k, member in enumerate(self.members):
            member.run_eager(
                self.target.device,
                lambda n, k=k: k * MAX_SETS + n in self._deadly,  # type: ignore[misc]
                lambda n, k=k: self._around_eager(marker, k * MAX_SETS + n),  # type: ignore[misc]
            )
        count = max(1, *(len(member.sets) for member in self.members))
        compiled = []
        for n in range(count):
            subject = on_values(self.program, self.target.device, [self._values(n)])
            ran = run_sets(compiled_fn, subject, [0], partial(self._around_compiled, marker))
            if ran.errors:
                return self._broken(explain(ran.errors[0]))
            compiled.append(self._parted(ran.results[0]))
        results = [self._screened(m, own) for m, *own in zip(self.members, *compiled, strict=True)]
        return self.done(self._with_pack(results))

    def write_up(self, death: Death) -> Outcome:
        """Memory that a kernel has spoilt may kill the process at any later stage."""
        if death.position.stage is Stage.EAGER:
            return self._broken(unjudged("eager crashes or hangs"))
        return self._broken(bug(Kind.CRASH, "it crashes or hangs"))

    def _values(self, n: int) -> Values:
        """A cell that has fewer sets than another is run on its last again."""
        return {
            renamed(name, k): value
            for k, member in enumerate(self.members)
            for name, value in (member.sets[: n + 1] or [{}])[-1].items()
        }

    def _parted(self, results: Results) -> list[Results]:
        parts, outputs, inputs = [], 0, 0
        for program in (member.program for member in self.members):
            own = {
                (Part.OUTPUT, n): (Part.OUTPUT, outputs + n) for n in range(len(program.outputs))
            }
            for part in (Part.GRADIENT, Part.INPUT):
                own |= {(part, n): (part, inputs + n) for n in range(len(program.arguments))}
            parts.append({key: results[there] for key, there in own.items() if there in results})
            outputs, inputs = outputs + len(program.outputs), inputs + len(program.arguments)
        return parts

    def _screened(self, member: Member, compiled: Sequence[Results]) -> CellResult:
        if not member.sets:
            return CellResult(member.cell, Verdict.UNJUDGED, reason="eager refuses its values")
        emulates = watch.emulates_casts(self.program.options | dict(self.options))
        try:
            with simulating(self.target.name.is_simulated):
                return member.screened(compiled, self.target, emulates)
        except (RuntimeError, IndexError, KeyError, TypeError, ValueError) as error:
            reason = f"dtfuzz could not judge it: {first_line(error)}"
            return CellResult(member.cell, Verdict.UNJUDGED, reason=reason)

    def _with_pack(self, results: list[CellResult]) -> list[CellResult]:
        """A cell that proves right alone is suspected again as it ran here, among the others."""
        pairs = list(zip(self.members, results, strict=True))

        def around(failing: Member, suspect: Program) -> Program:
            programs = [
                member.in_pack(suspect) if member is failing else member.program
                for member, result in pairs
                if member is failing or result.verdict is Verdict.MATCH
            ]
            return replace(packed(programs), fullgraph=self.program.fullgraph)

        return [
            replace(r, suspects=(*r.suspects, around(m, *r.suspects))) if r.suspects else r
            for m, r in pairs
        ]

    def _broken(self, why: Judgement) -> Outcome:
        """A pack of several gives no result for them, so that each is tried alone."""
        if len(self.members) != 1:
            is_bug = why.is_bug and why.kind is not Kind.TIMEOUT
            return self.done([], Verdict.BUG if is_bug else Verdict.UNJUDGED)
        (member,) = self.members
        failed = CellResult(member.cell, Verdict.UNJUDGED, reason=why.reason)
        if why.is_bug:
            varied = (runnable.with_values(member.program, given) for given in member.offered())
            suspects = (member.small, *(varied if why.kind is Kind.CRASH else ()))
            failed = replace(failed, suspects=suspects)
        return self.done([failed])

    def done(self, results: list[CellResult], verdict: Verdict = Verdict.MATCH) -> Outcome:
        cells = (*self.settled, *results)
        return Outcome(
            self.number, GraphResult(self._target_name, self.program, verdict, cells=cells)
        )
