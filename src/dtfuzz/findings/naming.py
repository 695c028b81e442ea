"""From a reduced failure to a case: its triggers, title and rank."""

from __future__ import annotations

import math
import re
from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.findings.ranking import harm_of
from dtfuzz.findings.signing import signatures
from dtfuzz.ops import op_of, spec
from dtfuzz.program import names
from dtfuzz.program.graph import Form, GradMode, Literal, Mode, Node, Operand, Program, Ref, Scalar
from dtfuzz.program.value_classes import SPECIAL
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import PRODUCER, is_plain_chain
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case, Trigger
from dtfuzz.results.verdict import Blame, Judgement, Kind, Part

_TITLE_OPS = 8
_FAILURES = {Kind.CRASH: "crashes: ", Kind.COMPILE_ERROR: "fails to compile: "}
_GIVES = {Part.INPUT: "leaves an input", Part.GRADIENT: "gives a gradient of"}
_TITLE_DIGITS = (6, 9)  # the second tells any two fp32 numbers apart
_SHORT_NAMES = {dtype.torch_name: dtype.value for dtype in DType}


def make_case(target: str, failure: Failure, setup_digest: str | None) -> Case:
    judgement = _located(failure)
    failure = replace(failure, judgement=judgement)
    return Case(
        target,
        failure.program,
        judgement,
        _title(failure),
        int(harm_of(failure)),
        signatures(target, failure, setup_digest),
        "\n".join(failure.kernels),
        failure.aten_ops,
    )


def make_trigger(target: str, use: Failure, reduced: Failure) -> Trigger:
    """The operand kinds of `use`, with only the values and traits that `reduced` still needs."""
    node, final = use.culprit, reduced.culprit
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


def _classes(failure: Failure) -> frozenset[str]:
    return frozenset().union(
        *(triggers.value_classes(n, failure.tensors) for n in failure.program.nodes)
    )


def _located(failure: Failure) -> Judgement:
    """Add to a chain's judgement the op that goes wrong, and its operands at that element."""
    judgement, node = failure.judgement, failure.culprit
    if not is_plain_chain(failure.program):
        return judgement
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
    pairs = zip(op_of(node.op).slots, node.args, strict=False)
    shape_only = op_of(node.op).family == "constructor"
    kinds = spec.Num if shape_only else spec.Lead | spec.Other | spec.Num
    return [arg for slot, arg in pairs if isinstance(slot, kinds)]


def _single_value(failure: Failure, arg: Operand) -> bool | int | float | None:
    if not isinstance(arg, Ref):
        return (
            arg.value if isinstance(arg, Literal) and isinstance(arg.value, int | float) else None
        )
    if arg.name in failure.tensors:
        values = failure.tensors[arg.name].values
        return values[0] if len(set(map(repr, values))) == 1 else None
    return next(
        (i.value for i in failure.program.inputs if isinstance(i, Scalar) and i.name == arg.name),
        None,
    )


def _title(failure: Failure) -> str:
    program = failure.program
    modes = [m.value for m in program.modes if m not in (Mode.FORWARD, Mode.BACKWARD)]
    evidence = failure.judgement.evidence
    is_gradient = evidence.part is Part.GRADIENT if evidence else program.backward
    words = [_calls(program), *(["backward"] if is_gradient else [])]
    modes += [program.grad_mode] * (program.grad_mode is not GradMode.ENABLED)
    modes += program.contexts
    modes += ["fullgraph"] * program.fullgraph
    if needs := [*modes, *dict(program.settings), *(["second call"] if program.earlier else [])]:
        words.append(f"[{','.join(needs)}]")
    return f"{' '.join(words)}: {_symptom(failure.judgement)}"


def _calls(program: Program) -> str:
    """A chain reads as nested calls. A longer program reads as its ops in order, and its dtypes."""
    if is_plain_chain(program):
        read = {name for node in program.nodes for name in node.refs}
        return "; ".join(_call(program, node) for node in program.nodes if node.name not in read)
    ops = [_op_name(node) for node in program.nodes]
    if len(ops) > _TITLE_OPS:
        ops = list(dict.fromkeys(ops))
    if len(ops) > _TITLE_OPS:  # what only moves data says least
        telling = (n for n in program.nodes if names.family(n.op) not in ("shape", "cast"))
        ops = list(dict.fromkeys(map(_op_name, telling))) or ops
    if len(ops) > _TITLE_OPS:
        ops[_TITLE_OPS - 1 : -1] = ["..."]
    dtypes = dict.fromkeys(tensor.dtype.value for tensor in program.tensors)
    return f"{', '.join(ops)} ({', '.join(dtypes)})"


def _op_name(node: Node) -> str:
    name = names.called(node.op)
    if node.form is Form.IN_PLACE and not op_of(node.op).is_overload:
        return f"{name.removesuffix('_')}_"
    return f"{name}.out" if node.form is Form.OUT else name


def _call(program: Program, node: Node) -> str:
    inputs = {item.name: item for item in program.inputs}
    nodes = {other.name: other for other in program.nodes}

    def show(arg: Operand) -> str:
        if not isinstance(arg, Ref):
            return _number(arg.value) if isinstance(arg, Literal) else "..."
        if arg.name in nodes:
            return _call(program, nodes[arg.name])
        item = inputs[arg.name]
        if isinstance(item, Scalar):
            return f"{type(item.value).__name__} arg"
        return f"{'0-d ' if not item.shape else '' if item.numel else 'empty '}{item.dtype}"

    dtypes = [a for a in node.args if isinstance(a, Literal) and isinstance(a.value, DType)]
    modes = re.findall(r"mode=('\w+')", op_of(node.op).template)
    return f"{_op_name(node)}({', '.join((*map(show, (*_operands(node), *dtypes)), *modes))})"


def _number(value: object) -> str:
    """Print a number briefly, but never so that a fraction passes for a whole number."""
    if not isinstance(value, float):
        return str(value)
    texts = (f"{value:.{digits}g}" for digits in _TITLE_DIGITS)
    return next((text for text in texts if not text.lstrip("-").isdigit()), None) or repr(value)


def _symptom(judgement: Judgement) -> str:
    evidence = judgement.evidence
    reason = re.sub(r"\w+", lambda word: _SHORT_NAMES.get(word[0], word[0]), judgement.reason or "")
    if judgement.kind is Kind.SCALAR_ROUNDING:
        dtype = reason.partition(" to ")[2].partition(",")[0]
        return f"scalar {'not ' if reason.startswith('eager') else ''}rounded to {dtype}"
    if judgement.kind is Kind.MISSING_ERROR:
        return f"no error, where eager says {reason.partition(': ')[2]}"
    if evidence is None or evidence.eager is None:
        return _FAILURES.get(judgement.kind or Kind.VALUE, "") + reason
    eager, compiled = _number(evidence.eager), _number(evidence.compiled)
    if eager == compiled:
        eager, compiled = repr(evidence.eager), repr(evidence.compiled)
    at = f" at {', '.join(map(_number, evidence.operands))}" if evidence.operands else ""
    if judgement.blame is Blame.EAGER:
        return f"eager is wrong: {eager}, not {compiled}{at}"
    return f"{_GIVES.get(evidence.part, 'returns')} {compiled}, not {eager}{at and ',' + at}"
