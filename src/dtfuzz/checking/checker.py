"""From one call and a way to compile it, to a verdict that names the op."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.capture.intercept import Function
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.observe import Results, backward_under
from dtfuzz.capture.recording import Recording
from dtfuzz.capture.repeatable import Arguments, RepeatableCall
from dtfuzz.checking import locate
from dtfuzz.checking.comparison import (
    ONLY_SET,
    CallPair,
    CompiledCall,
    outputs_of,
    prepare,
    repeats,
    returned_tensors,
)
from dtfuzz.checking.compilers import Compiler, as_users, cannot_follow, explained, failure_of
from dtfuzz.checking.leads import leads_for
from dtfuzz.checking.locate import Prober
from dtfuzz.checking.result import Activity, CheckResult, EndOfScript, Leads, Phase, Suspect
from dtfuzz.errors import first_line
from dtfuzz.oracle.depth.faults import Fault
from dtfuzz.oracle.depth.judge import Decision
from dtfuzz.oracle.depth.spread import is_same
from dtfuzz.oracle.runs import Runs
from dtfuzz.results.verdict import Judgement, Kind, Method, Part, Verdict, bug, unjudged
from dtfuzz.targets import taps, watch
from dtfuzz.targets.base import CompileFailure, MachineFault, Unsupported
from dtfuzz.targets.dynamo import explain, is_from_compiler
from dtfuzz.targets.private.isolation import Unrepeatable, unobserved
from dtfuzz.targets.private.swallowed import if_possible

Message = Activity | CheckResult | Leads | Suspect
# Neither a random draw nor an eager that does not repeat itself can explain these.
_STRUCTURAL = (Kind.COMPILE_ERROR, Kind.CRASH, Kind.DTYPE, Kind.MISSING_ERROR)
_OUR_STAGES = (Phase.EAGER, Phase.JUDGING)
FELL_BACK = "Dynamo compiled nothing and ran the function in eager"
_UNSEEN_DRAWS = "some kernels could not show their random draws, so what those feed went unchecked"
_RIGHT_ALONE = "the back end has no taps, but each op compiled alone is right"
_NOT_REPEATED = "the same call, made just before on copies of its tensors, was right"
_OUTSIDE_AUTOCAST = (
    "the backward pass ran outside autocast, but was compiled to run inside it; "
    'set torch._functorch.config.backward_pass_autocast = "off"'
)
_NOT_REFUSALS = (AssertionError, ImportError, OSError, MemoryError, torch.OutOfMemoryError)


@dataclass(frozen=True)
class _Passed:
    """A repeat of a call that was judged to be right, and that the real call should equal."""

    pair: CallPair
    results: Results
    compiler: Compiler


class Checker:
    """Judges calls one after another, and tells `send` at every turn whose code is running."""

    def __init__(
        self, send: Callable[[Message], None], reduces: bool, crashed: Activity | None = None
    ) -> None:
        """If the caller `reduces` bugs, each that is located is followed by its `Leads`.

        Given the call in which an earlier process `crashed` or hung, it only seeks that one's op.
        """
        self.send, self._reduces, self._crashed = send, reduces, crashed
        self._settings = watch.compiler_settings()
        self.progress = Activity(Phase.FILE)
        self.watch = watch.Watch(self._on_compile)
        self.locates = True
        self.saw_difference = False  # some call has had another verdict than `match`
        self._threads = torch.get_num_threads()
        self._passed: _Passed | None = None
        # The verdict that holds instead if the real backward pass runs outside autocast.
        self._outside_autocast: CheckResult | None = None
        self.compile_seconds, self._since = 0.0, time.monotonic()

    def enter(self, stage: Phase) -> None:
        if stage is not self.progress.stage:
            self.begin(replace(self.progress, stage=stage, detail=None))

    def begin(self, activity: Activity) -> None:
        stage, now = activity.stage, time.monotonic()
        self.compile_seconds += now - self._since if self.progress.stage is Phase.COMPILING else 0
        # Inductor writes other loops for one thread than users get, so the compiler keeps theirs.
        # The oracle's many small ops take several times longer on more than one.
        if stage in _OUR_STAGES and self.progress.stage not in _OUR_STAGES:
            self._threads = torch.get_num_threads()
            torch.set_num_threads(1)
        elif stage not in _OUR_STAGES and self.progress.stage in _OUR_STAGES:
            torch.set_num_threads(self._threads)
        self.progress, self._since = activity, now
        self.send(self.progress)

    def announce(self, judgement: Judgement, where: str | None = None, **more: Any) -> CheckResult:
        """Send a verdict on the current call. It replaces any that was sent before."""
        self.saw_difference |= judgement.verdict is not Verdict.MATCH
        self.send(result := replace(self.progress.result(judgement, where), **more))
        return result

    def conclude(
        self, decision: Decision, compiler: Compiler, call: CompiledCall | None = None
    ) -> CheckResult:
        """Announce a verdict at once, then again with a bug's op, and send the bug's leads.

        There is no `call` for a part of one that is too large to repeat.
        """
        decision = explained(call, decision) if call else decision
        fault, remarks, where = decision.fault, decision.remarks, _where(call, decision)
        module = fault.module if fault and decision.is_inside else None
        result = self.announce(decision.judgement, where, module=module, remarks=remarks)
        if not (result.is_bug and self.locates):
            return result
        pair = call.pair if call else None
        self.enter(Phase.JUDGING)
        with if_possible():
            shown, fault = locate.locate(pair, decision, Prober(compiler, self.enter))
            where = shown.where or where
            result = self.announce(shown.judgement, where, module=shown.module, remarks=remarks)
        self.enter(Phase.JUDGING)
        self._send_leads(pair, fault, compiler)
        return result

    def judge(
        self, fn: Function, arguments: Arguments, compiler: Compiler, incoming: tuple[bool, ...]
    ) -> CheckResult:
        """Judge repeats of a call. `incoming` says whether each backward pass is random."""
        if self._crashed and self._crashed.call == self.progress.call:
            self._locate_crash(fn, arguments, compiler)
            raise EndOfScript
        if self._crashed:
            return self.progress.result(unjudged("an earlier process has judged it"))
        result = self._passed = self._outside_autocast = None
        try:
            with self._prepared(fn, arguments, compiler, incoming) as (pair, eager):
                return (result := self._judge(pair, eager, compiler, incoming))
        except MachineFault as fault:
            return self.announce(failure_of(fault))
        except Exception as error:
            if result and result.is_bug:
                return result  # nothing can be put back on a device that the bug has poisoned
            return self.announce(cannot_follow(error))
        finally:
            self.enter(Phase.FILE)

    def make_real_call(
        self, compiled: Function, arguments: Arguments, compares: bool = True
    ) -> Any:
        """Make the script's own call. If it `compares` unlike the repeat that passed, judge it."""
        passed, self._passed = self._passed, None
        instead, self._outside_autocast = self._outside_autocast, None
        if passed and compares:
            returned = self._compared_call(compiled, arguments, passed)
        else:
            self.enter(Phase.RUNNING)
            returned = compiled(*arguments[0], **arguments[1])

        def on_backward(gradient: torch.Tensor) -> None:
            if instead and not Modes.now().autocasts:
                self.send(instead)

        for output in returned_tensors(returned) if instead else ():
            if output.grad_fn is not None:
                output.register_hook(on_backward)
        return returned

    def _compared_call(self, compiled: Function, arguments: Arguments, passed: _Passed) -> Any:
        args, kwargs = arguments
        pair = replace(passed.pair, backward=False)
        with unobserved():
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
        with if_possible(), unobserved(), Modes().entered():
            real = pair.observed(returned, arguments)
            passed.compiler.earlier_outputs[:] = outputs_of(real)
            expected = {key: passed.results.get(key) for key in real}
            if not repeats(real, expected):
                with pair.repeatable.open():
                    self._judge_real(pair, real, recording, passed.compiler)
        return returned

    def _locate_crash(self, fn: Function, arguments: Arguments, compiler: Compiler) -> None:
        """Run prefixes of a call that crashed an earlier process, naming each one's last op."""
        with self._prepared(fn, arguments, compiler, (False,)) as (pair, _):
            line = pair.trace()
            self._send_leads(pair, None, compiler)
        with Modes().entered():
            for suspect in locate.suspects(line, Prober(compiler, self.enter)):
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
        call, decision = self._attempt(pair, eager, compiled, compiler)
        has_gradients = any(key[0] is Part.GRADIENT for r in eager.results.values() for key in r)
        for is_random in (
            incoming[1:] if has_gradients and pair.modes.grad and pair.is_short else ()
        ):
            if not decision.judgement.is_bug:
                self.enter(Phase.EAGER)
                pair = replace(pair, random_incoming_grad=is_random)
                again = self._attempt(pair, pair.eager(), compiled, compiler)
                call, decision = max((call, decision), again, key=lambda tried: _rank(tried[1]))
        if decision.judgement.is_bug and has_gradients and pair.modes.autocasts:
            call, decision = self._with_backward_autocast(call, decision, compiled, compiler)
        if not (pair.is_short or call.recording.has_taps):
            decision = self._in_pieces(call, decision, compiler)
        is_open = decision.judgement.verdict is Verdict.UNJUDGED and decision.judgement.elements > 0
        is_odd = decision.judgement.is_bug and decision.judgement.kind not in _STRUCTURAL
        if is_open or (is_odd and not decision.is_inside):
            self.enter(Phase.EAGER)
            if not repeats(call.eager.results, call.pair.eager().results):
                return self.announce(unjudged("eager itself gives another result each time"))
        if decision.judgement.is_bug:
            return self.conclude(decision, compiler, call)
        if call.compiled.results:
            self._passed = _Passed(pair, call.compiled.results[ONLY_SET], compiler)
        result = self.announce(decision.judgement, remarks=decision.remarks)
        seeks = self.locates and compiler.seeks_remarks and not pair.is_short
        if result.verdict is Verdict.ROUNDING and seeks:
            with if_possible():
                scalars = locate.rounded_scalars(pair.trace(), Prober(compiler, self.enter))
                result = self.announce(decision.judgement, remarks=(*result.remarks, *scalars))
        return result

    def _with_backward_autocast(
        self, call: CompiledCall, wrong: Decision, compiled: Function, compiler: Compiler
    ) -> tuple[CompiledCall, Decision]:
        """Judge again with the backward pass inside autocast, if the compiler assumes that it is.

        Where the script's own backward pass runs is not known yet, so both verdicts are kept.
        """
        if not (watch.assumes_forward_autocast() and call.compiled.results):
            return call, wrong
        pair = call.pair
        with backward_under(pair.modes):
            self.enter(Phase.EAGER)
            again = self._attempt(pair, pair.eager(), compiled, compiler)
        if again[1].judgement.is_bug:
            return call, wrong
        result = self.progress.result(wrong.judgement, _where(call, wrong))
        self._outside_autocast = replace(result, remarks=(_OUTSIDE_AUTOCAST,))
        return again

    def _in_pieces(self, call: CompiledCall, decision: Decision, compiler: Compiler) -> Decision:
        """A back end without taps has been judged only end to end, so compile each op alone too."""
        judgement = decision.judgement
        differs = judgement.method is Method.DEPTH and judgement.verdict is not Verdict.MATCH
        if not differs or not self.locates:
            return decision
        self.announce(judgement)
        whole = Fault(judgement, trace=call.pair.trace())
        if alone := locate.isolated(whole, Prober(compiler, self.enter)):
            return Decision(alone.judgement, alone)
        if judgement.is_bug:
            return decision
        return replace(decision, remarks=(*decision.remarks, _RIGHT_ALONE))

    def _attempt(
        self,
        pair: CallPair,
        eager: Runs,
        compiled: Function,
        compiler: Compiler,
        stores_draws: bool = True,
    ) -> tuple[CompiledCall, Decision]:
        self.watch.graph_calls, self.watch.failures = 0, []
        # A CUDA graph is documented to reuse the memory of its outputs.
        earlier = [] if watch.replays_graphs(compiler.options) else compiler.earlier_outputs
        copies = [output.clone() for output in earlier]
        self.enter(Phase.RUNNING)
        with taps.recording(stores_draws) as recording:
            runs = pair.compiled(compiled)
        if recording.failed_with_draws and runs.errors:
            call, decision = self._attempt(pair, eager, compiled, compiler, stores_draws=False)
            remarks = (_UNSEEN_DRAWS,) if call.compiled.results else ()
            return call, replace(decision, remarks=(*decision.remarks, *remarks))
        self.enter(Phase.JUDGING)
        if runs.results and self.watch.failures:
            runs = Runs({}, {ONLY_SET: self.watch.failures[0]})
        call = CompiledCall(pair, eager, runs, recording, compiled, compiler.through_dynamo)
        if isinstance(error := runs.errors.get(ONLY_SET), Unrepeatable):
            return call, Decision(unjudged(str(error)))
        if runs.results and compiler.through_dynamo and not self.watch.graph_calls:
            return call, Decision(unjudged(FELL_BACK))
        if runs.results and not all(map(is_same, earlier, copies)):
            return call, Decision(bug(Kind.ALIAS, "it overwrites an output of an earlier call"))
        if runs.errors and eager.errors:
            explain(runs.errors[ONLY_SET])  # a machine's fault is no agreement
            reason = f"both raise; eager: {first_line(eager.errors[ONLY_SET])}"
            return call, Decision(Judgement(Verdict.MATCH, reason=reason))
        return call, call.decide(watch.emulates_casts(compiler.options), self._report)

    def _judge_real(
        self, pair: CallPair, real: Results, recording: Recording, compiler: Compiler
    ) -> None:
        eager = pair.eager()
        forward = {key: value for key, value in eager.results[ONLY_SET].items() if key in real}
        gradients = {k: v for k, v in eager.results[ONLY_SET].items() if k[0] is Part.GRADIENT}
        if forward.keys() != real.keys():
            return
        compiled = Runs({ONLY_SET: gradients | real}, {})
        call = CompiledCall(pair, eager, compiled, recording, None, keeps_layouts=False)
        decision = call.decide(watch.emulates_casts(compiler.options), self._report)
        if not decision.judgement.is_bug:
            return
        if decision.is_inside or repeats(eager.results, pair.eager().results):
            remarks = (_NOT_REPEATED, *decision.remarks)
            self.conclude(replace(decision, remarks=remarks), compiler, call)

    def _send_leads(self, pair: CallPair | None, fault: Fault | None, compiler: Compiler) -> None:
        if self._reduces:
            now = watch.compiler_settings()
            changed = {key: value for key, value in now.items() if value != self._settings.get(key)}
            with if_possible():
                self.send(leads_for(pair, fault, compiler, changed))

    def _report(self, detail: str) -> None:
        self.send(replace(self.progress, detail=detail))

    def _on_compile(self, compiling: bool) -> None:
        if self.progress.stage in (Phase.COMPILING, Phase.RUNNING):
            self.enter(Phase.COMPILING if compiling else Phase.RUNNING)


def _where(call: CompiledCall | None, decision: Decision) -> str | None:
    """The name of the wrong value."""
    if decision.fault and decision.is_inside and decision.fault.where:
        return decision.fault.where
    evidence = decision.judgement.evidence
    return call.pair.name(evidence, call.eager.results[ONLY_SET]) if call and evidence else None


def _obstacle(pair: CallPair, eager: Runs, compiler: Compiler) -> str | None:
    """Why the call cannot be judged, if it cannot."""
    repeatable, error = pair.repeatable, eager.errors.get(ONLY_SET)
    if error is not None:
        refusal = repeatable.refusal
        refused = refusal is not None and repr(refusal.error) == repr(error)
        # What torch lacks, or cannot reach from here, is not a refusal of the call's values.
        if not refused or isinstance(error, _NOT_REFUSALS):
            return f"it fails in eager: {first_line(error)}"
    if repeatable.writes_captured and not compiler.through_dynamo:
        return f"it changes its own state, of which {compiler.name} keeps a copy"
    return None


def _rank(decision: Decision) -> int:
    return list(Verdict).index(decision.judgement.verdict)


def _raising(error: Exception) -> Function:
    def fail(*args: Any, **kwargs: Any) -> None:
        raise error

    return fail
