"""A case as the short, straight script that a person reads in a bug report."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from dtfuzz.dtypes import DType
from dtfuzz.program import source
from dtfuzz.program.graph import Literal, Operand, Program, Role
from dtfuzz.report import witness
from dtfuzz.report.harness import Harness, harness, module, portable
from dtfuzz.results.finding import Case
from dtfuzz.results.verdict import Blame
from dtfuzz.store.findings import Finding

_WIDEN = """\
def to_fp64(x):
    if torch.is_tensor(x) and x.is_floating_point():
        return x.detach().double().requires_grad_(x.requires_grad)
    return x
"""
_BIT_LEVEL_OPS = frozenset({"view_dtype", "nextafter"})  # another dtype makes them another function


class Script(NamedTuple):
    """`start` runs cleanly, and `ending` raises for as long as the bug is there."""

    start: str
    ending: str

    @property
    def text(self) -> str:
        return self.start + self.ending


def minimal_script(finding: Finding, *, baseline: bool = False) -> Script:
    """With `baseline`, which needs `has_baseline`, it asserts against an fp64 run."""
    case = finding.case
    parts = harness(case, portable(finding.environment))
    helpers: list[str] = []
    lines = [f'device = "{parts.device}"', *parts.prepare]
    ending = witness.assertion(case, prefers_defaults=True)  # as PyTorch's template asks
    if case.judgement.kind in witness.RAISES:
        ending = list(parts.compiled)
    else:
        lines += [*parts.compiled, 'print("eager:   ", repr(eager))']
        lines.append('print("compiled:", repr(compiled))')
    if baseline:
        helpers, statements = _fp64_run(case.program, parts)
        lines += statements
        pair = "compiled, eager" if case.judgement.blame is Blame.EAGER else "eager, compiled"
        ending = [f"assert torch._dynamo.utils.same({pair}, fp64_ref=fp64, equal_nan=True)"]
    code = module(parts.definitions, *helpers, "\n".join(lines))
    start = module(source.imports(code) + "\n".join(parts.imports), code)
    return Script(start, module("\n".join(ending)))


def has_baseline(case: Case) -> bool:
    evidence, program = witness.element(case), case.program
    shares = program.state or any(tensor.alias_of for tensor in program.tensors)  # copies would not
    widens = _BIT_LEVEL_OPS.isdisjoint(program.ops) and not shares
    return bool(evidence and evidence.dtype in witness.DEFAULT_TOLERANCES and widens)


def _fp64_run(program: Program, parts: Harness) -> tuple[list[str], list[str]]:
    """On the CPU, which has fp64 whatever the device."""
    definitions, function = [_WIDEN], "fn"
    lines = ["", 'inputs = [to_fp64(x) for x in make_inputs("cpu")]']
    if not all(tensor.dtype.is_float for tensor in program.tensors):
        lines.append("torch.set_default_dtype(torch.float64)")
    nodes = tuple(node.with_operands(_widened) for node in program.nodes)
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
    lines += [f"fp64 = {parts.call(function, 'inputs')}", 'print("fp64:    ", fp64)']
    if parts.device != "cpu":
        lines.append("eager, compiled = eager.cpu(), compiled.cpu()")
    return definitions, lines


def _widened(arg: Operand) -> Operand:
    is_float_type = isinstance(arg, Literal) and isinstance(arg.value, DType) and arg.value.is_float
    return Literal(DType.FP64) if is_float_type else arg
