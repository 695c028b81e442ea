"""When two failures have one cause: they share a signature.

A failure's own signature is its generated kernel without names and sizes, or its error. A cause
that gives several kernels is known by its cure. No rule here describes a particular bug: a
duplicate costs a reader a minute, and a wrong merge hides a bug for good.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.findings.culprit import TRACER, FixingSwitch
from dtfuzz.kernels.signature import canonical_kernel, canonical_message, digest
from dtfuzz.ops import op_of
from dtfuzz.program import edit
from dtfuzz.program.graph import Genre, GradMode, Layout, Literal, Mode, Program, Scalar
from dtfuzz.program.value_classes import class_of
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import OBSERVER
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case
from dtfuzz.results.switch import (
    DECOMPOSITION,
    JOINT,
    LAYOUT,
    LOWERING,
    PATTERN,
    POST_GRAD,
    PRE_GRAD,
)
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import CALLED_BY, Blame, Judgement, Kind

_LATER_CLAUSES = re.compile(r"(;|(?<!Error):) .*")  # one for each dimension, or the failed check
_ALIKE_DIGITS = 6  # devices differ in the last bits of one wrong formula


def error_signature(target: str, judgement: Judgement) -> str | None:
    """For the kinds whose signature needs no reduction."""
    backend = TargetName.parse(target).kind
    if judgement.kind is Kind.SCALAR_ROUNDING:
        return digest(backend, judgement.kind, judgement.op)
    if judgement.kind in (Kind.COMPILE_ERROR, Kind.MISSING_ERROR):
        # The front of the compiler is the same for every device, and so are its errors.
        message = canonical_message(judgement.reason or "")
        return digest(backend.backend, judgement.kind, message, judgement.source)
    return None


def is_same_failure(target: str, original: Judgement, other: Judgement, as_clear: bool) -> bool:
    """Whether a candidate still shows the bug being reduced and, if asked, no less clearly."""
    assert original.kind and other.kind
    order = list(Kind)
    return (
        (other.kind.family, other.blame) == (original.kind.family, original.blame)
        and (not as_clear or order.index(other.kind) <= order.index(original.kind))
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
    if program.genre is not Genre.OPS:
        # These bugs lie between ops, and unlike ones leave alike kernels: an `add` and a copy.
        code = (code, program.ops, program.settings, len(program.earlier))
    own = digest(target, judgement.kind.family, judgement.blame, code)
    if _has_switches(target, judgement):
        return (own,)
    return own, *_by_ops(target, failure, setup_digest)


def former_signatures(target: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    """Release 0.1 merged by ops on every target, and errors by the raising frame alone.

    They are looked up, and never stored afresh.
    """
    judgement = failure.judgement
    if failure.program.genre is not Genre.OPS:
        return ()
    raiser, has_caller, _ = (judgement.source or "").partition(CALLED_BY)
    if signature := error_signature(target, replace(judgement, source=raiser)):
        return (signature,) if has_caller else ()
    return _by_ops(target, failure, setup_digest)


def telling(case: Case, cure: FixingSwitch) -> FixingSwitch | None:
    """The cure, marked with what the cases of its cause share. None if that cannot be told."""
    mark = _in_program(case, cure) or cure.mark
    return replace(cure, mark=mark) if mark or _rule(case.judgement, cure) else None


def _in_program(case: Case, cure: FixingSwitch) -> tuple[object, ...]:
    """A mark for the cases whose programs say more of their cause than the switch does."""
    program, kind, culprit = case.program, case.judgement.kind, cure.diagnosis.culprit
    writes = [node for node in program.nodes if edit.written(node)]
    if kind is Kind.VALUE and culprit.stage == LOWERING and writes:
        # The op is right by itself. Any other would be overtaken by the write just the same.
        if any(op_of(node.op).prelude for node in writes):
            return ("overtaken by a custom op",)
        if cure.by_pointwise and program.genre is Genre.MEMORY:
            return "overtaken", *_circumstances(program)
    literals = (arg for node in program.nodes for arg in node.args if isinstance(arg, Literal))
    has_negative_zero = any(repr(arg.value) == "-0.0" for arg in literals)
    if has_negative_zero and case.judgement.is_signed_zero and culprit.stage == LOWERING:
        return LOWERING, "constants"  # all are printed by the same code, whichever op takes them
    if cure.mark:
        return ()
    if kind is Kind.STRIDE:
        # Tracing puts a fresh tensor in the place of a written one, whichever op writes.
        return culprit.stage, bool(writes) or program.ops[-1]
    return (culprit,) if kind is Kind.CRASH and culprit.stage == TRACER else ()


def cure_signature(
    place: str, judgement: Judgement, cure: FixingSwitch, setup_digest: str | None
) -> str:
    """For the cases that one narrow switch cures, where it did the same and they fail alike."""
    if _is_knock_on(judgement, cure):
        judgement = replace(judgement, kind=Kind.SHAPE)
    assert judgement.kind
    is_error = judgement.kind in (Kind.CRASH, Kind.COMPILE_ERROR, Kind.MISSING_ERROR)
    rule = _rule(judgement, cure)
    is_slight = judgement.is_signed_zero or (judgement.is_lost_alias and not rule)
    symptom = _LATER_CLAUSES.sub("", _message(judgement)) if is_error else is_slight
    # A result in the wrong memory shows as an alias gained or lost, or as other strides.
    family = Kind.STRIDE if rule and judgement.kind is Kind.ALIAS else judgement.kind.family
    # A patched compiler gets its own, so that a new fault is not taken for an old one.
    return digest("cure", place, family, symptom, *(rule or cure.mark), setup_digest)


def _is_knock_on(judgement: Judgement, cure: FixingSwitch) -> bool:
    """A pattern's result of the wrong form breaks whatever reads it, each with its own message."""
    found, raiser = cure.diagnosis, (judgement.source or "").partition(":")[0]
    is_error = judgement.kind is Kind.COMPILE_ERROR
    return is_error and found.culprit.stage == PATTERN and raiser not in (found.source or "")


def _rule(judgement: Judgement, cure: FixingSwitch) -> tuple[str, ...]:
    """A result's dtype, strides and sharing follow from a rule, whatever the operands and code."""
    kind, culprit, source = judgement.kind, cure.diagnosis.culprit, cure.diagnosis.source
    is_of_layout = kind is Kind.STRIDE or judgement.is_lost_alias
    if is_of_layout and cure.by_view:
        return LOWERING, "views"  # what they view is laid out right once it is computed
    if is_of_layout and culprit.stage == LAYOUT:
        return LAYOUT, culprit.name
    if (is_of_layout or kind is Kind.DTYPE) and culprit.stage == PATTERN and source:
        return PATTERN, source.rpartition(":")[0]  # a file's patterns spell one rewrite
    if kind in (Kind.STRIDE, Kind.ALIAS) and culprit.stage in (PRE_GRAD, JOINT, POST_GRAD):
        return "rewrite", culprit.name  # it does not ask what is returned, whichever op it meets
    # A hang is too dear to reduce to its plainest dtype.
    if kind in (Kind.DTYPE, Kind.STRIDE, Kind.TIMEOUT) and culprit.stage in (
        DECOMPOSITION,
        LOWERING,
    ):
        return culprit.stage, culprit.name
    return ()


def portable_signatures(
    backend: str, failure: Failure, setup_digest: str | None
) -> tuple[str, ...]:
    """For a bug that two devices show alike, and so lies in the code that they share."""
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


def front_end_signature(case: Case, in_dynamo: bool, setup_digest: str | None) -> str:
    """For a bug that shows before any code is generated, and so on every device alike."""
    program, kind = case.program, case.judgement.kind
    assert kind
    scalars = [item.value for item in program.inputs if isinstance(item, Scalar)]
    if in_dynamo and scalars and kind.family is Kind.VALUE:
        # Dynamo's own back end runs eager's ops, so it is the scalar that arrives wrong.
        classes = sorted({(type(v).__name__, class_of(v, DType.FP64) or "") for v in scalars})
        return digest(kind.family, classes, setup_digest)
    # A long program ends up with the same plain arithmetic, whatever its bug. What it is about is
    # then its unusual inputs and calls or, with none of those, its views and writes.
    is_chain = program.genre is Genre.OPS
    needs = [*_needs(program)] if is_chain else _circumstances(program) or program.ops
    return digest(kind.family, case.aten_ops or program.ops, *needs, setup_digest)


def _circumstances(program: Program) -> list[str]:
    found = {"aliased" if tensor.alias_of else tensor.layout for tensor in program.tensors}
    found |= {*program.modes, *dict(program.settings), program.grad_mode}
    found |= {"second call"} if program.earlier else set()
    return sorted(map(str, found - {Layout.CONTIGUOUS, Mode.FORWARD, GradMode.ENABLED}))


def _has_switches(target: str, judgement: Judgement) -> bool:
    return TargetName.parse(target).backend == INDUCTOR and judgement.blame is not Blame.EAGER


def _by_ops(place: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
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
    if any(map(edit.written, program.nodes)):
        yield "mutation"
