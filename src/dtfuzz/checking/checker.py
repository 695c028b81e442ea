"""From one call and a way to compile it, to a verdict that names the op."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.repeatable import Arguments, RepeatableCall
from dtfuzz.checking import locate, steps
from dtfuzz.checking.comparison import ONLY_SET, CallPair, Function, Modes, prepare, repeats
from dtfuzz.checking.result import Activity, CheckResult, Phase, Suspect
from dtfuzz.errors import first_line
from dtfuzz.oracle.runs import Runs, rule
from dtfuzz.results.verdict import Judgement, Kind, Part, Verdict, unjudged
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, MachineFault, Target, Unsupported
from dtfuzz.targets.dynamo import explain

Message = Activity | CheckResult | Suspect
_ERRORS = (Kind.COMPILE_ERROR, Kind.CRASH)
_STRUCTURAL = (*_ERRORS, Kind.DTYPE, Kind.MISSING_ERROR)  # no random draw can explain these
_OUR_STAGES = (Phase.EAGER, Phase.JUDGING)
_OTHER_DRAWS = unjudged("it draws random numbers, and the compiled draws may not be eager's")
_FELL_BACK = "Dynamo compiled nothing and ran the function in eager"


@dataclass(frozen=True)
class Compiler:
    """How one function is compiled."""

    name: str  # of the target
    # The compiled function, given sample arguments; None from a target that only type-checks.
    build: Callable[[tuple[Any, ...]], Function | None]
    probe_target: Callable[[], Target]
    dynamic: bool
    options: Mapping[str, Any]
    # Dynamo runs the function's own graphs on its own tensors. Others do only a forward pass, and
    # hold copies of what it captures.
    through_dynamo: bool


class Checker:
    """Judges calls one after another, and tells `send` at every turn whose code is running."""

    def __init__(self, send: Callable[[Message], None]) -> None:
        self.send = send
        self.progress = Activity(Phase.FILE)
        self.watch = watch.Watch(self._on_compile)
        self.locates = True
        self._threads = torch.get_num_threads()

    def enter(self, stage: Phase) -> None:
        if stage is not self.progress.stage:
            self.begin(self.progress.target, self.progress.call, stage)

    def begin(self, target: str | None, call: int | None, stage: Phase = Phase.FILE) -> None:
        # Inductor writes other loops for one thread than users get, so the compiler keeps theirs.
        # The oracle's many small ops take several times longer on more than one.
        if stage in _OUR_STAGES and self.progress.stage not in _OUR_STAGES:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)
        elif stage not in _OUR_STAGES and self.progress.stage in _OUR_STAGES:
            torch.set_num_threads(self._threads)
        self.progress = Activity(stage, target, call)
        self.send(self.progress)

    def announce(self, judgement: Judgement, where: str | None = None) -> CheckResult:
        """A later verdict on a call replaces an earlier one."""
        result = CheckResult.of(judgement, self.progress.target, self.progress.call, where)
        self.send(result)
        return result

    def judge(
        self, fn: Function, arguments: Arguments, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> CheckResult:
        """`incoming` says, for each backward pass to try, whether its gradient is random."""
        result = None
        try:
            with self._prepared(fn, arguments, compiler, incoming[0]) as (pair, eager):
                return (result := self._judge(pair, eager, compiler, incoming))
        except MachineFault as fault:
            return self.announce(unjudged(f"this machine could not compile it: {fault}"))
        except Exception as error:
            if result and result.is_bug:
                return result  # nothing can be put back on a device that the bug has poisoned
            return self.announce(unjudged(f"dtfuzz cannot follow this call: {first_line(error)}"))
        finally:
            self.enter(Phase.FILE)

    def autopsy(self, fn: Function, arguments: Arguments, compiler: Compiler) -> None:
        with self._prepared(fn, arguments, compiler, False) as (pair, _):
            line = steps.record(pair.subject, ONLY_SET)
        with Modes().entered():
            for suspect in locate.suspects(line, self._prober(compiler)):
                self.send(suspect)

    @contextlib.contextmanager
    def _prepared(
        self, fn: Function, arguments: Arguments, compiler: Compiler, random_incoming_grad: bool
    ) -> Iterator[tuple[CallPair, Runs]]:
        modes = Modes.now()
        modes = replace(modes, grad=modes.grad and compiler.through_dynamo)
        self.enter(Phase.EAGER)
        with Modes().entered():
            repeatable = RepeatableCall(fn, arguments, backward=compiler.through_dynamo)
            with repeatable.open():
                yield prepare(repeatable, modes, random_incoming_grad)

    def _judge(
        self, pair: CallPair, eager: Runs, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> CheckResult:
        if obstacle := _obstacle(pair, eager, compiler):
            return self.announce(unjudged(obstacle))
        repeatable = pair.repeatable
        with watch.eager_random_numbers() if repeatable.is_random else contextlib.nullcontext():
            try:
                self.enter(Phase.COMPILING)
                compiled = compiler.build(repeatable.reset()[0])
            except (CompileFailure, Unsupported) as failure:
                compiled = _raising(failure)
            if compiled is None:
                return self.announce(Judgement(Verdict.MATCH, reason="type-checked, but not run"))
            judgement, error = self._pair(pair, eager, compiled, compiler)
            has_gradients = any(
                key[0] is Part.GRADIENT for r in eager.results.values() for key in r
            )
            for is_random in incoming[1:] if has_gradients and pair.modes.grad else ():
                if not judgement.is_bug:
                    pair = replace(pair, random_incoming_grad=is_random)
                    self.enter(Phase.EAGER)
                    eager = pair.eager()
                    again, error = self._pair(pair, eager, compiled, compiler)
                    judgement = max(judgement, again, key=lambda j: list(Verdict).index(j.verdict))
        # Results differ, but the oracle cannot tell why.
        is_open = judgement.verdict is Verdict.UNJUDGED and judgement.elements > 0
        if is_open or (judgement.is_bug and judgement.kind not in _STRUCTURAL):
            self.enter(Phase.EAGER)
            if not repeats(eager, pair.eager()):
                return self.announce(unjudged("eager itself gives another result each time"))
            if is_open or repeatable.is_random:
                return self._retried(pair, judgement if is_open else _OTHER_DRAWS, compiler)
        if not judgement.is_bug:
            return self.announce(judgement)
        return self._located(pair, judgement, error, compiler)

    def _pair(
        self, pair: CallPair, eager: Runs, compiled: Function, compiler: Compiler
    ) -> tuple[Judgement, Exception | None]:
        self.watch.graph_calls, self.watch.failures = 0, []
        self.enter(Phase.RUNNING)
        runs = pair.compiled(compiled)
        self.enter(Phase.JUDGING)
        if runs.results and self.watch.failures:
            runs = Runs({}, {ONLY_SET: self.watch.failures[0]})
        if runs.results and compiler.through_dynamo and not self.watch.graph_calls:
            return unjudged(_FELL_BACK), None
        if runs.errors and eager.errors:
            explain(runs.errors[ONLY_SET])  # a machine's fault is no agreement
            reason = f"both raise; eager: {first_line(eager.errors[ONLY_SET])}"
            return Judgement(Verdict.MATCH, reason=reason), None
        emulates = watch.emulates_casts(compiler.options)
        ruling = rule(pair.subject, eager, runs, explain, emulates_casts=emulates)
        return ruling.overall, runs.errors.get(ONLY_SET)

    def _located(
        self, pair: CallPair, judgement: Judgement, error: Exception | None, compiler: Compiler
    ) -> CheckResult:
        refusal = pair.repeatable.refusal
        where = pair.name(judgement.evidence) if judgement.evidence else None
        if error is not None:
            judgement = as_users(judgement, error)
        elif judgement.kind is Kind.MISSING_ERROR and refusal:
            reason = f"compiled returns where eager raises {judgement.reason}"
            judgement = replace(judgement, op=refusal.op, source=refusal.source, reason=reason)
        result = self.announce(judgement, where)
        if not self.locates:
            return result
        self.enter(Phase.JUDGING)
        with contextlib.suppress(Exception):  # the verdict stands without a place
            line = steps.record(pair.subject, ONLY_SET)
            vague = replace(judgement, source=judgement.source or locate.only_source(line))
            found = locate.locate(line, judgement, self._prober(compiler))
            result = self.announce(found or vague, where)
        return result

    def _retried(self, pair: CallPair, doubt: Judgement, compiler: Compiler) -> CheckResult:
        """A trace neither branches nor draws, so it may show a bug where the call could not."""
        result = self.announce(doubt)
        self.enter(Phase.JUDGING)
        with contextlib.suppress(Exception):  # the doubt stands
            line = steps.record(pair.subject, ONLY_SET)
            if found := self.locates and locate.first_bug(line, self._prober(compiler)):
                result = self.announce(found, "an intermediate result")
        return result

    def _prober(self, compiler: Compiler) -> locate.Prober:
        emulates = watch.emulates_casts(compiler.options)
        return locate.Prober(
            compiler.probe_target, compiler.dynamic, compiler.options, emulates, self.enter
        )

    def _on_compile(self, compiling: bool) -> None:
        if self.progress.stage in (Phase.COMPILING, Phase.RUNNING):
            self.enter(Phase.COMPILING if compiling else Phase.RUNNING)


def as_users(judgement: Judgement, error: Exception) -> Judgement:
    """An error's verdict with the user's line as its source, and the compiler's in its reason."""
    op, source = watch.named_in(error)
    reason = f"{judgement.reason} (in {judgement.source})" if judgement.source else judgement.reason
    return replace(judgement, op=op, source=source, reason=reason)


def _obstacle(pair: CallPair, eager: Runs, compiler: Compiler) -> str | None:
    repeatable, error = pair.repeatable, eager.errors.get(ONLY_SET)
    if error is not None:
        refusal = repeatable.refusal
        refused = refusal is not None and repr(refusal.error) == repr(error)
        # What torch lacks, or cannot reach from here, is not a refusal of the call's values.
        if not refused or isinstance(error, AssertionError | ImportError | OSError):
            return f"it fails in eager: {first_line(error)}"
    if repeatable.writes_captured and not compiler.through_dynamo:
        return f"it changes its own state, of which {compiler.name} keeps a copy"
    return None


def _raising(error: Exception) -> Function:
    def fail(*args: Any, **kwargs: Any) -> None:
        raise error

    return fail
