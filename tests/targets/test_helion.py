import runpy
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.program.source import case_file
from dtfuzz.results.target import TargetName
from dtfuzz.targets import registry
from dtfuzz.targets.base import CompileFailure, Unit, Unsupported

FAULT = Path(__file__).parents[1] / "faults/helion_scalar_cast.py"
INPUTS = (
    Tensor("x0", DType.BF16, (20, 32), (1, -2, 3)),
    Tensor("x1", DType.BF16, (32, 17), (1, 0)),
)
SCALE = Node("t0", "mul_operator", (Literal(2.0), Ref("x0")))
PRODUCT = Node("t1", "mm", (Ref("t0"), Ref("x1")))


def resolved(name):
    return registry.resolve(TargetName.parse(name), patches_compiler=True)


@pytest.fixture(params=["helion:cuda", "helion-sim:cuda"], ids=["gpu", "triton-sim"])
def target(request):
    if not (find_spec("helion") and find_spec("triton")):
        pytest.skip("needs Helion and Triton")
    if request.param == "helion:cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return resolved(request.param)


def unit(target, *nodes, inputs=INPUTS):
    program, names = Program(inputs, nodes, (nodes[-1].name,)), {}
    exec(case_file(program), names)
    return Unit(names["fn"], [names["make_inputs"](target.device)], program=program)


def test_it_says_why_it_cannot_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "helion.exc", None)
    with pytest.raises(UserError, match="`helion` extra"):
        resolved("helion:cuda")
    with pytest.raises(UserError, match="needs a GPU"):
        resolved("helion:cpu")


def test_a_kernel_matches_eager(target):
    case = unit(target, SCALE, PRODUCT)
    lowered = target.lower(case)
    assert torch.equal(lowered.load()(*case.calls[0]), case.fn(*case.calls[0]))
    assert "tl.dot" in lowered.kernels[0]


@pytest.mark.parametrize("op", ["flatten", "digamma"])
def test_what_does_not_fit_is_unsupported(target, op):
    with pytest.raises(Unsupported):
        target.lower(unit(target, Node("t0", op, (Ref("x0"),))))


@pytest.mark.parametrize("nodes", [(SCALE,), (SCALE, PRODUCT)])
def test_the_planted_missing_cast_is_reported(target, monkeypatch, nodes):
    if not version("helion").startswith("1.2."):
        pytest.skip("the fault is written against Helion 1.2's code generator")
    from helion._compiler.inductor_lowering import GenerateASTFromInductor
    from helion.runtime.kernel import BoundKernel

    monkeypatch.setattr(GenerateASTFromInductor, "mul", GenerateASTFromInductor.mul)
    monkeypatch.setattr(BoundKernel, "to_code", BoundKernel.to_code)
    runpy.run_path(str(FAULT))
    with pytest.raises(CompileFailure, match="fp32"):
        target.lower(unit(target, *nodes))


def test_a_long_pointwise_loop_matches_eager(target):
    long = Tensor("x0", DType.BF16, (70_001,), (1, -2, 3))
    case = unit(target, SCALE, inputs=(long,))
    assert torch.equal(target.lower(case).load()(*case.calls[0]), case.fn(*case.calls[0]))
