"""`evaluate(program, target)`: compile a program, run it in eager and compiled, and judge it.

It runs in the calling process, so a crashing kernel ends that process. `handle.Sandbox` calls it
in a child, through `trial.Trial`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from dtfuzz.capture.generators import state_of
from dtfuzz.capture.observe import Results, Subject
from dtfuzz.errors import first_line
from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.runnable import Values
from dtfuzz.oracle import exact, exactness
from dtfuzz.oracle.decide import decide, wrong_layout
from dtfuzz.oracle.depth.judge import Call
from dtfuzz.oracle.judge import Ruling
from dtfuzz.oracle.method import Effort, Size, choose_method
from dtfuzz.oracle.runs import Runs, never_ran, rule, run_sets
from dtfuzz.oracle.tape import simulating
from dtfuzz.program import edit
from dtfuzz.program.graph import GradMode, Program
from dtfuzz.results.switch import EAGERS_DRAWS
from dtfuzz.results.verdict import (
    COMPILER_HANGS,
    DRAWS_AGAIN,
    Blame,
    Judgement,
    Kind,
    Method,
    bug,
    unjudged,
)
from dtfuzz.sandbox import screening
from dtfuzz.sandbox.prepare import NOT_ON_DEVICE, on_calls, on_values, prepare
from dtfuzz.targets import taps, watch
from dtfuzz.targets.base import CompileFailure, Function, Lowered, Target, Unsupported
from dtfuzz.targets.dynamo import explain

Guard = Callable[[int], AbstractContextManager[object]]  # takes the number of an input set
_CPU_REFUSES = "the CPU's eager refuses it, and the simulated device's may not"


@dataclass(frozen=True)
class Conditions:
    """How a program is run. The defaults suit one program whose verdict will be reported."""

    effort: Effort = Effort.REPORT
    options: Mapping[str, Any] = field(default_factory=dict)  # they override the program's own
    value_sets: Sequence[Values] = ()  # for a chain, in place of its own values
    skipped: Collection[int] = ()  # value sets that are not to be run
    tries_equality: bool = True  # on a chain that passes, if it is exact on its own values
    around_eager: Guard = nullcontext  # entered around each call of that side
    around_compiled: Guard = nullcontext


@dataclass(frozen=True)
class Build:
    """What came of compiling a program."""

    code: Lowered | CompileFailure | Unsupported
    method: Method | None  # None if the program was refused before a method was chosen


@dataclass(frozen=True)
class Bug:
    program: Program  # its last call shows the bug
    judgement: Judgement
    on_own_values: bool = True


@dataclass(frozen=True)
class Evaluation:
    judgement: Judgement  # the most serious bug, if there is one
    bugs: tuple[Bug, ...] = ()
    calls: int = 0  # of the compiled function


def evaluate(
    program: Program,
    target: Target,
    conditions: Conditions | None = None,
    build: Build | None = None,
) -> Evaluation:
    """The verdict on `program`. Raises MachineFault if the machine cannot compile.

    A caller that compiles many programs in one batch passes each one's `build`.
    """
    conditions = conditions or Conditions()
    build = build or _compile(program, target, conditions)
    if build.method is None:
        assert isinstance(build.code, Exception)
        return Evaluation(explain(build.code))
    run = _Run(program, target, conditions, build.method)
    try:
        if isinstance(build.code, Exception):
            raise build.code
        compiled = build.code.load()
    except (CompileFailure, Unsupported) as failure:
        return run.uncompiled(explain(failure))
    if compiled is None:  # the target only type-checks
        return run.uncompiled(None)
    # The oracle asks whether products may use TF32.
    with runnable.switched(program), simulating(target.name.is_simulated):
        return run.judge(runnable.caller(program, compiled))


def evaluate_death(
    program: Program,
    target: Target,
    conditions: Conditions,
    judgement: Judgement,
    input_set: int | None,
) -> Evaluation:
    """The verdict on a program that crashed or hung, on an input set or (None) while compiling.

    It uses only the CPU, since the device may be broken.
    """
    try:
        method = choose_method(program, bool(conditions.value_sets))
    except exactness.Unjudgeable as error:
        return Evaluation(unjudged(f"it has no single right answer: {error}"))
    return _Run(program, target, conditions, method).died(judgement, input_set)


def _compile(program: Program, target: Target, conditions: Conditions) -> Build:
    method = None
    try:
        prepared = prepare(program, target.device, bool(conditions.value_sets))
        method = prepared.method
        unit = prepared.unit(target.device, program.options | dict(conditions.options))
        with runnable.grad_mode(program):
            lowered = target.lower(unit)
    except (CompileFailure, Unsupported) as failure:
        return Build(failure, method)
    target.link()
    return Build(lowered, method)


@dataclass(frozen=True)
class _Run:
    """One program's runs. Under equality its input sets are its calls, and otherwise its values."""

    program: Program
    target: Target
    conditions: Conditions
    method: Method

    def judge(self, compiled_fn: Function) -> Evaluation:
        found = self._judge_by_method(compiled_fn)
        if self.program.bitwise and not found.bugs:
            return self._judge_bits(compiled_fn) or found
        return found

    def _judge_bits(self, compiled_fn: Function) -> Evaluation | None:
        subject = self._subject(self.target.device)
        eager = self._eager(subject).results
        compiled = run_sets(compiled_fn, subject, eager, self.conditions.around_compiled).results
        for n, results in compiled.items():
            if found := exact.value_difference(eager[n], results, bitwise=True):
                return self._concluded(_only(found, n), len(compiled))
        return None

    def _judge_by_method(self, compiled_fn: Function) -> Evaluation:
        if self.program.is_chain:
            return self._judge_chain(compiled_fn)
        if self.method is Method.EQUALITY:
            return self._judge_calls(compiled_fn)
        with taps.hooked() if self.target.patches_compiler else nullcontext():
            return self._concluded(_only(self._judge_last_call(compiled_fn), 0), 1)

    def uncompiled(self, failure: Judgement | None) -> Evaluation:
        """The verdict where there is no code to run. A compiler may refuse what eager refuses."""
        if failure and not failure.is_bug and not self.program.is_chain:
            return Evaluation(failure)
        subject = self._subject(self.target.device)
        eager = self._eager(subject)
        if not eager.results:
            return self._refused(eager)
        if failure is None:
            return self._concluded(rule(subject, eager, Runs({}, {}), explain), 0)
        n = self._default_set if self.method is Method.EQUALITY else min(eager.results)
        return self._concluded(_only(failure, n), 0)

    def died(self, judgement: Judgement, input_set: int | None) -> Evaluation:
        n = input_set if input_set is not None and input_set in self._numbers else self._default_set
        subject = self._subject("cpu")
        if not run_sets(subject.fn, subject, [n]).results:
            return Evaluation(unjudged("eager refuses what kills the compiled"), calls=n)
        return self._concluded(_only(judgement, n), n)

    @property
    def _default_set(self) -> int:
        """The input set that stands for the program as it was given."""
        return len(self.program.earlier) if self.method is Method.EQUALITY else 0

    def _subject(self, device: str) -> Subject:
        if self.method is Method.EQUALITY:
            return on_calls(self.program, device)
        return on_values(self.program, device, self._value_sets)

    def _concluded(self, ruling: Ruling, calls: int) -> Evaluation:
        if ruling.overall.kind is Kind.TIMEOUT and watch.tunes(self._options):
            return Evaluation(unjudged("autotuning did not end within the time limit"), (), calls)
        if self.target.name.is_simulated and (why := self._beyond_simulator(ruling.overall)):
            return Evaluation(unjudged(why), (), calls)
        bugs = tuple(self._bug(n, judgement) for n, judgement in ruling.bugs)
        return Evaluation(self._with_method(ruling.overall), bugs, calls)

    def _beyond_simulator(self, found: Judgement) -> str | None:
        """Why a bug may come from standing in for the device."""
        if found.blame is Blame.EAGER:
            return "the CPU's eager is the wrong side, which says nothing of the device's"
        if found.kind is Kind.TIMEOUT and found.reason != COMPILER_HANGS:
            return "its kernels take too long to simulate"
        if found.kind is Kind.STRIDE and self.method is not Method.EQUALITY:
            return "its strides differ from those of the CPU's eager, as the device's may"
        return None

    def _judge_chain(self, compiled_fn: Function) -> Evaluation:
        """Only the range knows the sign of a zero, and only equality who shares memory."""
        by_equality, by_range = (replace(self, method=m) for m in (Method.EQUALITY, Method.RANGE))
        if self.method is Method.EQUALITY:
            found = by_equality._judge_calls(compiled_fn)
            return found if found.bugs else by_range._judge_values(compiled_fn)
        found = by_range._judge_values(compiled_fn)
        if self.conditions.tries_equality and not (found.bugs or self.conditions.skipped):
            with suppress(exactness.Unjudgeable):
                if exactness.is_exact(self.program):
                    again = by_equality._judge_calls(compiled_fn)
                    return again if again.bugs else found
        return found

    def _judge_values(self, compiled_fn: Function) -> Evaluation:
        """Hold the results for each set of values to their legal range."""
        subject = self._subject(self.target.device)
        eager = self._eager(subject)
        if not eager.results and not self._knows_errors:
            return self._refused(eager)
        compiled = run_sets(compiled_fn, subject, self._numbers, self.conditions.around_compiled)
        samples, emulates = self.conditions.effort.samples, watch.emulates_casts(self._options)
        ruling = rule(subject, eager, compiled, explain, emulates_casts=emulates, samples=samples)
        return self._concluded(ruling, len(self._numbers))

    def _judge_calls(self, compiled_fn: Function) -> Evaluation:
        """Make each of the program's calls, and hold its results equal to eager's."""
        subject = self._subject(self.target.device)
        eager = self._eager(subject)
        if not eager.results:
            return self._refused(eager)
        compiled = run_sets(compiled_fn, subject, self._numbers, self.conditions.around_compiled)
        every_call, layouts = self.conditions.effort is Effort.SEARCH, self.target.keeps_layouts
        ruling = exact.rule(subject, compiled_fn, eager, compiled, explain, every_call, layouts)
        return self._concluded(ruling, len(self._numbers))

    def _judge_last_call(self, compiled_fn: Function) -> Judgement:
        """Record the compiled call through its taps, and have it decided as `check` would."""
        device, generator = self.target.device, torch.device(self.target.device)
        subject = _seeded(self._subject(device))
        torch.manual_seed(0)
        unused = state_of(generator)
        states: list[torch.Tensor] = []  # after each forward pass: a backward one may draw again

        def noting(fn: Function, *args: Any) -> Any:
            results = fn(*args)
            states.append(state_of(generator))
            return results

        noted = partial(noting, subject.fn)
        eager = run_sets(noted, subject, self._numbers, self.conditions.around_eager)
        if not eager.results:
            causes = map(first_line, eager.errors.values())
            return unjudged(": ".join(["eager refuses it", *causes]))
        is_random = not torch.equal(states[0], unused)
        draws_once = torch.equal(states[0], state_of(generator))
        with taps.recording() as recording:
            noted = partial(noting, compiled_fn)
            compiled = run_sets(noted, subject, [0], self.conditions.around_compiled)
        if compiled.errors:
            return explain(compiled.errors[0])
        draws_again = draws_once and not torch.equal(states[1], state_of(generator))
        draws_alike = self._options.get(EAGERS_DRAWS[0]) and torch.equal(*states)

        def traced() -> Results | None:
            with taps.without_backend():
                return run_sets(compiled_fn, subject, [0]).results.get(0)

        call = Call(
            _seeded(_replayable(self.program, subject, device)),
            Size.of(self.program),
            eager.results[0],
            compiled.results[0],
            recording,
            traced,
            is_random,
            watch.emulates_casts(self._options),
            self.conditions.effort,
            bool(draws_alike),
        )
        found = decide(call).judgement
        if draws_again and not found.is_bug and not self.target.patches_compiler:
            found = bug(Kind.VALUE, DRAWS_AGAIN)  # all that the public API shows of it
        if self.target.keeps_layouts and not found.is_bug:
            found = wrong_layout(call) or found
        elements = sum(value.numel() for value in call.eager.values() if torch.is_tensor(value))
        return replace(found, elements=elements)

    def _eager(self, subject: Subject) -> Runs:
        eager = run_sets(subject.fn, subject, self._numbers, self.conditions.around_eager)
        return eager if self._knows_errors else Runs(eager.results, {})

    @property
    def _knows_errors(self) -> bool:
        """Only the CPU's code is held to eager's errors.

        A device gets the sets that the CPU has taken, so an error there is a limit of its kernels.
        A simulator's errors are the CPU's, which checks scalars and divisors that a device takes.
        """
        return self.target.device == "cpu" and not self.target.name.is_simulated

    def _refused(self, eager: Runs) -> Evaluation:
        reason = _CPU_REFUSES if self.target.name.is_simulated else NOT_ON_DEVICE
        return Evaluation(never_ran(eager) if self._knows_errors else unjudged(reason))

    @cached_property
    def _value_sets(self) -> Sequence[Values]:
        if not self.program.is_chain:
            return [{}]
        return self.conditions.value_sets or [values.own_set(self.program)]

    @cached_property
    def _numbers(self) -> list[int]:
        """The input sets to run."""
        is_exact = self.method is Method.EQUALITY
        count = len(self.program.calls if is_exact else self._value_sets)
        numbers = [n for n in range(count) if n not in self.conditions.skipped]
        if self.target.device != "cpu" and self.program.is_chain and not is_exact:
            return screening.accepted(self.program, self._subject("cpu"), numbers)
        return numbers

    @property
    def _options(self) -> dict[str, Any]:
        return self.program.options | dict(self.conditions.options)

    def _bug(self, n: int, judgement: Judgement) -> Bug:
        program, judgement = self.program, self._with_method(judgement)
        if self.method is not Method.EQUALITY:
            return Bug(runnable.with_values(program, self._value_sets[n]), judgement, n == 0)
        if n < len(program.earlier):  # it is the last call that counts, so this one is made again
            program = edit.with_calls(program, [*program.calls, program.calls[n]])
        return Bug(program, judgement)

    def _with_method(self, judgement: Judgement) -> Judgement:
        return replace(judgement, method=judgement.method or self.method)


def _replayable(program: Program, subject: Subject, device: str) -> Subject:
    """The subject under `no_grad` in place of `inference_mode`.

    Under `inference_mode` the oracle gets composite ops whole, and has no bounds for them.
    """
    if program.grad_mode is not GradMode.INFERENCE:
        return subject
    return on_values(replace(program, grad_mode=GradMode.NO_GRAD), device)


def _seeded(subject: Subject) -> Subject:
    """Each of its calls draws the same random numbers."""

    def arguments(n: int) -> tuple[Any, ...]:
        torch.manual_seed(0)
        return subject.arguments(n)

    return replace(subject, arguments=arguments)


def _only(judgement: Judgement, input_set: int) -> Ruling:
    return Ruling(judgement, ((input_set, judgement),) if judgement.is_bug else ())
