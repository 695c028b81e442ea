"""One program of a request to a sandbox: `evaluate` it, and make the outcome that the worker gets.

A trial moves the marker and sets the timer around each call, so that a crash or a hang can be
pinned on one program and one input set.
"""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import torch

from dtfuzz.capture.observe import Subject
from dtfuzz.coverage import probes
from dtfuzz.coverage.cells import cells
from dtfuzz.findings.outcome import Outcome
from dtfuzz.findings.resolve import known_in
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.inputs import values
from dtfuzz.kernels.features import features
from dtfuzz.oracle.method import Effort
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.program.graph import Program
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.results import triggers
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import SPOILS_HEAP, Kind, bug, unjudged
from dtfuzz.sandbox import describe
from dtfuzz.sandbox.child import describe_exit, is_fault
from dtfuzz.sandbox.evaluate import Bug, Build, Conditions, Evaluation, evaluate, evaluate_death
from dtfuzz.sandbox.limits import HANG_SECONDS
from dtfuzz.sandbox.prepare import Prepared, prepare
from dtfuzz.sandbox.protocol import Death, Marker, Request, Stage
from dtfuzz.targets import registry
from dtfuzz.targets.base import CompileFailure, Lowered, Target, Unit, Unsupported
from dtfuzz.targets.dynamo import explain

MAX_DEADLY_SETS = 16


@dataclass
class Trial:
    hang_seconds: ClassVar[float] = HANG_SECONDS
    number: int
    seed: int
    program: Program
    target: Target
    request: Request
    guide: Guide
    verbatim: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)  # the campaign's, for Inductor
    lowered: Lowered | None = None
    failure: CompileFailure | Unsupported | None = None
    code: frozenset[str] = frozenset()
    aimed: frozenset[str] = frozenset()  # reached while it was compiled
    decisions: frozenset[str] = frozenset()
    seconds: float = 0.0  # of CPU time, that drawing and compiling it took
    _deadly: set[int] = field(default_factory=set, init=False)
    _tensors: triggers.Tensors | None = field(default=None, init=False)

    def suits_device(self) -> bool:
        """False if eager runs the program on the CPU only."""
        if self.target.device == "cpu" or isinstance(self._prepared, Prepared):
            return True
        return bool(registry.trouble_with(self.target.device))  # which is then written up

    def unit(self, marker: Marker) -> Unit:
        """What the target is to compile. Raises Unsupported."""
        marker.move(self.number, Stage.EAGER)
        if isinstance(self._prepared, Unsupported):
            raise self._prepared
        unit = self._prepared.unit(self.target.device, self.program.options | dict(self.options))
        marker.move(self.number, Stage.LOWER)
        return unit

    def run(self, marker: Marker) -> Outcome:
        """Evaluate the program, once `lowered` or `failure` is set."""
        marker.move(self.number, Stage.EAGER)
        code = self.failure or self.lowered
        assert code
        if isinstance(self._prepared, Unsupported):
            build = Build(self._prepared, None)
        else:
            build = Build(code, self._prepared.method)
        conditions = replace(
            self._conditions(),
            around_eager=partial(self._around_eager, marker),
            around_compiled=partial(self._around_compiled, marker),
        )
        return self._outcome(evaluate(self.program, self.target, conditions, build))

    def give_up_set(self, input_set: int) -> bool:
        """Leave out a set that kills eager, as INT_MIN / -1 does. False if too many have."""
        is_new = input_set not in self._deadly
        self._deadly.add(input_set)
        return is_new and len(self._deadly) <= MAX_DEADLY_SETS

    def write_up(self, death: Death) -> Outcome:
        """The outcome of a program whose process died."""
        stage = death.position.stage
        hung = death.code in (None, -signal.SIGPROF) and not death.poison
        how = "does not finish" if hung else f"dies of {describe_exit(death.code or 0)}"
        how = f"breaks the device: {death.poison}" if death.poison else how
        if stage is Stage.JUDGE and death.code == -signal.SIGABRT:
            stage, how = Stage.COMPILED, SPOILS_HEAP  # the allocator notices only later
        is_bug = hung or death.poison or is_fault(death.code or 0)
        if stage not in (Stage.LOWER, Stage.COMPILED) or not is_bug:
            reason = f"the {stage.name.lower()} stage {how}"
            return Outcome(self.number, self._result(Evaluation(unjudged(reason))))
        what = "the compiler" if stage is Stage.LOWER and not death.poison else "compiled code"
        judgement = bug(Kind.TIMEOUT if hung else Kind.CRASH, f"{what} {how}")
        n = None if stage is Stage.LOWER else death.position.input_set
        found = evaluate_death(self.program, self.target, self._conditions(), judgement, n)
        return self._outcome(found)

    def tensors(self) -> triggers.Tensors:
        if self._tensors is None:
            self._tensors = describe.tensors(self.program)
        return self._tensors

    def parts(self) -> tuple[Program, ...]:
        """One-op chains that may hold its bug: its own call, or what the compiler makes of it."""
        is_one_call = len(self.program.nodes) == 1 and not is_plain_chain(self.program)
        return (describe.respelt if is_one_call else describe.decomposed)(self.program)

    @property
    def _on_many_values(self) -> bool:
        return self.request.fuzzing and self.program.is_chain

    @cached_property
    def _prepared(self) -> Prepared | Unsupported:
        try:
            return prepare(self.program, self.target.device, self._on_many_values)
        except Unsupported as refusal:
            return refusal

    def _conditions(self) -> Conditions:
        effort = Effort.SEARCH if self.request.fuzzing else Effort.REDUCE
        effort = effort if self.target.patches_compiler else Effort.REPORT
        sets = []
        if self._on_many_values:
            types = triggers.types_of(self.tensors())
            avoid = self.guide.values_to_avoid(Seeded(self.seed), self.program, types)
            sets = values.input_sets(self.program, self.seed, avoid)
        # A new chain is a test of values. Programs of views and writes are drawn to test layouts.
        tries_equality = self.verbatim or not self.request.fuzzing
        return Conditions(effort, self.options, sets, self._deadly, tries_equality)

    @contextlib.contextmanager
    def _around_eager(self, marker: Marker, input_set: int) -> Iterator[None]:
        marker.move(self.number, Stage.EAGER, input_set)
        yield
        self._wait_if_cautious()

    @contextlib.contextmanager
    def _around_compiled(self, marker: Marker, input_set: int) -> Iterator[None]:
        marker.move(self.number, Stage.COMPILED, input_set)
        signal.setitimer(signal.ITIMER_PROF, self.hang_seconds)
        try:
            yield
            self._wait_if_cautious()
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
        marker.move(self.number, Stage.JUDGE)

    def _wait_if_cautious(self) -> None:
        """Raises if the call has broken the device, which leaves the marker on that call."""
        if self.request.cautious and self.target.device != "cpu":
            registry.require_device(self.target.device)

    def _outcome(self, evaluation: Evaluation) -> Outcome:
        """The result with its coverage while fuzzing, and otherwise with what describes a bug."""
        program, result = self.program, replace(self._result(evaluation), seconds=self.seconds)
        kernels = self.lowered.kernels if self.lowered else ()
        if self.request.fuzzing:
            # Only a chain tries its ops on many values.
            tried = cells(program, triggers.types_of(self.tensors()) if program.is_chain else {})
            aimed = self.aimed | probes.take()
            reached = Features(self.code, features(kernels), tried, aimed, self.decisions)
            return Outcome(self.number, replace(result, features=reached))
        if not result.hits:
            return Outcome(self.number, result)
        ops, launches = describe.aten_ops(program), self.lowered.launches if self.lowered else ()
        return Outcome(self.number, result, self.tensors(), kernels, ops, launches)

    def _result(self, evaluation: Evaluation) -> GraphResult:
        found, hits = evaluation.judgement, tuple(map(self._hit, evaluation.bugs))
        counts = evaluation.calls, found.elements, found.too_wide
        result = GraphResult(self._target_name, self.program, found.verdict, found.reason, *counts)
        return replace(result, hits=hits, order=self.number)

    def _hit(self, found: Bug) -> Hit:
        program, judgement, knowledge = found.program, found.judgement, self.request.knowledge
        familiar = False
        if knowledge:
            tensors = describe.tensors(program) if program.is_chain else {}
            failure = Failure(program, judgement, tensors)
            familiar = bool(known_in(self._target_name, knowledge, failure))
        return Hit(self._target_name, program, judgement, familiar, own_values=found.on_own_values)

    @property
    def _target_name(self) -> str:
        return str(self.target.name.kind)


def warm_up_oracle() -> None:
    """Load what torch loads at first use, or every forked run would load it again."""
    subject = Subject(lambda x: x.softmax(0), lambda n: (torch.ones(3, requires_grad=True),))
    eager, wrong = run_sets(subject.fn, subject, [0]), run_sets(torch.exp, subject, [0])
    rule(subject, eager, wrong, explain, samples=Effort.SEARCH.samples)
