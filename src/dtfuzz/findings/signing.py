"""Decide when two failures have one cause: they share a signature.

A failure's own signature is its generated kernel without names and sizes, or its error. One cause
can give several kernels, so a case also gets the signature of the narrow switch that cures it.
No rule here describes a particular bug: a duplicate costs a reader a minute, and a wrong merge
hides a bug for good.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from dtfuzz.findings.culprit import FixingSwitch
from dtfuzz.kernels.signature import canonical_kernel, canonical_message, digest
from dtfuzz.ops import op_of
from dtfuzz.program.graph import GradMode, Layout, Mode, Program, Scalar
from dtfuzz.program.value_classes import ZERO, classes_of
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import OBSERVER, is_plain_chain
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case
from dtfuzz.results.switch import FUNCTIONALISED, LAYOUT, Switch
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Blame, Judgement, Kind

_LATER_CLAUSES = re.compile(r"(;|(?<!Error):) .*")  # one for each dimension, or the failed check
_ALIKE_DIGITS = 6  # devices differ in the last bits of one wrong formula
_ERRORS = (Kind.CRASH, Kind.COMPILE_ERROR, Kind.MISSING_ERROR)


def error_signature(target: str, judgement: Judgement) -> str | None:
    """The signature of an error or a rounded scalar, which needs no reduction. Else None."""
    backend = TargetName.parse(target).kind
    if judgement.kind is Kind.SCALAR_ROUNDING:
        return digest(backend, judgement.kind, judgement.op)
    if judgement.kind in (Kind.COMPILE_ERROR, Kind.MISSING_ERROR):
        # The front of the compiler is the same for every device, and so are its errors.
        message = canonical_message(judgement.reason or "")
        return digest(backend.backend, judgement.kind, message, judgement.source)
    return None


def is_same_failure(target: str, original: Judgement, other: Judgement) -> bool:
    """Whether a candidate still shows the bug that is being reduced."""
    assert original.kind and other.kind
    return (
        (other.kind.family, other.blame) == (original.kind.family, original.blame)
        and (
            other.kind is not Kind.SCALAR_ROUNDING
            or other.is_in_gradient >= original.is_in_gradient
        )
        and other.is_overwritten == original.is_overwritten
        and error_signature(target, other) == error_signature(target, original)
        and (other.kind is not Kind.CRASH or _message(other) == _message(original))
    )


def _message(judgement: Judgement) -> str:
    return canonical_message(judgement.reason or "")


def signatures(target: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    """A reduced failure's own signature and, where no cure can be sought, that of its ops."""
    judgement, program = failure.judgement, failure.program
    if signature := error_signature(target, judgement):
        return (signature,)
    assert judgement.kind
    dtypes = sorted({str(tensor.dtype) for tensor in failure.tensors.values()})
    code: object = _kernel(failure) or (_names(failure), dtypes, *_needs(program))
    if _lies_between_ops(program):
        code = (code, program.ops, program.settings, len(program.earlier), *program.contexts)
    own = digest(target, judgement.kind.family, judgement.blame, code)
    if _has_switches(target, judgement):
        return (own,)
    return own, *_by_ops(target, failure, setup_digest)


def _lies_between_ops(program: Program) -> bool:
    """Whether it needs views or writes. A kernel shows little of those, so its ops must count."""
    moves_data = any(op_of(node.op).family == "shape" for node in program.nodes)
    return not is_plain_chain(program) or (moves_data and len(program.nodes) > 1)


def group_signature(target: str, failure: Failure, op: str | None) -> str:
    """What failing cells of the sweep share if they have one cause, before any is reduced.

    The kernels of one op differ with every dtype and kind of operand. So where a cell tests one
    `op`, that stands for the kernel, with the way, the dtypes and the values that it fails in.
    """
    judgement, program = failure.judgement, failure.program
    if signature := error_signature(target, judgement):
        return digest(signature, judgement.is_in_gradient)
    if op is None:
        return signatures(target, failure, None)[0]
    symptom = judgement.kind, judgement.blame, judgement.is_signed_zero, judgement.is_in_gradient
    error = _message(judgement) if judgement.kind is Kind.CRASH else None
    dtype = triggers.dtype_class(program.tensors[0].dtype)
    is_ordinary = all(classes_of(t.values, t.dtype) <= {ZERO} for t in program.tensors)
    modes = program.dynamic, program.autocast, program.emulate_casts
    return digest(target, op, *symptom, error, dtype, is_ordinary, *modes)


def cure_signature(
    place: str, judgement: Judgement, cure: FixingSwitch, setup_digest: str | None
) -> str | None:
    """The signature of the cases that fail alike and that one narrow switch cures.

    For wrong values and errors, the switched part must also have done the same to each case, since
    one lowering can hold several bugs. A result's dtype, strides and sharing follow from the part's
    rule whatever the operands, and a hang is not reduced to its plainest ones: for those, the
    switch is enough. None if the switch is too broad to tell causes apart.
    """
    assert judgement.kind
    # A result in the wrong memory shows as an alias gained or lost, or as other strides.
    family = Kind.STRIDE if judgement.kind is Kind.ALIAS else judgement.kind.family
    mark, is_error = cure.mark, judgement.kind in _ERRORS
    part = Switch(cure.diagnosis.culprit.stage, cure.diagnosis.culprit.name)
    if judgement.kind is Kind.STRIDE and (part.stage == LAYOUT or part == FUNCTIONALISED):
        mark = (part.stage, part.name)  # broad for values, but it decides strides
    elif is_error and not mark and cure.diagnosis.source:
        mark = (part.stage, part.name)  # its message tells its causes apart
    elif family in (Kind.STRIDE, Kind.DTYPE, Kind.TIMEOUT):
        mark = mark[:2]
    if not mark:
        return None
    symptom = _LATER_CLAUSES.sub("", _message(judgement)) if is_error else judgement.is_signed_zero
    # A patched compiler gets its own, so that a new fault is not taken for an old one.
    return digest("cure", place, family, symptom, *mark, setup_digest)


def spelling_signature(
    place: str, case: Case, cure: FixingSwitch, setup_digest: str | None
) -> str | None:
    """The signature of the cases of several ops that one broad switch cures, and that need the
    same ops. Their spelling, order, shapes and numbers are only where the reducer stopped.
    """
    program, judgement, part = case.program, case.judgement, cure.diagnosis.culprit
    if judgement.kind is not Kind.VALUE or is_plain_chain(program):
        return None
    ops = sorted((op_of(n.op).same_as or n.op, bool(n.written)) for n in program.nodes)
    needs = (judgement.is_in_gradient, *_circumstances(program))
    return digest("spelling", place, part.stage, part.name, ops, *needs, setup_digest)


def portable_signatures(
    backend: str, failure: Failure, setup_digest: str | None
) -> tuple[str, ...]:
    """The signatures of a bug that two devices show alike, in the code that they share."""
    judgement = failure.judgement
    if judgement.kind is Kind.SCALAR_ROUNDING:
        return (digest("portable", backend, judgement.kind, judgement.op),)
    if judgement.kind in (Kind.COMPILE_ERROR, Kind.MISSING_ERROR):
        return ()  # their signatures name no device
    return _by_ops(f"portable {backend}", failure, setup_digest)


def is_alike(one: Judgement, other: Judgement) -> bool:
    """Whether two runs of one program went wrong in the same way."""
    return one.blame is other.blame and _symptom(one) == _symptom(other)


def _symptom(judgement: Judgement) -> object:
    evidence = judgement.evidence
    if judgement.kind is Kind.SCALAR_ROUNDING or evidence is None or evidence.eager is None:
        return _message(judgement)
    return [f"{value:.{_ALIKE_DIGITS}g}" for value in (evidence.eager, evidence.compiled)]


def front_end_signature(case: Case, setup_digest: str | None) -> str:
    """The signature of a bug that shows before any code is generated, and so on every device.

    The reducer leaves the same plain arithmetic whatever the bug. What sets one apart is its
    unusual inputs and calls or, with none of those, its views and writes.
    """
    program, kind = case.program, case.judgement.kind
    assert kind
    needs = [*_needs(program)]
    if _lies_between_ops(program):
        needs = _circumstances(program) or [*program.ops]
    return digest(kind.family, case.aten_ops or program.ops, *needs, setup_digest)


def _circumstances(program: Program) -> list[str]:
    found = {"aliased" if tensor.alias_of else tensor.layout for tensor in program.tensors}
    found |= {*program.modes, *program.contexts, *dict(program.settings), program.grad_mode}
    found |= {"second call"} if program.earlier else set()
    return sorted(map(str, found - {Layout.CONTIGUOUS, Mode.FORWARD, GradMode.ENABLED}))


def _has_switches(target: str, judgement: Judgement) -> bool:
    return TargetName.parse(target).real.backend == INDUCTOR and judgement.blame is not Blame.EAGER


def _by_ops(place: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    """Signatures by the ops and their class of dtype, for where no switch can be tried."""
    judgement, node = failure.judgement, failure.culprit
    assert judgement.kind
    # A constructor takes only a shape from its tensor operand.
    operands = () if op_of(node.op).family == "constructor" else node.refs
    own = {failure.tensors[n].dtype for n in (node.name, *operands) if n in failure.tensors}
    used = set(map(triggers.dtype_class, own))
    widest = next((name for name in ("half", "float", "int") if name in used), "bool")
    # Other shapes, operand kinds and dtypes give other kernels for the same cause. A wrong
    # promotion rule is one bug, whichever dtypes it is asked about.
    causes: list[tuple[object, ...]] = [
        (_names(failure), judgement.kind is Kind.DTYPE or widest, *_needs(failure.program))
    ]
    if judgement.kind is Kind.CRASH:
        causes.append((triggers.plain_op(node), _message(judgement)))  # whatever feeds the op
    common = (place, judgement.kind.family, judgement.blame)
    return tuple(digest(*common, *cause, setup_digest) for cause in causes)


def _kernel(failure: Failure) -> str | None:
    return None if failure.judgement.blame is Blame.EAGER else canonical_kernel(failure.kernels)


def _names(failure: Failure) -> list[str]:
    nodes = (n for n in failure.program.nodes if n is failure.culprit or n.op != OBSERVER)
    return sorted(failure.aten_ops or set(map(triggers.plain_op, nodes)))


def _needs(program: Program) -> Iterator[str]:
    """What the reducer could not take away, and the compiler handles apart from any op."""
    if any(isinstance(item, Scalar) for item in program.inputs):
        yield "scalar argument"
    if any(node.written for node in program.nodes):
        yield "mutation"
