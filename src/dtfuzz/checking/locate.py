"""Name the first op that goes wrong in a user's call, in the process that made the call.

A wrong value inside the call is pinned by compiling each op near it alone, on the values that it
met. A wrong result is pinned by bisecting its prefixes, which keep each op fused with its
neighbours. The reducer then starts from the ops around that one (`leads`).
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.copies import Copier, tensors_in
from dtfuzz.capture.intercept import Function
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.recorder import is_pointwise
from dtfuzz.capture.recording import Recording
from dtfuzz.capture.repeatable import RepeatableCall
from dtfuzz.capture.trace import Piece, Slot, Trace, TracedOp, slots_in
from dtfuzz.checking.comparison import CallPair, CompiledCall, prepare
from dtfuzz.checking.compilers import Compiler
from dtfuzz.checking.result import Phase, Suspect, is_like
from dtfuzz.oracle.bounds import BOUNDS
from dtfuzz.oracle.depth.faults import Fault
from dtfuzz.oracle.depth.judge import Decision
from dtfuzz.oracle.depth.noisy import TooNoisy, judge_by_noise
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import is_same
from dtfuzz.oracle.evidence import dtype_name
from dtfuzz.oracle.tape import kernel_of
from dtfuzz.results.verdict import Culprit, Evidence, Judgement, Kind, Method, Part, Verdict
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, Unit, Unsupported
from dtfuzz.targets.dynamo import explain
from dtfuzz.targets.private.dispatch import has_schema
from dtfuzz.targets.private.pytree import tree_leaves, tree_map_only

MAX_OPS = 48  # in one compilation; past it, ops that differ only in their values are tried once
MAX_FATAL_STEPS = 64  # a crash ends the search, so these are tried one after another


@dataclass(frozen=True)
class Prober:
    """Compiles pieces of a call on their own, with the settings that the whole call had."""

    compiler: Compiler
    enter: Callable[[Phase], None]  # told whose code is about to run

    def run(self, piece: Piece) -> Any:
        """What the compiled piece returns."""
        compiled = self._compiled(piece, _copied_arguments(piece))
        assert compiled is not None
        returned = compiled(*_copied_arguments(piece))
        self.enter(Phase.JUDGING)
        return returned

    def judge(self, piece: Piece) -> Judgement:
        self.enter(Phase.JUDGING)
        repeatable = RepeatableCall(piece.fn, (piece.arguments, {}), backward=False)
        with repeatable.open():
            pair, eager = prepare(repeatable, Modes(), (False,))
            try:
                compiled = self._compiled(piece, repeatable.reset()[0])
            except (CompileFailure, Unsupported) as error:
                return explain(error)
            if compiled is None:
                return Judgement(Verdict.MATCH)
            runs = pair.compiled(compiled)
            self.enter(Phase.JUDGING)
            call = CompiledCall(pair, eager, runs, Recording(), None, keeps_layouts=False)
            return call.decide(watch.emulates_casts(self.compiler.options)).judgement

    def _compiled(self, piece: Piece, arguments: tuple[Any, ...]) -> Function | None:
        how, target = self.compiler, self.compiler.probe_target()
        self.enter(Phase.COMPILING)
        with watch.errors_raised(), watch.without_graph_caches():
            lowered = target.lower(Unit(piece.fn, [arguments], bool(how.dynamic), how.options))
            target.link()
            compiled = lowered.load()
        self.enter(Phase.RUNNING)
        return compiled


def locate(pair: CallPair | None, decision: Decision, prober: Prober) -> tuple[Fault, Fault]:
    """The bug as it is reported, and the fault around which the reducer should start.

    A bug that was seen inside the call needs no `pair`.
    """
    fault = decision.fault
    if fault and fault.trace and not fault.is_isolated:
        fault = isolated(fault, prober) or fault
    if fault and decision.is_inside:
        return fault, fault
    assert pair
    shown = _first_wrong(pair.trace(), decision.judgement, fault, prober)
    # A fault in a rewrite, or one that is wrong alone, has a better place than a prefix's end.
    is_placed = fault and fault.trace and (fault.is_isolated or not fault.in_kernels)
    return shown, fault if fault and (is_placed or shown.trace is None) else shown


def isolated(fault: Fault, prober: Prober) -> Fault | None:
    """The fault as the first op that is wrong on its own shows it. None if no op is."""
    trace = fault.trace
    assert trace
    near = fault.position is not None and not fault.in_kernels
    positions = trace.around(fault.position, 2) if near else range(len(trace.steps))  # type: ignore[arg-type]
    positions = [n for n in positions if _stands_alone(trace.steps[n])]
    if len(positions) > MAX_OPS:
        positions = sorted({_form(trace.steps[n]): n for n in reversed(positions)}.values())
    for start in range(0, len(positions), MAX_OPS):
        chosen = positions[start : start + MAX_OPS]
        outputs = iter(tree_leaves(prober.run(trace.piece(chosen, apart=True))))
        for n in chosen:
            claims = {k: next(outputs) for k, _ in enumerate(slots_in(trace.steps[n].results))}
            if judgement := _wrong_alone(trace.piece([n], apart=True), claims):
                return _blamed(fault, n, judgement)
    return None


def suspects(line: Trace, prober: Prober) -> Iterator[Suspect]:
    """Yield each op just before running the prefix that it ends, to see which one crashes."""
    ends = _ends(line)
    for end in ends[:MAX_FATAL_STEPS]:
        yield Suspect(line.steps[end - 1].name, line.steps[end - 1].source)
        if len(ends) == 1:
            return
        prober.judge(line.piece(range(end)))
    yield Suspect(None, _only_source(line))


def rounded_scalars(line: Trace, prober: Prober) -> Iterator[str]:
    """Remarks on the Python numbers that eager rounds to 16 bits, and compiled code does not."""
    found: dict[tuple[str, str | None], tuple[int, Tensor]] = {}
    for n, step in enumerate(line.steps):
        if (step.name, step.source) not in found and (wide := _unrounded(step)) is not None:
            found[step.name, step.source] = n, wide
    if not found:
        return
    compiled = prober.run(line.piece([n for n, _ in found.values()], apart=True))
    for ((op, source), (_, wide)), result in zip(found.items(), compiled, strict=True):
        if is_same(result, wide):
            dtype = dtype_name(wide.dtype)
            yield f"{op} at {source}: eager rounds a Python number to {dtype}, compiled does not"


def _copied_arguments(piece: Piece) -> tuple[Any, ...]:
    return tuple(tree_map_only(Tensor, Copier(), piece.arguments))


def _stands_alone(step: TracedOp) -> bool:
    return step.computes and bool(slots_in(step.results)) and has_schema(step.func)


def _form(step: TracedOp) -> str:
    """The op with its operands' dtypes and shapes."""
    operands = tree_map_only(Slot, lambda s: (step.values[s].tensor.dtype, s.shape), step.arguments)
    return repr((step.func, operands))


def _wrong_alone(piece: Piece, claims: dict[int, Tensor]) -> Judgement | None:
    def run(**settings: Any) -> tuple[Shadow, dict[int, Tensor]]:
        arguments = _copied_arguments(piece)
        with Shadow([*tensors_in(arguments), *piece.fn.buffers()], **settings) as shadow:
            results = piece.fn(*arguments)
        return shadow, dict(enumerate(map(shadow.value, results)))

    with torch.no_grad():
        eager = dict(enumerate(piece.fn(*_copied_arguments(piece))))
        alike = {k: v for k, v in claims.items() if v.shape == eager[k].shape}
        differing = {k: v for k, v in alike.items() if not is_same(v, eager[k])}
        try:
            outlier = judge_by_noise(run, differing, eager, []) if differing else None
        except TooNoisy:
            return None
        if outlier is None or run()[0].undefined:
            return None
    wrong = outlier.as_bug(Part.INTERMEDIATE, outlier.key, f"compiled alone, {outlier.reason}")
    return replace(wrong, method=Method.DEPTH)


def _blamed(fault: Fault, position: int, judgement: Judgement) -> Fault:
    trace, evidence = fault.trace, judgement.evidence
    assert trace and evidence
    step = trace.steps[position]
    name = str(step.func.overloadpacket)
    culprit = fault.judgement.culprit
    if culprit is None and fault.position is not None:
        culprit = Culprit("lowering" if fault.in_kernels else "decomposition", name)
    if is_pointwise(step.func):
        evidence = replace(evidence, operands=step.operands_at(evidence.index))
    judgement = replace(
        judgement, op=step.name, source=step.source, culprit=culprit, evidence=evidence
    )
    is_backward = step.is_backward or "backward pass" in (fault.where or "")
    where = f"the result of {step.name}{' in the backward pass' if is_backward else ''}"
    return Fault(judgement, where, step.place.module, trace, position, fault.in_kernels, True)


def _unrounded(step: TracedOp) -> Tensor | None:
    """The result of a 16-bit op on a Python number, computed in fp32. None if it is eager's too."""
    numbers = [leaf for leaf in tree_leaves(step.arguments) if type(leaf) is float]
    if not (numbers and isinstance(step.results, Slot) and _is_pointwise(step)):
        return None
    operands = [step.values[slot].tensor for slot in slots_in(step.arguments)]
    if not (step.source and all(t.is_floating_point() and t.itemsize == 2 for t in operands)):
        return None
    result = step.values[step.results].tensor
    if torch.tensor(numbers, dtype=result.dtype, device="cpu").tolist() == numbers:
        return None
    args, kwargs = tree_map_only(Slot, lambda s: step.values[s].tensor.float(), step.arguments)
    wide: Tensor = step.func(*args, **kwargs).to(result.dtype)
    return None if is_same(wide, result) else wide


def _only_source(line: Trace) -> str | None:
    sources = {step.source for step in line.steps if step.computes}
    return sources.pop() if len(sources) == 1 else None


def _kernel_name(step: TracedOp) -> str:
    return kernel_of(step.name, step.arguments[1])


def _is_pointwise(step: TracedOp) -> bool:
    bound = BOUNDS.get(step.name)
    return bound.pointwise if bound else is_pointwise(step.func)


def _is_constant(line: Trace, evidence: Evidence | None) -> bool:
    """Whether the wrong result is one that no op made, such as a Python number."""
    slot = evidence and line.outputs.get((evidence.part, evidence.position))
    return evidence is not None and evidence.part is Part.OUTPUT and slot not in line.makers


def _ends(line: Trace) -> list[int]:
    """The lengths of the prefixes worth trying. Views count only where there is nothing else."""
    numbered = list(enumerate(line.steps, 1))
    return [n for n, s in numbered if s.computes] or [n for n, s in numbered if s.is_users]


def _first_wrong(line: Trace, judgement: Judgement, fault: Fault | None, prober: Prober) -> Fault:
    """The judgement of a wrong result with its op, and where in `line` that op is."""
    inner = fault.judgement if fault else judgement
    judgement = replace(judgement, culprit=inner.culprit)
    # A rewrite has named its op already, and may need the whole call to happen at all.
    is_named = fault is not None and not fault.in_kernels and inner.op is not None
    found = None if is_named else _by_prefixes(line, judgement, prober)
    if found is None:
        source = judgement.source or inner.source or _only_source(line)
        found = replace(judgement, op=judgement.op or inner.op, source=source)
    for n, step in enumerate(line.steps):
        if (step.name, step.source) == (found.op, found.source):
            return Fault(found, module=step.place.module, trace=line, position=n)
    return Fault(found, module=fault.module if fault else None)


def _by_prefixes(line: Trace, judgement: Judgement, prober: Prober) -> Judgement | None:
    """The judgement with its op, line and operands. None if no prefix goes wrong in that way."""
    ends, seen = _ends(line), None
    if judgement.kind is Kind.MISSING_ERROR:
        step = line.refused
    elif judgement.kind is Kind.SCALAR_ROUNDING:
        place = judgement.op, judgement.source
        step = next((s for s in line.steps if (_kernel_name(s), s.source) == place), None)
    elif len(ends) == 1 and not _is_constant(line, judgement.evidence):
        step = line.steps[ends[0] - 1]
    else:
        judged = cache(lambda end: prober.judge(line.piece(range(end))))
        n = bisect.bisect_left(ends, True, key=lambda e: is_like(judged(e).kind, judgement.kind))
        if n == len(ends):
            return None
        step, seen = line.steps[ends[n] - 1], judged(ends[n]).evidence
    if step is None:
        return None
    found = replace(judgement, op=step.name, source=step.source)
    return _with_operands(line, step, found, seen) if step in line.steps else found


def _with_operands(
    line: Trace, step: TracedOp, judgement: Judgement, seen: Evidence | None
) -> Judgement:
    """Add the operands of a pointwise `step`. `seen` is what the prefix that it ends got wrong."""
    evidence = judgement.evidence
    if evidence is None or evidence.eager is None or not _is_pointwise(step):
        return judgement
    position, shape = line.steps.index(step), slots_in(step.results)[0].shape
    stays_put = all(_is_pointwise(later) for later in line.steps[position:] if later.computes)
    if seen and seen.eager is not None and (seen.part, seen.position) == (Part.OUTPUT, 0):
        index = evidence.index if stays_put and evidence.shape == shape else seen.index
    elif evidence.shape == shape:
        index = evidence.index
    else:
        return judgement
    operands = step.operands_at(index)
    is_special = judgement.kind is Kind.VALUE and not all(map(math.isfinite, operands))
    kind = Kind.SPECIAL_VALUE if is_special else judgement.kind
    return replace(judgement, kind=kind, evidence=replace(evidence, operands=operands))
