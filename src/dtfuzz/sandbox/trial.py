"""One graph's way through the sandbox: lower it, run it on its input sets, judge it."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import psutil
import torch

from dtfuzz.capture.observe import Subject, observe
from dtfuzz.coverage import probes
from dtfuzz.coverage.cells import cells
from dtfuzz.findings.outcome import Outcome
from dtfuzz.findings.resolve import known_in
from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.parts import parts
from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.runnable import Values
from dtfuzz.kernels.features import features
from dtfuzz.oracle import exact, exactness
from dtfuzz.oracle.judge import FILING_SAMPLES, SEARCH_SAMPLES, Ruling
from dtfuzz.oracle.record import record
from dtfuzz.oracle.runs import Runs, never_ran, rule, run_sets
from dtfuzz.oracle.tape import Untraceable
from dtfuzz.program import edit
from dtfuzz.program.graph import Genre, Program
from dtfuzz.reduce.failure import Failure
from dtfuzz.results import triggers
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import Features, GraphResult
from dtfuzz.results.verdict import Judgement, Kind, Method, bug, unjudged
from dtfuzz.sandbox import deep, screening
from dtfuzz.sandbox.child import FAULTS, describe_exit
from dtfuzz.sandbox.protocol import Death, Marker, Request, Stage
from dtfuzz.targets import registry, watch
from dtfuzz.targets.base import CompileFailure, Function, Lowered, Target, Unit, Unsupported
from dtfuzz.targets.decompose import after_dynamo, decomposed_calls
from dtfuzz.targets.dynamo import explain

# CPU time, so that a busy machine cannot fake a hang. A call takes under a millisecond, or a few
# seconds if a graph break makes it compile.
HANG_SECONDS = 6
MAX_DEADLY_SETS = 16
_ALWAYS_FITS = 2**30  # bytes
_NOT_ON_DEVICE = "eager cannot run it on this device"
_PLUMBING = {"_to_copy", "copy", "clone", "ones", "zeros", "zeros_like", "empty", "empty_like"}


@dataclass
class Trial:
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
        try:
            return self.target.device == "cpu" or bool(self._example)
        except Unsupported:
            return bool(registry.trouble_with(self.target.device))  # which is then written up

    def unit(self, marker: Marker) -> Unit:
        program, device = self.program, self.target.device
        marker.move(self.number, Stage.EAGER)
        if missing := runnable.missing_op(program):
            raise Unsupported(
                f"no op is called {missing}: pass the file that defines it as --setup"
            )
        calls = runnable.calls(self._example, device)
        marker.move(self.number, Stage.LOWER)
        fn = runnable.load(program, device)
        arguments = [call[: len(program.arguments)] for call in calls]
        return Unit(fn, arguments, program.dynamic, self._options, program, program.fullgraph)

    def run(self, marker: Marker) -> Outcome:
        marker.move(self.number, Stage.EAGER)
        sets = self._input_sets()
        if isinstance(self.failure, Unsupported) and self.program.genre is not Genre.OPS:
            return self._outcome(Ruling(explain(self.failure)), sets, 0)
        subject = self._subject(sets, self.target.device)
        numbers = [n for n in range(len(sets)) if n not in self._deadly]

        @contextlib.contextmanager
        def noting(n: int) -> Iterator[None]:
            marker.move(self.number, Stage.EAGER, n)
            yield
            self._wait_if_cautious()

        if self.target.device != "cpu" and self.program.genre is Genre.OPS:
            numbers = screening.accepted(self.program, self._subject(sets, "cpu"), numbers)
        eager = run_sets(subject.fn, subject, numbers, noting)
        if self.target.device != "cpu":
            # The CPU has taken these sets, so an error here is a limit of the device's kernels.
            eager = Runs(eager.results, {})
            if not eager.results:
                return self._outcome(Ruling(unjudged(_NOT_ON_DEVICE)), sets, 0)
        try:
            compiled_fn = self._compiled()
        except (CompileFailure, Unsupported) as failure:
            # A program that eager refuses may be refused at compile time too.
            judgement = explain(failure) if eager.results else never_ran(eager)
            shown = len(sets) - 1 if self._is_exact else min(eager.results, default=0)
            return self._outcome(
                Ruling(judgement, ((shown, judgement),) if judgement.is_bug else ()), sets, 0
            )
        compiled, watched = Runs({}, {}), partial(self._watched, marker)
        emulates_casts = watch.emulates_casts(self._options)
        if compiled_fn is not None:  # a compiled module has no truth value
            compiled_fn = runnable.caller(self.program, compiled_fn)
        if compiled_fn is not None and self.program.genre is Genre.BLOCKS:
            is_hasty = self.target.patches_compiler and not self.request.fuzzing
            call = deep.ModelCall(
                self.program, self.target, subject, compiled_fn, emulates_casts, is_hasty
            )
            return self._outcome(call.rule(watched), sets, 1)
        if compiled_fn is not None:
            compiled = run_sets(compiled_fn, subject, numbers, watched)
        if self._is_exact and compiled_fn is not None:
            ruling = exact.rule(
                subject,
                compiled_fn,
                eager,
                compiled,
                explain,
                self.request.fuzzing,
                self.target.keeps_layouts,
            )
        else:
            samples = SEARCH_SAMPLES if self.target.patches_compiler else FILING_SAMPLES
            ruling = rule(
                subject, eager, compiled, explain, emulates_casts=emulates_casts, samples=samples
            )
        return self._outcome(ruling, sets, len(compiled.results) + len(compiled.errors))

    def give_up_set(self, input_set: int) -> bool:
        """Leave out a set that kills eager, as INT_MIN / -1 does. False if too many have."""
        is_new = input_set not in self._deadly
        self._deadly.add(input_set)
        return is_new and len(self._deadly) <= MAX_DEADLY_SETS

    def write_up(self, death: Death) -> Outcome:
        """The outcome of a graph whose process died."""
        stage, n = death.position.stage, death.position.input_set
        hung = death.code in (None, -signal.SIGPROF) and not death.poison
        how = "does not finish" if hung else f"dies of {describe_exit(death.code or 0)}"
        how = f"breaks the device: {death.poison}" if death.poison else how
        is_fault = hung or death.poison or -(death.code or 0) in FAULTS
        if stage not in (Stage.LOWER, Stage.COMPILED) or not is_fault:
            reason = unjudged(f"the {stage.name.lower()} stage {how}")
            result = GraphResult(self._target_name, self.program, reason.verdict, reason.reason)
            return Outcome(self.number, replace(result, order=self.number))
        what = "the compiler" if stage is Stage.LOWER and not death.poison else "compiled code"
        judgement = bug(Kind.TIMEOUT if hung else Kind.CRASH, f"{what} {how}")
        sets = (
            self._input_sets()
            if n or self.program.genre is not Genre.OPS
            else [values.own_set(self.program)]
        )
        n = len(sets) - 1 if self._is_exact and stage is Stage.LOWER else n
        subject = self._subject(sets, "cpu")
        if not run_sets(subject.fn, subject, [n]).results:
            return self._outcome(Ruling(unjudged("eager refuses what kills the compiled")), sets, n)
        return self._outcome(Ruling(judgement, ((n, judgement),)), sets, n)

    def tensors(self) -> triggers.Tensors:
        if self._tensors is None:
            self._tensors = _tensors(self.program)
        return self._tensors

    def parts(self) -> tuple[Program, ...]:
        """The other ops that the compiler makes of this program's, each with its operands."""
        subject = self._subject([values.own_set(self.program)], "cpu")
        fn, args = after_dynamo(subject.fn, subject.arguments(0))

        def observed(*args: Any) -> list[Any]:
            return list(observe(fn, args, False).values())

        own = set(map(triggers.plain_op, self.program.nodes))
        return tuple(p for p in parts(decomposed_calls(observed, args)) if own.isdisjoint(p.ops))

    @property
    def _options(self) -> dict[str, Any]:
        return self.program.options | dict(self.options)

    @property
    def _target_name(self) -> str:
        return str(self.target.name.kind)

    @property
    def _is_exact(self) -> bool:
        """Its input sets are then its calls, in order."""
        return self.program.genre is Genre.MEMORY

    @cached_property
    def _example(self) -> Program:
        """What to compile it on. That runs it, so the values must not poison a GPU's context."""
        example, device = self.program, self.target.device
        if self._is_exact:
            is_drawn = self.request.fuzzing and not self.verbatim  # and so certified already
            if not is_drawn and (objection := exactness.objection(example)):
                raise Unsupported(f"it has no single right answer: {objection}")
            if not _has_room(example, device):
                raise Unsupported("the device has no room for it")
        elif example.genre is not Genre.OPS:
            if not graphs.eager_accepts(example, as_it_is=True):
                raise Unsupported("eager refuses it on the CPU")
        elif (example.earlier or device != "cpu") and not graphs.eager_accepts(example):
            raise Unsupported("eager refuses it on the CPU")
        elif device != "cpu":
            on_cpu = self._subject([values.own_set(example)], "cpu")
            if example.earlier or not screening.accepted(example, on_cpu, [0]):
                example = graphs.with_plain_values(example)
        if device != "cpu" and (
            not graphs.eager_accepts(example, device, as_it_is=True)
            or registry.trouble_with(device)
        ):
            raise Unsupported(_NOT_ON_DEVICE)
        return example

    def _compiled(self) -> Function | None:
        if self.failure:
            raise self.failure
        assert self.lowered
        return self.lowered.load()

    @contextlib.contextmanager
    def _watched(self, marker: Marker, input_set: int) -> Iterator[None]:
        marker.move(self.number, Stage.COMPILED, input_set)
        signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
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

    def _input_sets(self) -> list[Values]:
        if self.program.genre is not Genre.OPS:
            return [{}] * (len(self.program.calls) if self._is_exact else 1)
        if not self.request.fuzzing:
            return [values.own_set(self.program)]
        types = triggers.types_of(self.tensors())
        avoid = self.guide.values_to_avoid(Seeded(self.seed), self.program, types)
        return values.input_sets(self.program, self.seed, avoid)

    def _subject(self, sets: list[Values], device: str) -> Subject:
        program = self.program
        fn = runnable.caller(program, runnable.load(program, device))
        if self._is_exact:
            calls = [replace(program, inputs=call, earlier=()) for call in program.calls]
            return Subject(fn, lambda n: runnable.arguments(calls[n], device))
        if device != "cpu":
            # One transfer for each input: every wait on a shared GPU costs a turn of its time.
            movable = [t.name for t in self.program.tensors if t.name in sets[0] and not t.on_cpu]
            moved = {name: torch.stack([s[name] for s in sets]).to(device) for name in movable}
            sets = [{**s, **{name: moved[name][n] for name in movable}} for n, s in enumerate(sets)]
        return Subject(
            fn,
            lambda n: runnable.arguments(self.program, device, sets[n]),
            self.program.random_incoming_grad,
        )

    def _outcome(self, ruling: Ruling, sets: list[Values], ran: int) -> Outcome:
        if ruling.overall.kind is Kind.TIMEOUT and watch.tunes(self._options):
            ruling = Ruling(unjudged("autotuning did not end within the time limit"))
        overall, kernels = ruling.overall, self.lowered.kernels if self.lowered else ()
        hits = tuple(self._hit(sets, n, judgement) for n, judgement in ruling.bugs)
        counts = ran, overall.elements, overall.too_wide
        result = GraphResult(
            self._target_name, self.program, overall.verdict, overall.reason, *counts
        )
        result = replace(result, hits=hits, order=self.number)
        if self.request.fuzzing:
            is_chain = self.program.genre is Genre.OPS  # only those try an op on many values
            tried = cells(self.program, triggers.types_of(self.tensors()) if is_chain else {})
            aimed = self.aimed | probes.take()
            reached = Features(self.code, features(kernels), tried, aimed, self.decisions)
            return Outcome(self.number, replace(result, features=reached, seconds=self.seconds))
        if not hits:
            return Outcome(self.number, result)
        return Outcome(self.number, result, self.tensors(), kernels, self._aten_ops(sets))

    def _hit(self, sets: list[Values], n: int, judgement: Judgement) -> Hit:
        program = runnable.with_values(self.program, sets[n])
        methods = {Genre.MEMORY: Method.EQUALITY, Genre.OPS: Method.RANGE}
        judgement = replace(judgement, method=methods.get(program.genre, Method.DEPTH))
        if self._is_exact and n < len(program.earlier):
            # It is the last call that counts, so the one that went wrong is made again.
            program = edit.with_calls(program, [*program.calls, program.calls[n]])
        tensors = _tensors(program) if program.genre is Genre.OPS else {}
        knowledge, failure = self.request.knowledge, Failure(program, judgement, tensors)
        familiar = bool(knowledge and known_in(self._target_name, knowledge, failure))
        return Hit(
            self._target_name, program, judgement, familiar, own_values=n == 0 or self._is_exact
        )

    def _aten_ops(self, sets: list[Values]) -> tuple[str, ...]:
        if exactness.scaled_down(self.program) != self.program:
            return ()
        try:
            steps = record(self._subject(sets, "cpu"), len(sets) - 1).steps
        except (Untraceable, RuntimeError, IndexError, ValueError, TypeError, ArithmeticError):
            return ()
        return tuple(dict.fromkeys(s.kernel_name for s in steps if s.name not in _PLUMBING))


def _tensors(program: Program) -> triggers.Tensors:
    is_huge = exactness.scaled_down(program) != program
    return {t.name: t for t in program.tensors} | (
        {} if is_huge else runnable.intermediates(program)
    )


def _has_room(program: Program, device: str) -> bool:
    """Both sides hold the inputs and, at worst, a result of twice that size for each statement."""
    sizes = [tensor.numel * tensor.dtype.bits // 8 for tensor in program.tensors]
    needed = 2 * (sum(sizes) + 2 * max(sizes) * len(program.nodes))
    if needed < _ALWAYS_FITS:
        return True
    return needed < (
        psutil.virtual_memory().available
        if device == "cpu"
        else torch.get_device_module(device).mem_get_info(device)[0]
    )


def warm_up_oracle() -> None:
    """Load what torch loads at first use, or every forked run would load it again."""
    subject = Subject(lambda x: x.softmax(0), lambda n: (torch.ones(3, requires_grad=True),))
    wrong = run_sets(torch.exp, subject, [0])
    rule(subject, run_sets(subject.fn, subject, [0]), wrong, explain, samples=SEARCH_SAMPLES)
