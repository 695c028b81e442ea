import dataclasses
import subprocess
import sys

import pytest
import torch

import dtfuzz
from dtfuzz.oracle import method
from tests.checking.planted import BACKENDS

exec(BACKENDS, {})


def fn(x):
    y = x * 2
    return y.sin() + 1


SIN_LINE = f"{__file__}:{fn.__code__.co_firstlineno + 2}"


def test_importing_the_package_does_not_import_torch():
    code = "import sys, dtfuzz, dtfuzz.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_wrong_value_comes_with_its_evidence():
    result = dtfuzz.check(fn, (torch.tensor([0.0]),), target="wrong_sin:cpu")
    assert isinstance(result, dtfuzz.CheckResult)
    assert (result.kind, result.blame) == ("value", "compiled")
    assert (result.op, result.source, result.where) == ("sin", SIN_LINE, "output 0")
    evidence = result.evidence
    assert (evidence.operands, evidence.eager, evidence.compiled) == ((0.0,), 1.0, 1.25)
    assert (evidence.fp64, evidence.ulps) == (1.0, 2**21)


@pytest.mark.parametrize(
    ("backend", "kind"), [("finite_sin", "special-value"), ("wide_sin", "dtype")]
)
def test_other_kinds_are_located(backend, kind):
    result = dtfuzz.check(fn, torch.tensor([1.0, torch.inf]), target=f"{backend}:cpu")
    assert (result.kind, result.op, result.source) == (kind, "sin", SIN_LINE)


def test_a_scalars_rounding_is_located_at_the_op_as_written():
    @torch._dynamo.register_backend
    def unrounded(graph, inputs):
        return lambda x: [out.to(x.dtype) for out in graph(x.float())]

    x = torch.full((32,), 1.7).bfloat16()
    result = dtfuzz.check(lambda x: torch.rsub(x, 1.7), [x], target="unrounded:cpu")
    assert (result.kind, result.op) == ("scalar-rounding", "rsub")
    assert result.evidence.operands == (1.703125, 1.7)


def test_the_first_wrong_op_is_found_in_a_long_function():
    def long(x):
        for _ in range(9):
            x = x + 1
        return (x.sin() - 1).abs().sin()

    result = dtfuzz.check(long, [torch.zeros(2)], target="wrong_sin:cpu")
    assert (result.op, result.evidence.operands) == ("sin", (9.0,))


def test_a_bug_is_reported_where_an_input_is_fp8():
    x = torch.ones(4).to(torch.float8_e4m3fn)
    result = dtfuzz.check(lambda x: x.float().sin(), x, "wrong_sin:cpu")
    assert (result.verdict, result.op) == ("bug", "sin"), result


@pytest.mark.parametrize(("fault", "verdict"), [("rounded", "rounding"), ("wrong", "bug")])
def test_forward_mode_with_a_constant_operand_is_judged_at_depth(monkeypatch, fault, verdict):
    def pushed(x):
        return torch.func.jvp(lambda y: y.sin() * x, (x + 1,), (x + 2,))

    monkeypatch.setattr(method, "SHORT_CALLS", -1)
    result = dtfuzz.check(pushed, torch.linspace(0, 1, 24), f"{fault}_sin:cpu")
    assert result.verdict == verdict, result


def test_tensors_inside_a_returned_object_are_compared():
    @dataclasses.dataclass
    class Output:
        value: torch.Tensor

    assert dtfuzz.check(lambda x: Output(x.sin()), [torch.ones(2)], "wrong_sin:cpu").is_bug


@pytest.mark.parametrize(("eager", "compiled"), [(1e20, 2e20), (1.0, torch.nan), (torch.inf, 1.0)])
def test_any_python_float_in_a_result_is_judged(eager, compiled):
    def fn(x):
        return x + 1, compiled if torch.compiler.is_compiling() else eager

    result = dtfuzz.check(fn, [torch.ones(2)], "eager:cpu")
    assert result.kind in ("value", "special-value"), result


def test_inputs_are_left_alone_and_any_number_of_checks_compiles():
    def mutating(x):
        return x.add_(1)

    for size in range(1, torch._dynamo.config.recompile_limit + 3):
        x = torch.zeros(size)
        address = x.data_ptr()
        assert dtfuzz.check(mutating, (x,), "eager:cpu").verdict == "match"
        assert (x.sum(), x.data_ptr()) == (0, address)


def test_a_refusal_by_both_is_a_match_and_a_broken_function_is_not():
    zero = torch.zeros(2, dtype=torch.int64)
    assert dtfuzz.check(lambda x: x // x, (zero,), "aot_eager:cpu").verdict == "match"
    broken = dtfuzz.check(lambda x: x.no_such_method(), (zero,), "aot_eager:cpu")
    assert broken.verdict == "unjudged"
    assert "no_such_method" in broken.reason


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"target": "nothing:cpu"}, "no back end"), ({"options": {"nothing": 1}}, "nothing")],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        dtfuzz.check(fn, (torch.ones(1),), **arguments)


@pytest.mark.parametrize(
    "op",
    [
        torch.nn.BatchNorm3d(2),
        torch.nn.ReflectionPad3d(1),
        torch.nn.AdaptiveAvgPool3d(2),
        torch.nn.Upsample(scale_factor=1.5, mode="trilinear"),
        lambda x: torch.linalg.cross(x, x.flip(0)),
        lambda x: x.renorm(2, 0, 0.7),
    ],
)
def test_ops_outside_the_catalogue_tell_rounding_from_a_fault(op):
    x = torch.randn(2, 2, 3, 3, 3, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        verdicts = [
            dtfuzz.check(lambda x: op(x.sin()), (x,), f"{backend}:cpu").verdict
            for backend in ("rounded_sin", "wrong_sin")
        ]
    assert verdicts == ["rounding", "bug"]
