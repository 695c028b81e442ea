"""From one call and a way to compile it, to a verdict that names the op."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.modes import Modes
from dtfuzz.capture.observe import Results
from dtfuzz.capture.recording import Recording
from dtfuzz.capture.repeatable import Arguments, RepeatableCall
from dtfuzz.capture.trace import Trace, trace
from dtfuzz.checking import isolate, locate
from dtfuzz.checking.comparison import ONLY_SET, CallPair, Function, outputs_of, prepare, repeats
from dtfuzz.checking.compilers import Compiler
from dtfuzz.checking.leads import leads_for
from dtfuzz.checking.result import Activity, CheckResult, Leads, Phase, Suspect
from dtfuzz.checking.verdicts import CallVerdict, CompiledCall, decide
from dtfuzz.errors import first_line
from dtfuzz.oracle.depth.faults import Fault, if_possible
from dtfuzz.oracle.depth.spread import is_same
from dtfuzz.oracle.runs import Runs
from dtfuzz.results.verdict import Judgement, Kind, Part, Verdict, bug, unjudged
from dtfuzz.targets import taps, watch
from dtfuzz.targets.base import CompileFailure, MachineFault, Unsupported
from dtfuzz.targets.dynamo import explain, is_from_compiler

Message = Activity | CheckResult | Leads | Suspect
# Neither a random draw nor an eager that does not repeat itself can explain these.
_STRUCTURAL = (Kind.COMPILE_ERROR, Kind.CRASH, Kind.DTYPE, Kind.MISSING_ERROR)
_OUR_STAGES = (Phase.EAGER, Phase.JUDGING)
_FELL_BACK = "Dynamo compiled nothing and ran the function in eager"
_OTHER_DRAWS = unjudged("it draws random numbers, and this back end's draws cannot be seen")
_UNSEEN_DRAWS = "some kernels could not show their random draws, so what those feed went unchecked"
_NOT_REPEATED = "the same call, made just before on copies of its tensors, was right"


@dataclass(frozen=True)
class _Passed:
    """A repeat of a call that was judged to be right, and that the real call should equal."""

    pair: CallPair
    results: Results
    compiler: Compiler


class Checker:
    """Judges calls one after another, and tells `send` at every turn whose code is running."""

    def __init__(self, send: Callable[[Message], None], reduces: bool = False) -> None:
        """If the caller `reduces` bugs, each that is located is followed by its `Leads`."""
        self.send, self._reduces = send, reduces
        self._settings = watch.inductor_settings()
        self.progress = Activity(Phase.FILE)
        self.watch = watch.Watch(self._on_compile)
        self.locates = True
        self._threads = torch.get_num_threads()
        self._passed: _Passed | None = None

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

    def announce(self, judgement: Judgement, where: str | None = None, **more: Any) -> CheckResult:
        """A later verdict on a call replaces an earlier one."""
        result = CheckResult.of(judgement, self.progress.target, self.progress.call, where)
        self.send(result := replace(result, **more))
        return result

    def judge(
        self, fn: Function, arguments: Arguments, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> CheckResult:
        """`incoming` says, for each backward pass to try, whether its gradient is random."""
        result = self._passed = None
        try:
            with self._prepared(fn, arguments, compiler, incoming) as (pair, eager):
                return (result := self._judge(pair, eager, compiler, incoming))
        except MachineFault as fault:
            return self.announce(unjudged(f"this machine could not compile it: {fault}"))
        except Exception as error:
            if result and result.is_bug:
                return result  # nothing can be put back on a device that the bug has poisoned
            return self.announce(unjudged(f"dtfuzz cannot follow this call: {first_line(error)}"))
        finally:
            self.enter(Phase.FILE)

    def make_real_call(self, compiled: Function, arguments: Arguments) -> Any:
        """What the script gets is judged too, unless it equals the repeat that just passed."""
        passed, self._passed = self._passed, None
        args, kwargs = arguments
        if passed is None:
            self.enter(Phase.RUNNING)
            return compiled(*args, **kwargs)
        pair = replace(passed.pair, backward=False)
        pair.repeatable.outlive()
        self.enter(Phase.RUNNING)
        try:
            with taps.recording() as recording:
                returned = compiled(*args, **kwargs)
        except Exception as error:
            if is_from_compiler(error):
                self.announce(as_users(explain(error), error), remarks=(_NOT_REPEATED,))
            raise
        self.enter(Phase.JUDGING)
        with if_possible(), Modes().entered():
            real = pair.observed(returned, arguments)
            passed.compiler.earlier_outputs[:] = outputs_of(real)
            expected = {key: passed.results.get(key) for key in real}
            if not repeats(Runs({ONLY_SET: real}, {}), Runs({ONLY_SET: expected}, {})):
                with pair.repeatable.open():
                    self._judge_real(pair, real, recording, passed.compiler)
        return returned

    def locate_crash(self, fn: Function, arguments: Arguments, compiler: Compiler) -> None:
        with self._prepared(fn, arguments, compiler, (False,)) as (pair, _):
            line = _trace(pair)
            self._send_leads(pair, None, compiler)
        with Modes().entered():
            for suspect in locate.suspects(line, self._prober(compiler)):
                self.send(suspect)

    @contextlib.contextmanager
    def _prepared(
        self, fn: Function, arguments: Arguments, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> Iterator[tuple[CallPair, Runs]]:
        modes = Modes.now()
        modes = replace(modes, grad=modes.grad and compiler.through_dynamo)
        self.enter(Phase.EAGER)
        with Modes().entered():
            repeatable = RepeatableCall(fn, arguments, backward=compiler.through_dynamo)
            with repeatable.open():
                yield prepare(repeatable, modes, incoming)

    def _judge(
        self, pair: CallPair, eager: Runs, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> CheckResult:
        if obstacle := _obstacle(pair, eager, compiler):
            return self.announce(unjudged(obstacle))
        try:
            self.enter(Phase.COMPILING)
            with pair.modes.entered():
                compiled = compiler.build(pair.repeatable.reset()[0])
        except (CompileFailure, Unsupported) as failure:
            compiled = _raising(failure)
        if compiled is None:
            return self.announce(Judgement(Verdict.MATCH, reason="type-checked, but not run"))
        call, verdict = self._attempt(pair, eager, compiled, compiler)
        has_gradients = any(key[0] is Part.GRADIENT for r in eager.results.values() for key in r)
        for is_random in (
            incoming[1:] if has_gradients and pair.modes.grad and pair.is_short else ()
        ):
            if not verdict.judgement.is_bug:
                self.enter(Phase.EAGER)
                pair = replace(pair, random_incoming_grad=is_random)
                again = self._attempt(pair, pair.eager(), compiled, compiler)
                call, verdict = max((call, verdict), again, key=lambda tried: tried[1].rank)
        if not (pair.is_short or call.recording.has_taps):
            verdict = self._in_pieces(call, verdict, compiler)
        is_open = verdict.judgement.verdict is Verdict.UNJUDGED and verdict.judgement.elements > 0
        is_odd = verdict.judgement.is_bug and verdict.judgement.kind not in _STRUCTURAL
        if is_open or (is_odd and not verdict.is_inside):
            self.enter(Phase.EAGER)
            if not repeats(call.eager, call.pair.eager()):
                return self.announce(unjudged("eager itself gives another result each time"))
        if not verdict.judgement.is_bug:
            if call.compiled.results:
                self._passed = _Passed(pair, call.compiled.results[ONLY_SET], compiler)
            result = self.announce(verdict.judgement, remarks=verdict.remarks)
            if result.verdict is Verdict.ROUNDING and self.locates and not pair.is_short:
                with if_possible():
                    scalars = locate.rounded_scalars(_trace(pair), self._prober(compiler))
                    result = self.announce(verdict.judgement, remarks=(*result.remarks, *scalars))
            return result
        return self._located(call, verdict, compiler)

    def _in_pieces(
        self, call: CompiledCall, verdict: CallVerdict, compiler: Compiler
    ) -> CallVerdict:
        """A back end without taps has been judged only end to end, so compile each op alone too."""
        judgement, is_random = verdict.judgement, call.pair.repeatable.is_random
        if not verdict.is_about_values or not self.locates:
            return verdict
        self.announce(_OTHER_DRAWS if is_random else judgement)
        whole = Fault(judgement, trace=_trace(call.pair))
        if alone := isolate.isolated(whole, self._prober(compiler)):
            return CallVerdict(alone.judgement, alone)
        if judgement.is_bug:
            return CallVerdict(_OTHER_DRAWS) if is_random else verdict
        remarks = (
            *verdict.remarks,
            "the back end has no taps, but each op compiled alone is right",
        )
        return replace(verdict, remarks=remarks)

    def _attempt(
        self,
        pair: CallPair,
        eager: Runs,
        compiled: Function,
        compiler: Compiler,
        stores_draws: bool = True,
    ) -> tuple[CompiledCall, CallVerdict]:
        self.watch.graph_calls, self.watch.failures = 0, []
        # A CUDA graph is documented to reuse the memory of its outputs.
        earlier = [] if watch.replays_graphs(compiler.options) else compiler.earlier_outputs
        copies = [output.clone() for output in earlier]
        self.enter(Phase.RUNNING)
        with taps.recording(stores_draws) as recording:
            runs = pair.compiled(compiled)
        if recording.failed_with_draws and runs.errors:
            call, verdict = self._attempt(pair, eager, compiled, compiler, stores_draws=False)
            remarks = (_UNSEEN_DRAWS,) if call.compiled.results else ()
            return call, replace(verdict, remarks=(*verdict.remarks, *remarks))
        self.enter(Phase.JUDGING)
        if runs.results and self.watch.failures:
            runs = Runs({}, {ONLY_SET: self.watch.failures[0]})
        call = CompiledCall(pair, eager, runs, recording, compiled, compiler.through_dynamo)
        if runs.results and compiler.through_dynamo and not self.watch.graph_calls:
            return call, CallVerdict(unjudged(_FELL_BACK))
        if runs.results and not all(map(is_same, earlier, copies)):
            return call, CallVerdict(bug(Kind.ALIAS, "it overwrites an output of an earlier call"))
        if runs.errors and eager.errors:
            explain(runs.errors[ONLY_SET])  # a machine's fault is no agreement
            reason = f"both raise; eager: {first_line(eager.errors[ONLY_SET])}"
            return call, CallVerdict(Judgement(Verdict.MATCH, reason=reason))
        return call, decide(call, watch.emulates_casts(compiler.options), self._report)

    def _judge_real(
        self, pair: CallPair, real: Results, recording: Recording, compiler: Compiler
    ) -> None:
        eager = pair.eager()
        forward = {key: value for key, value in eager.results[ONLY_SET].items() if key in real}
        gradients = {k: v for k, v in eager.results[ONLY_SET].items() if k[0] is Part.GRADIENT}
        if forward.keys() == real.keys():
            call = CompiledCall(
                pair, eager, Runs({ONLY_SET: gradients | real}, {}), recording, None, False
            )
            verdict = decide(call, watch.emulates_casts(compiler.options), self._report)
            if verdict.judgement.is_bug and (verdict.is_inside or repeats(eager, pair.eager())):
                remarks = (_NOT_REPEATED, *verdict.remarks)
                self._located(call, replace(verdict, remarks=remarks), compiler)

    def _located(self, call: CompiledCall, verdict: CallVerdict, compiler: Compiler) -> CheckResult:
        pair, judgement, fault = call.pair, verdict.judgement, verdict.fault
        refusal, error = pair.repeatable.refusal, call.compiled.errors.get(ONLY_SET)
        where, module = (fault.where, fault.module) if fault and verdict.is_inside else (None, None)
        if where is None and judgement.evidence:
            where = pair.name(judgement.evidence, call.eager.results[ONLY_SET])
        if error is not None:
            judgement = as_users(judgement, error)
        elif judgement.kind is Kind.MISSING_ERROR and refusal:
            reason = f"compiled returns where eager raises {judgement.reason}"
            judgement = replace(judgement, op=refusal.op, source=refusal.source, reason=reason)
        result = self.announce(judgement, where, module=module, remarks=verdict.remarks)
        if not self.locates:
            return result
        self.enter(Phase.JUDGING)
        prober = self._prober(compiler)
        with if_possible():
            alone = fault if fault and fault.is_isolated else None
            if fault and fault.trace and not alone:
                alone = isolate.isolated(fault, prober)
            if alone and verdict.is_inside:
                judgement, where, module = alone.judgement, alone.where, alone.module
            elif not verdict.is_inside:
                judgement, step = _first_wrong(_trace(pair), judgement, alone or fault, prober)
                module = step.module
                fault = fault if fault and fault.trace and not fault.in_kernels else step
            result = self.announce(judgement, where, module=module, remarks=verdict.remarks)
            fault = alone or fault
        self.enter(Phase.JUDGING)
        self._send_leads(pair, fault, compiler)
        return result

    def _send_leads(self, pair: CallPair, fault: Fault | None, compiler: Compiler) -> None:
        if self._reduces:
            now = watch.inductor_settings()
            changed = {key: value for key, value in now.items() if value != self._settings.get(key)}
            with if_possible():
                self.send(leads_for(pair, fault, compiler, changed))

    def _prober(self, compiler: Compiler) -> locate.Prober:
        emulates = watch.emulates_casts(compiler.options)
        return locate.Prober(
            compiler.probe_target, compiler.dynamic, compiler.options, emulates, self.enter
        )

    def _report(self, detail: str) -> None:
        self.send(replace(self.progress, detail=detail))

    def _on_compile(self, compiling: bool) -> None:
        if self.progress.stage in (Phase.COMPILING, Phase.RUNNING):
            self.enter(Phase.COMPILING if compiling else Phase.RUNNING)


def _first_wrong(
    line: Trace, judgement: Judgement, fault: Fault | None, prober: locate.Prober
) -> tuple[Judgement, Fault]:
    """The judgement of a wrong result with its op, and where in `line` that op is."""
    inner = fault.judgement if fault else judgement
    judgement = replace(judgement, culprit=inner.culprit)
    # A rewrite has named its op already, and may need the whole call to happen at all.
    is_named = fault is not None and not fault.in_kernels and inner.op is not None
    found = None if is_named else locate.locate(line, judgement, prober)
    if found is None:
        source = judgement.source or inner.source or locate.only_source(line)
        found = replace(judgement, op=judgement.op or inner.op, source=source)
    for n, step in enumerate(line.steps):
        if (step.name, step.source) == (found.op, found.source):
            return found, Fault(found, module=step.place.module, trace=line, position=n)
    return found, fault or Fault(found)


def _trace(pair: CallPair) -> Trace:
    subject = pair.subject
    arguments = subject.arguments(ONLY_SET)
    return trace(subject, arguments, passed=arguments[:2])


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
