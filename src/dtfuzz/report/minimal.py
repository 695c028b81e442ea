"""A case as the short, straight script that a person reads in a bug report."""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.dtypes import DType
from dtfuzz.program import source
from dtfuzz.program.graph import Literal, Operand, Program, Role
from dtfuzz.report import witness
from dtfuzz.report.harness import Harness, harness, module, portable, suite
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Evidence, Kind
from dtfuzz.store.findings import Finding

_WIDEN = """\
def to_fp64(x):
    if torch.is_tensor(x) and x.is_floating_point():
        return x.detach().double().requires_grad_(x.requires_grad)
    return x
"""
_BIT_LEVEL_OPS = frozenset({"view_dtype", "nextafter"})  # another dtype makes them another function


def minimal_script(finding: Finding, *, baseline: bool) -> str:
    """It ends in an exception for as long as the bug is there. `baseline` adds an fp64 run."""
    case = finding.case
    parts = harness(case, portable(finding.environment))
    helpers, lines = list(parts.helpers), [f'device = "{parts.device}"']
    if case.judgement.kind is Kind.MISSING_ERROR:
        lines += [*parts.prepare, *parts.compiled, 'print("compiled:", compiled)']
        lines.append(f"{parts.eager}  # raises, as the compiled function should")
    else:
        lines += [parts.eager, *parts.prepare, *parts.compiled]
        lines += ['print("eager:   ", eager)', 'print("compiled:", compiled)']
        if baseline and has_baseline(case):
            definitions, statements = _fp64_run(case.program, parts)
            helpers += definitions
            lines += statements
        lines += _assertion(case)
    code = module(parts.body, *helpers, "\n".join(lines))
    return module(source.imports(code) + "\n".join(parts.imports), code)


def has_baseline(case: Case) -> bool:
    evidence = witness.element(case)
    widens = _BIT_LEVEL_OPS.isdisjoint(case.program.ops) and not case.program.state
    return bool(evidence and evidence.fp64 is not None and widens)


def close_assertion(evidence: Evidence) -> str:
    """Only the wrong element is compared: others may differ legally, or be tied indices."""
    at = witness.subscript(evidence)
    return f"torch.testing.assert_close(compiled{at}, eager{at}, equal_nan=True)"


def _assertion(case: Case) -> list[str]:
    kind = case.judgement.kind
    if kind in witness.RAISES:
        return []
    if evidence := witness.element(case):
        if not witness.is_close(evidence, evidence.compiled):
            return [close_assertion(evidence)]
        steps, gone = witness.element_test(evidence, case.judgement.blame)
        return [*steps, f"assert {gone}, got"]
    if witness.witness(case):
        return [f"assert compiled.{kind} == eager.{kind}, (compiled.{kind}, eager.{kind})"]
    return ["torch.testing.assert_close(compiled, eager, equal_nan=True)"]


def _fp64_run(program: Program, parts: Harness) -> tuple[list[str], list[str]]:
    """On the CPU, which has fp64 whatever the device."""
    definitions, function = [_WIDEN], "fn"
    lines = ["", 'inputs = [to_fp64(x) for x in make_inputs("cpu")]']
    if not all(tensor.dtype.is_float for tensor in program.tensors):
        lines.append("torch.set_default_dtype(torch.float64)")
    nodes = tuple(
        replace(
            n,
            args=tuple(map(_widened, n.args)),
            keywords=tuple((k, _widened(a)) for k, a in n.keywords),
        )
        for n in program.nodes
    )
    if nodes != program.nodes:
        function = "fn_fp64"
        text = source.function(replace(program, nodes=nodes, autocast=None))
        text = text.replace("def fn(", "def fn_fp64(").replace("fn = ", "fn_fp64 = ")
        definitions.append(text.replace("Model(", "ModelFp64("))
    for tensor in program.captured:
        wide = f"to_fp64(fn.{tensor.name})"
        if tensor.role is Role.PARAMETER:
            wide = f"torch.nn.Parameter({wide}, requires_grad=False)"
        lines.append(f"{function}.{tensor.name} = {wide}")
    same = "torch._dynamo.utils.same(eager, compiled, fp64_ref=fp64, equal_nan=True)"
    lines += [f"fp64 = {parts.call(function, 'inputs')}", 'print("fp64:    ", fp64)']
    if parts.device != "cpu":
        lines.append("eager, compiled = eager.cpu(), compiled.cpu()")
    lines.append(suite("with torch.no_grad():", [f'print("same:    ", {same})']))
    return definitions, lines


def _widened(arg: Operand) -> Operand:
    is_float_type = isinstance(arg, Literal) and isinstance(arg.value, DType) and arg.value.is_float
    return Literal(DType.FP64) if is_float_type else arg
