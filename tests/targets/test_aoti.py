import runpy
from pathlib import Path

import pytest
import torch
from torch._inductor.codegen.cpp import CppOverrides

from dtfuzz.program.graph import Mode
from dtfuzz.program.scope import Scope
from dtfuzz.results.target import TargetName
from dtfuzz.targets import aoti_library
from dtfuzz.targets.aoti import AotiTarget
from dtfuzz.targets.aoti_export import export_calls
from dtfuzz.targets.base import CompileFailure, Unit, Unsupported

SEED = runpy.run_path(str(Path(__file__).parents[2] / "seeds/int64_floordiv_0d_constant.py"))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class Captures(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.plain = torch.arange(9.0, device=device)
        self.register_buffer("buffer", torch.arange(18.0, device=device)[::2])
        self.weight = torch.nn.Parameter(torch.tensor(3.0, device=device), requires_grad=False)

    def forward(self, x, scale):
        y = x * scale + self.plain - self.buffer * self.weight
        # nanmedian has no C shim, so it goes through the proxy executor.
        return y, torch.nanmedian(y, 0).values


def target(device="cpu", patches_compiler=True):
    return AotiTarget(TargetName("aoti", device), patches_compiler=patches_compiler)


def ramp(size, device="cpu"):
    return torch.arange(size, dtype=torch.float32, device=device)


def units(device):
    sizes = [(ramp(5, device),), (ramp(11, device),)]
    return {
        "captures": Unit(Captures(device), [(ramp(9, device), 2.0), (ramp(9, device), -1.0)]),
        "dynamic": Unit(lambda x: (x * x.shape[0]).sum(), sizes, dynamic=True),
        "mutates": Unit(lambda x: x.add_(1) * 2, [(ramp(9, device),)]),
        "divides": Unit(
            lambda x, y: x // y, [(ramp(4, device).long(), ramp(4, device).long() + 1)]
        ),
        "seed": Unit(SEED["fn"], [SEED["make_inputs"](device)]),
    }


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def batch(request):
    aoti = target(request.param)
    lowered = {name: (unit, aoti.lower(unit)) for name, unit in units(request.param).items()}
    aoti.link()
    yield lowered
    assert aoti.patches_compiler, "the shared library gave way to one package per graph"


@pytest.mark.parametrize("name", ["captures", "dynamic", "mutates", "divides"])
def test_graphs_that_share_a_library_match_eager(batch, name):
    unit, lowered = batch[name]
    compiled = lowered.load()
    for first, *rest in unit.calls:
        ours, theirs = first + 3, first + 3
        torch.testing.assert_close(compiled(ours, *rest), unit.fn(theirs, *rest), rtol=0, atol=0)
        assert torch.equal(ours, theirs)


def test_a_shared_library_gives_what_a_package_gives(batch):
    unit, shared = batch["seed"]
    (x,) = unit.calls[0]
    alone = target(x.device.type, patches_compiler=False).lower(unit)
    assert torch.equal(shared.load()(x), alone.load()(x))
    assert len(shared.kernels) == len(alone.kernels) == 1
    if x.is_cpu:
        assert shared.kernels == alone.kernels
    if x.is_cpu and torch.__version__.startswith("2.13."):
        assert shared.load()(x)[0] == -2 != unit.fn(x)[0]


def test_a_call_that_was_not_exported_is_refused_rather_than_run(batch):
    unit, lowered = batch["mutates"]
    with pytest.raises(Unsupported, match="not exported"):
        lowered.load()(unit.calls[0][0][:3])


def test_a_kernel_that_does_not_build_costs_only_its_graph(monkeypatch):
    aoti = target()
    x = ramp(1)
    with monkeypatch.context() as patch:
        patch.setattr(CppOverrides, "sin", staticmethod(lambda x: f"no_such_sine({x})"))
        bad = aoti.lower(Unit(torch.sin, [(x,)]))
    good = aoti.lower(Unit(torch.cos, [(x,)]))
    aoti.link()
    with pytest.raises(CompileFailure, match="no_such_sine"):
        bad.load()
    assert good.load()(x) == 1


def test_sizes_share_an_export_only_if_it_admits_them():
    def exports(*sizes):
        return len(export_calls(Unit(torch.neg, [(ramp(n),) for n in sizes], dynamic=True)))

    assert exports(5, 11) == 1
    assert exports(5, 1) == 2  # export specialises a size of one


def test_what_export_refuses_is_unsupported():
    with pytest.raises(Unsupported, match="export refused"):
        target().lower(Unit(lambda x: x if x.sum() > 0 else -x, [(ramp(3),)]))


def test_there_is_no_backward_pass():
    assert Mode.BACKWARD not in target().narrow(Scope(("add",))).modes
    with pytest.raises(Unsupported, match="backward"):
        target().lower(Unit(torch.neg, [(ramp(3).requires_grad_(),)]))


def test_a_missing_hook_falls_back_to_the_public_api(monkeypatch):
    monkeypatch.delattr(aoti_library.codecache, "_precompile_header")
    with pytest.warns(UserWarning, match="one package per graph"):
        assert target().batch_size == 1
