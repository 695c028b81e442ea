"""Name the op behind a fault, by compiling each op near it on its own and on the values it met."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.copies import Copier, tensors_in
from dtfuzz.capture.trace import Piece, TracedOp, slots_in
from dtfuzz.checking.locate import Prober
from dtfuzz.checking.result import Phase
from dtfuzz.oracle.depth.faults import Fault
from dtfuzz.oracle.depth.noisy import judge_by_noise
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import is_same
from dtfuzz.results.verdict import Culprit, Judgement, Part, bug

MAX_OPS = 48  # in one compilation; past it, ops that differ only in their values are tried once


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
        together = trace.piece(chosen, apart=True)
        outputs = iter(tree_leaves(prober.run(together.fn, _copies(together))))
        prober.enter(Phase.JUDGING)
        for n in chosen:
            claims = {k: next(outputs) for k, _ in enumerate(slots_in(trace.steps[n].results))}
            if judgement := _judge(trace.piece([n], apart=True), claims):
                return _blamed(fault, n, judgement)
    return None


def _stands_alone(step: TracedOp) -> bool:
    return step.computes and bool(slots_in(step.results)) and hasattr(step.func, "_schema")


def _form(step: TracedOp) -> str:
    def described(slot: Any) -> object:
        return step.values[slot].tensor.dtype, slot.shape

    slot_type = type(slots_in(step.results)[0])
    return repr((step.func, tree_map_only(slot_type, described, step.arguments)))


def _copies(piece: Piece) -> tuple[Any, ...]:
    return tree_map_only(Tensor, Copier(), piece.arguments)  # type: ignore[no-any-return]


def _judge(piece: Piece, claims: dict[int, Tensor]) -> Judgement | None:
    def run(**settings: Any) -> tuple[Shadow, dict[int, Tensor]]:
        arguments = _copies(piece)
        with Shadow([*tensors_in(arguments), *piece.fn.buffers()], **settings) as shadow:
            results = piece.fn(*arguments)
        return shadow, dict(enumerate(map(shadow.value, results)))

    with torch.no_grad():
        eager = dict(enumerate(piece.fn(*_copies(piece))))
        alike = {k: v for k, v in claims.items() if v.shape == eager[k].shape}
        differing = {k: v for k, v in alike.items() if not is_same(v, eager[k])}
        outlier = judge_by_noise(run, differing, eager, []) if differing else None
        if outlier is None or run()[0].met_tie:
            return None
    kind, evidence = outlier.spread.evidence(outlier.excess, Part.INTERMEDIATE, outlier.key)
    return replace(bug(kind, f"compiled alone, {outlier.reason}"), evidence=evidence)


def _blamed(fault: Fault, position: int, judgement: Judgement) -> Fault:
    trace, evidence = fault.trace, judgement.evidence
    assert trace and evidence
    step = trace.steps[position]
    name = str(step.func.overloadpacket)
    culprit = fault.judgement.culprit
    if culprit is None and fault.position is not None:
        culprit = Culprit("lowering" if fault.in_kernels else "decomposition", name)
    if torch.Tag.pointwise in step.func.tags:
        evidence = replace(evidence, operands=step.operands_at(evidence.index))
    judgement = replace(
        judgement, op=step.name, source=step.source, culprit=culprit, evidence=evidence
    )
    is_backward = step.is_backward or "backward pass" in (fault.where or "")
    where = f"the result of {step.name}{' in the backward pass' if is_backward else ''}"
    return Fault(judgement, where, step.place.module, trace, position, fault.in_kernels, True)
