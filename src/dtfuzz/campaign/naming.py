"""From a reduced failure to a case: its signatures, triggers, title and rank."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace

from dtfuzz.kernels.signature import canonical_kernel, canonical_message, digest
from dtfuzz.model import triggers
from dtfuzz.model.finding import Case, Trigger
from dtfuzz.model.target import TargetName
from dtfuzz.model.verdict import Blame, Judgement, Kind, Part
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.program import source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Literal, Mode, Node, Operand, Program, Scalar
from dtfuzz.program.value_classes import HUGE, SPECIAL, TINY, class_of
from dtfuzz.reduce.order import OBSERVER, PRODUCER
from dtfuzz.reduce.search import Failure

# Lower is more serious: silent wrong values on ordinary inputs first, signed zeros last.
_SEVERITY = {
    Kind.VALUE: 10,
    Kind.DTYPE: 30,
    Kind.SHAPE: 30,
    Kind.CRASH: 40,
    Kind.TIMEOUT: 40,
    Kind.COMPILE_ERROR: 50,
    Kind.SCALAR_ROUNDING: 60,
    Kind.SPECIAL_VALUE: 70,
    Kind.MISSING_ERROR: 80,
    Kind.ACCURACY: 95,
}
_FLIPPED_BRANCH, _EXTREME_INPUTS, _SIGNED_ZERO = 20, 35, 90
_TITLE_DIGITS = (6, 9)  # the second tells any two fp32 numbers apart
_BYTES = {DType.INT8, DType.UINT8}
_SHORT_NAMES = {dtype.torch_name: dtype.value for dtype in DType}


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


def make_case(target: str, failure: Failure, setup_digest: str | None) -> Case:
    judgement = _located(failure)
    failure = replace(failure, judgement=judgement)
    return Case(
        target,
        failure.program,
        judgement,
        _title(failure),
        _severity(failure),
        _signatures(target, failure, setup_digest),
        "\n".join(failure.kernels),
        failure.aten_ops,
    )


def make_trigger(target: str, use: Failure, reduced: Failure) -> Trigger:
    """The operand kinds of `use`, with only the values and traits that `reduced` still needs."""
    node, final = culprit(use), culprit(reduced)
    types = triggers.types_of(use.tensors)
    needs = triggers.traits(reduced.program, final, triggers.types_of(reduced.tensors))
    needs -= {f"reads {PRODUCER}"}  # it stands for any producer
    assert use.judgement.kind
    is_scalar = use.judgement.kind is Kind.SCALAR_ROUNDING
    return Trigger(
        target,
        use.judgement.kind.family,
        triggers.plain_op(node),
        triggers.operand_kinds(use.program, node, types),
        reduced.program.backward,
        frozenset() if is_scalar else triggers.value_classes(final, reduced.tensors),
        frozenset() if is_scalar else needs,
    )


def culprit(failure: Failure) -> Node:
    """The node that goes wrong: the last one, unless that only reads another's result."""
    program, judgement = failure.program, failure.judgement
    if judgement.kind is Kind.SCALAR_ROUNDING and judgement.source:
        line = source.function(program).splitlines()[int(judgement.source.rpartition(":")[2]) - 1]
        name = line.split()[0]
        return next((node for node in program.nodes if node.name == name), program.nodes[-1])
    *rest, last = program.nodes
    return rest[-1] if rest and last.op == OBSERVER else last


def _classes(failure: Failure) -> frozenset[str]:
    return frozenset().union(
        *(triggers.value_classes(n, failure.tensors) for n in failure.program.nodes)
    )


def _located(failure: Failure) -> Judgement:
    judgement, node = failure.judgement, culprit(failure)
    if judgement.kind is Kind.VALUE and (
        _classes(failure) & SPECIAL or _has_special_scalar(failure)
    ):
        judgement = replace(judgement, kind=Kind.SPECIAL_VALUE)
    if judgement.op is None:
        only = failure.aten_ops[0] if len(failure.aten_ops) == 1 else triggers.plain_op(node)
        judgement = replace(judgement, op=only)
    operands = [_single_value(failure, arg) for arg in _operands(node)]
    if judgement.evidence and None not in operands:
        values = tuple(value for value in operands if value is not None)
        judgement = replace(judgement, evidence=replace(judgement.evidence, operands=values))
    return judgement


def _has_special_scalar(failure: Failure) -> bool:
    values = (
        _single_value(failure, arg) for node in failure.program.nodes for arg in _operands(node)
    )
    return any(value is not None and not math.isfinite(value) for value in values)


def _operands(node: Node) -> list[Operand]:
    pairs = zip(CATALOGUE[node.op].slots, node.args, strict=False)
    shape_only = CATALOGUE[node.op].family == "constructor"
    kinds = spec.Num if shape_only else spec.Lead | spec.Other | spec.Num
    return [arg for slot, arg in pairs if isinstance(slot, kinds)]


def _single_value(failure: Failure, arg: Operand) -> bool | int | float | None:
    if isinstance(arg, Literal):
        return arg.value if isinstance(arg.value, int | float) else None
    if arg.name in failure.tensors:
        values = failure.tensors[arg.name].values
        return values[0] if len(set(map(repr, values))) == 1 else None
    return next(
        (i.value for i in failure.program.inputs if isinstance(i, Scalar) and i.name == arg.name),
        None,
    )


def _signatures(target: str, failure: Failure, setup_digest: str | None) -> tuple[str, ...]:
    judgement, program = failure.judgement, failure.program
    if signature := error_signature(target, judgement):
        return (signature,)
    assert judgement.kind
    common = (target, judgement.kind.family, judgement.blame)
    node = culprit(failure)
    ops = sorted({triggers.plain_op(n) for n in program.nodes if n is node or n.op != OBSERVER})
    names = sorted(failure.aten_ops) or ops
    dtypes = [t.dtype for t in failure.tensors.values()]
    kernel = None if judgement.blame is Blame.EAGER else canonical_kernel(failure.kernels)
    primary = digest(*common, kernel or (names, sorted(map(str, set(dtypes)))))
    own = {failure.tensors[n].dtype for n in (node.name, *node.refs) if n in failure.tensors}
    used = set(map(triggers.dtype_class, own))
    widest = next((name for name in ("half", "float", "int") if name in used), "bool")
    # Other shapes, operand kinds and dtypes give other kernels for the same cause. A wrong
    # promotion rule is one bug, whichever dtypes it is asked about.
    same_ops = (names, judgement.kind is Kind.DTYPE or widest)
    # A fault in shared code says nothing of the op that met it, which may have a bug of its own.
    shared = _shared_causes(failure, own, has_kernel=kernel is not None)
    causes: list[tuple[object, ...]] = [(cause,) for cause in shared] or [same_ops]
    if judgement.kind is Kind.CRASH:
        causes.append((triggers.plain_op(node), _message(judgement)))  # whatever feeds the op
    # A patched compiler gets aliases of its own, so that a new fault is not taken for an old one.
    return primary, *(digest(*common, *cause, setup_digest) for cause in causes)


def _shared_causes(failure: Failure, own: set[DType], has_kernel: bool) -> Iterator[str]:
    """Faults in code that many ops share, each known by what the reducer could not take away."""
    judgement, program = failure.judgement, failure.program
    assert judgement.kind
    if program.emulate_casts:
        yield Mode.EMULATE_CASTS  # a rounding that the flag has missed
    literals = [arg.value for n in program.nodes for arg in n.args if isinstance(arg, Literal)]
    if is_signed_zero(judgement) and "-0.0" in map(repr, literals):
        yield "literal -0.0"  # the code that writes a constant
    is_wrong_kernel = has_kernel and judgement.kind.family is Kind.VALUE
    if is_wrong_kernel and CATALOGUE[culprit(failure).op].family == "reduction" and own & _BYTES:
        yield "reduction of bytes"  # the code that fills and folds lanes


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


def is_signed_zero(judgement: Judgement) -> bool:
    evidence = judgement.evidence
    return evidence is not None and evidence.eager == evidence.compiled == 0


def _severity(failure: Failure) -> int:
    judgement, evidence = failure.judgement, failure.judgement.evidence
    assert judgement.kind
    if evidence and evidence.eager is not None and evidence.compiled is not None:
        if is_signed_zero(judgement):
            return _SIGNED_ZERO
        is_discrete = not isinstance(evidence.eager, float) or evidence.part is Part.GRADIENT
        if judgement.kind is Kind.SCALAR_ROUNDING and is_discrete:
            return _FLIPPED_BRANCH
    if judgement.kind is Kind.VALUE and _classes(failure) & {HUGE, TINY}:
        return _EXTREME_INPUTS
    return _SEVERITY[judgement.kind]


def _title(failure: Failure) -> str:
    program = failure.program
    modes = [m.value for m in program.modes if m not in (Mode.FORWARD, Mode.BACKWARD)]
    evidence = failure.judgement.evidence
    is_gradient = evidence.part is Part.GRADIENT if evidence else program.backward
    read = {name for node in program.nodes for name in node.refs}
    call = "; ".join(_call(program, node) for node in program.nodes if node.name not in read)
    call += " backward" * is_gradient
    return f"{call}{f' [{chr(44).join(modes)}]' if modes else ''}: {_symptom(failure.judgement)}"


def _call(program: Program, node: Node) -> str:
    inputs = {item.name: item for item in program.inputs}
    nodes = {other.name: other for other in program.nodes}

    def show(arg: Operand) -> str:
        if isinstance(arg, Literal):
            return _number(arg.value)
        if arg.name in nodes:
            return _call(program, nodes[arg.name])
        item = inputs[arg.name]
        if isinstance(item, Scalar):
            return f"{type(item.value).__name__} arg"
        return "0-d " * (not item.shape) + "empty " * (not item.numel) + item.dtype.value

    dtypes = [a for a in node.args if isinstance(a, Literal) and isinstance(a.value, DType)]
    name = triggers.plain_op(node) + {"in-place": "_", "out": ".out"}.get(node.form, "")
    return f"{name}({', '.join(map(show, (*_operands(node), *dtypes)))})"


def _number(value: object) -> str:
    """Short, but never so short that a fraction passes for a whole number."""
    if not isinstance(value, float):
        return str(value)
    texts = (f"{value:.{digits}g}" for digits in _TITLE_DIGITS)
    return next((text for text in texts if not text.lstrip("-").isdigit()), None) or repr(value)


def _symptom(judgement: Judgement) -> str:
    evidence = judgement.evidence
    reason = re.sub(r"\w+", lambda word: _SHORT_NAMES.get(word[0], word[0]), judgement.reason or "")
    if judgement.kind is Kind.SCALAR_ROUNDING:
        dtype = reason.partition(" to ")[2].partition(",")[0]
        return f"scalar {'not ' * reason.startswith('eager')}rounded to {dtype}"
    if judgement.kind is Kind.MISSING_ERROR:
        return f"no error, where eager says {reason.partition(': ')[2]}"
    if evidence is None or evidence.eager is None:
        return reason
    eager, compiled = _number(evidence.eager), _number(evidence.compiled)
    if eager == compiled:
        eager, compiled = repr(evidence.eager), repr(evidence.compiled)
    at = f" at {', '.join(map(_number, evidence.operands))}" if evidence.operands else ""
    changed = "leaves an input " if evidence.part is Part.INPUT else ""
    if judgement.blame is Blame.EAGER:
        return f"eager is wrong: {eager}, not {compiled}{at}"
    return f"{changed}{compiled}, not {eager}{at and ',' + at}"
