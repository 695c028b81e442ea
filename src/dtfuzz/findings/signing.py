"""When two failures have one cause: the signature of each, and its aliases."""

from __future__ import annotations

from collections.abc import Iterator

from dtfuzz.kernels.parse import CONSTANT, parse
from dtfuzz.kernels.signature import canonical_kernel, canonical_message, digest
from dtfuzz.ops import op_of
from dtfuzz.program import edit
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Literal, Mode, Program, Scalar
from dtfuzz.program.value_classes import class_of
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import OBSERVER
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Judgement, Kind

_BYTES = {DType.INT8, DType.UINT8}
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
        and error_signature(target, other) == error_signature(target, original)
        and (other.kind is not Kind.CRASH or _message(other) == _message(original))
    )


def _message(judgement: Judgement) -> str:
    return canonical_message(judgement.reason or "")


def signatures(target: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    """The kernel-codegen signature of a reduced failure, then its aliases."""
    judgement = failure.judgement
    if signature := error_signature(target, judgement):
        return (signature,)
    assert judgement.kind
    dtypes = sorted({str(tensor.dtype) for tensor in failure.tensors.values()})
    code = _kernel(failure) or (_names(failure), dtypes, *_needs(failure.program))
    primary = digest(target, judgement.kind.family, judgement.blame, code)
    return primary, *_aliases(target, failure, setup_digest)


def portable_signatures(
    backend: str, failure: Failure, setup_digest: str | None
) -> tuple[str, ...]:
    """For a bug that two devices show alike, and so lies in the code that they share."""
    judgement = failure.judgement
    if judgement.kind is Kind.SCALAR_ROUNDING:
        return (digest("portable", backend, judgement.kind, judgement.op),)
    if judgement.kind in (Kind.COMPILE_ERROR, Kind.MISSING_ERROR):
        return ()  # their signatures name no device
    return _aliases(f"portable {backend}", failure, setup_digest)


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
    return digest(kind.family, case.aten_ops or program.ops, setup_digest)


def _aliases(place: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    judgement, node = failure.judgement, failure.culprit
    assert judgement.kind
    # A constructor takes only a shape from its tensor operand.
    operands = () if op_of(node.op).family == "constructor" else node.refs
    own = {failure.tensors[n].dtype for n in (node.name, *operands) if n in failure.tensors}
    used = set(map(triggers.dtype_class, own))
    widest = next((name for name in ("half", "float", "int") if name in used), "bool")
    # Other shapes, operand kinds and dtypes give other kernels for the same cause. A wrong
    # promotion rule is one bug, whichever dtypes it is asked about.
    same_ops = (_names(failure), judgement.kind is Kind.DTYPE or widest, *_needs(failure.program))
    # A fault in shared code says nothing of the op that met it, which may have a bug of its own.
    causes: list[tuple[object, ...]] = [(c,) for c in _shared_causes(failure, own)] or [same_ops]
    if judgement.kind is Kind.CRASH:
        causes.append((triggers.plain_op(node), _message(judgement)))  # whatever feeds the op
    common = (place, judgement.kind.family, judgement.blame)
    # A patched compiler gets aliases of its own, so that a new fault is not taken for an old one.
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


def _shared_causes(failure: Failure, own: set[DType]) -> Iterator[str]:
    """Faults in code that many ops share, each known by what the reducer could not take away."""
    judgement = failure.judgement
    assert judgement.kind
    if failure.program.emulate_casts:
        yield Mode.EMULATE_CASTS  # a rounding that the flag has missed
    if judgement.kind.family is not Kind.VALUE:
        return
    if _needs_negative_zero(failure):
        yield "literal -0.0"  # the code that writes a constant
    if op_of(failure.culprit.op).family == "reduction" and own & _BYTES and _kernel(failure):
        yield "reduction of bytes"  # the code that fills and folds lanes


def _needs_negative_zero(failure: Failure) -> bool:
    args = (arg for node in failure.program.nodes for arg in node.args)
    if any(isinstance(arg, Literal) and repr(arg.value) == "-0.0" for arg in args):
        return True
    # The compiler may have folded one, as it does for a division by minus infinity.
    statements = (statement for source in failure.kernels for statement in parse(source))
    folded = any(s.primitive == CONSTANT and "<-0>" in s.text for s in statements)
    return folded and failure.judgement.is_signed_zero
