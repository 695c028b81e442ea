import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.codegen.mps import MetalKernel, MetalOverrides

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets.base import CompileFailure, Unit, Unsupported
from dtfuzz.targets.metal_lint import MetalLintTarget

ROOT = Path(__file__).parents[2]
SEED = runpy.run_path(str(ROOT / "seeds/pad_after_gelu_bf16.py"))


@pytest.fixture
def target():
    target = MetalLintTarget(TargetName.parse("metal-lint:mps"), patches_compiler=True)
    yield target
    target.reset()


def seed_unit():
    return Unit(SEED["fn"], [SEED["make_inputs"]("cpu")])


def test_sound_kernels_pass(target):
    x = torch.ones(4, 40, dtype=torch.bfloat16)
    units = [
        seed_unit(),
        Unit(lambda x: x[1:].mul_(2), [(x.clone(),)]),
        Unit(lambda x: F.layer_norm(x, (40,)) * torch.tensor(1.7), [(x.clone().requires_grad_(),)]),
        Unit(lambda x, s: (x * s).amax(-1) + x.shape[0], [(x, 0.5)], dynamic=True),
    ]
    lowered = [target.lower(unit) for unit in units]
    target.link()
    assert [item.load() for item in lowered] == [None] * len(units)
    assert all("kernel void" in kernel for item in lowered for kernel in item.kernels)
    assert len(lowered[2].kernels) > 1, "the backward pass has kernels too"


def test_the_planted_missing_cast_is_reported_for_its_graph_only(target, monkeypatch):
    monkeypatch.setattr(MetalKernel, "codegen_kernel", MetalKernel.codegen_kernel)
    runpy.run_path(str(ROOT / "tests/faults/metal_masked_cast.py"))
    bad = target.lower(seed_unit())
    good = target.lower(Unit(lambda x: F.pad(F.gelu(x), (1, 0)), [(torch.ones(4, 16),)]))
    target.link()
    with pytest.raises(CompileFailure, match="does not convert implicitly to bfloat"):
        bad.load()
    assert good.load() is None


def test_an_error_in_the_metal_generator_is_a_finding(target, monkeypatch):
    monkeypatch.setattr(
        MetalOverrides, "sin", staticmethod(lambda x: MetalOverrides.to_dtype(x, 0))
    )
    with pytest.raises(CompileFailure, match="KeyError"):
        target.lower(Unit(lambda x: x.sin(), [(torch.ones(4),)]))


def test_a_graph_that_fails_inside_a_loop_does_not_spoil_the_next(target, monkeypatch):
    def decline(x):
        raise NotImplementedError

    monkeypatch.setattr(MetalOverrides, "sin", staticmethod(decline))
    with pytest.raises(Unsupported):
        target.lower(Unit(lambda x: x.sin().sum(-1), [(torch.ones(32, 2000),)]))
    lowered = target.lower(Unit(lambda x: x.cos(), [(torch.ones(4),)]))
    target.link()
    assert lowered.load() is None


def test_fp64_is_left_out(target):
    assert DType.FP64 not in target.narrow(Scope(("add",))).dtypes
    with pytest.raises(Unsupported, match="fp64"):
        target.lower(Unit(lambda x: x.double() + 1, [(torch.ones(4),)]))


@pytest.mark.parametrize(
    ("name", "compiler", "cause"),
    [
        ("metal-lint:cpu", "g++", "write metal-lint:mps"),
        ("metal-lint:mps", "no-such-compiler", "needs g"),
        ("metal-lint:mps", "true", "gives others"),
    ],
)
def test_it_says_why_it_cannot_run(monkeypatch, name, compiler, cause):
    monkeypatch.setenv("CXX", compiler)
    with pytest.raises(UserError, match=cause):
        MetalLintTarget(TargetName.parse(name), patches_compiler=True)
