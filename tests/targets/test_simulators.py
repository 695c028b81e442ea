from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.codegen import mps, triton
from torch._inductor.ops_handler import OpsHandler

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.generate.sweep import memory
from dtfuzz.inputs import runnable
from dtfuzz.program.graph import Literal, Mode, Node, Program, Ref, Tensor
from dtfuzz.results.cell import Cell, Table
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import COMPILER_HANGS, Blame, Kind, Verdict, bug
from dtfuzz.sandbox.evaluate import Conditions, evaluate, evaluate_death
from dtfuzz.targets import registry
from dtfuzz.targets.base import CompileFailure, Unit, Unsupported
from tests.faults import generators

TRITON, METAL = "triton-sim:cuda", "metal-sim:mps"


@pytest.fixture(scope="module", params=[TRITON, METAL], ids=["triton", "metal"])
def target(request):
    if request.param == TRITON and not find_spec("triton"):
        pytest.skip("needs Triton")
    made = registry.resolve(TargetName.parse(request.param), patches_compiler=True)
    made.unoptimised = True
    yield made
    made.reset()


def built(target, fn, *args, **how):
    lowered = target.lower(Unit(fn, [args], **how))
    target.link()
    return lowered.load()


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_sound_kernels_give_eagers_values(target):
    def fn(x, rows, long):
        weights = torch.tensor([1.0, 2, 3, 4, 5, 6, 7, 8, 9, 10])
        return (
            F.pad(F.gelu(x), (1, 0)),
            x.float().flatten()[:10] * weights,
            F.layer_norm(rows, (70,)).argmax(1),
            (rows * 9).long().sum(1),
            rows.cumsum(1),
            long.softmax(-1),
            long.sign().half().index_add(0, torch.arange(3) // 2, long.round().half()),
            rows @ torch.tensor([[1.0, 2, 3]] * 70),
        )

    args = draw(4, 16).bfloat16(), draw(33, 70), draw(3, 2500)
    torch.testing.assert_close(built(target, fn, *args)(*args), fn(*args))


def test_as_a_back_end_it_runs_a_backward_pass(target):
    x = draw(4, 40).half().requires_grad_()
    compiled = torch.compile(lambda x: x.var(-1), backend=target.name.backend)
    (got,), (expected,) = (torch.autograd.grad(y.sum(), x) for y in (compiled(x), x.var(-1)))
    torch.testing.assert_close(got, expected, rtol=2e-3, atol=1e-4)


def test_every_16_bit_value_is_rounded_as_in_eager(target):
    def fn(x):
        return (x.float() * 1.7).half(), (x.float() * 1.7).bfloat16()

    x = torch.arange(-(2**15), 2**15).short().view(torch.half)
    torch.testing.assert_close(built(target, fn, x)(x), fn(x), rtol=0, atol=0, equal_nan=True)


def test_planted_faults_show(target, monkeypatch):
    is_metal = str(target.name) == METAL
    names = ["dropped NaN", "store past the end", "missing cast" if is_metal else "no overload"]
    generators.plant(str(target.name), names, monkeypatch.setattr)
    x, nan = draw(16).bfloat16(), torch.full((16,), torch.nan)
    assert not built(target, lambda a, b: a.maximum(b), x, nan)(x, nan).isnan().any()
    with pytest.raises(RuntimeError, match="out of the bounds"):
        built(target, lambda x: x.acos(), x)(x)
    with pytest.raises(CompileFailure):
        built(target, lambda x: x.ceil() if is_metal else x.asinh(), x)(x)


# The first element is in the block that one order runs last.
@pytest.mark.parametrize("shift", ["+ 1) % 16", "+ 15) % 16", "* 0)"])
def test_a_read_fused_with_a_write_shows_whichever_way_it_looks(target, monkeypatch, shift):
    read = r"in_ptr0( \+ \(|\[)x0"
    fault = generators.Fault("", "", read, rf"out_ptr1\1(x0 {shift}")
    monkeypatch.setitem(generators.FAULTS[str(target.name)], "shifted", fault)
    generators.plant(str(target.name), ["shifted"], monkeypatch.setattr)
    x = torch.ones(16)
    built(target, lambda x: x.mul_(2), x.clone())(x)
    assert 0 < (x > 2).sum() < 15


def test_what_needs_the_device_is_declined_with_the_reason(target):
    with pytest.raises(Unsupported, match="cpp_wrapper needs the real device"):
        built(target, lambda x: x + 1, draw(4), options={"cpp_wrapper": True})


def test_an_op_that_the_generator_lacks_is_a_finding_as_on_the_device(target, monkeypatch):
    for overrides in (mps.MetalOverrides, triton.TritonOverrides):
        monkeypatch.setattr(overrides, "tanh", OpsHandler.tanh)
    with pytest.raises(CompileFailure, match="does not implement tanh"):
        built(target, lambda x: x.tanh(), draw(4))


def test_a_kernel_that_only_the_compiler_refuses_is_a_finding(target, monkeypatch):
    if target.name.backend != "triton-sim":
        pytest.skip("Metal is always built")
    loop = r"\g<0>\n    for _ in range(xoffset):\n        xindex = xindex.to(tl.int64)"
    fault = generators.Fault("", "", r"xmask = .*", loop)
    monkeypatch.setitem(generators.FAULTS[TRITON], "retyped", fault)
    generators.plant(TRITON, ["retyped"], monkeypatch.setattr)
    x = draw(9)
    assert torch.equal(built(target, lambda x: -x, x)(x), -x)
    monkeypatch.setattr(target, "unoptimised", False)
    with pytest.raises(CompileFailure, match=r"(?i)loop-carried"):
        built(target, lambda x: x * 2, x)


def test_triton_saturates_a_cast_as_a_gpu_does(target):
    if str(target.name) != TRITON:
        pytest.skip("Metal leaves it undefined")
    x = torch.tensor([2.0**31, -1e20, -7.9])
    assert built(target, lambda x: x.int(), x)(x).tolist() == [2**31 - 1, -(2**31), -7]


def test_an_unsigned_byte_is_inverted(target):
    x = torch.tensor([0, 5, 255], dtype=torch.uint8)
    assert built(target, lambda x: ~x, x)(x).tolist() == [255, 250, 0]


def test_triton_divides_as_a_gpu_may(target):
    if str(target.name) != TRITON:
        pytest.skip("Metal's division is exact")
    edges = torch.tensor([0.0, -0.0, 3, -3, 1e-45, 1e38, torch.inf, -torch.inf, torch.nan])
    x, y = torch.cartesian_prod(edges, edges).T.contiguous()
    compiled = built(target, lambda x, y: (x / y, x % 1), x, y)
    quotient, remainder = compiled(x, y)
    assert repr(quotient.tolist()) == repr((x / y).tolist())
    assert repr(remainder[:36].tolist()) == repr((x % 1)[:36].tolist())
    # Exact division rounds 9.9999997 up to 10. An H200 does not.
    assert compiled(torch.full_like(x, 17), torch.full_like(x, 1.7))[0].floor().eq(9).all()


@pytest.mark.parametrize(
    ("found", "reason"),
    [
        (bug(Kind.TIMEOUT, "compiled code does not finish"), "too long to simulate"),
        (bug(Kind.STRIDE, "other strides"), "as the device's may"),
        (replace(bug(Kind.VALUE, "1, not 2"), blame=Blame.EAGER), "the wrong side"),
        (bug(Kind.TIMEOUT, COMPILER_HANGS), COMPILER_HANGS),
    ],
)
def test_what_a_simulator_cannot_decide_is_unjudged(target, found, reason):
    x = Tensor("x0", DType.FP32, (8,), (0.3,))
    program = Program((x,), (Node("t0", "sin", (Ref("x0"),)),), ("t0",))
    ruled = evaluate_death(program, target, Conditions(), found, 0).judgement
    assert reason in ruled.reason and ruled.is_bug is (reason == COMPILER_HANGS)


def test_triton_finds_the_first_nan(target):
    """Its helper does so with `not`, which Python would apply to a whole block."""
    if str(target.name) != TRITON:
        pytest.skip("it is about the interpreter")
    x = draw(16).index_fill(0, torch.tensor([1, 7, 12]), torch.nan)
    assert built(target, lambda x: x.argmax(), x)(x) == 1


@pytest.mark.parametrize(
    ("op", "scalars", "dtype", "value", "verdict", "reason"),
    [
        ("add", (1.7,), DType.BF16, -1.703125, Verdict.ROUNDING, ""),
        ("remainder", (1.7,), DType.BF16, 1.703125, Verdict.BUG, "rounds the scalar"),
        ("clamp_min", (2**31 + 1,), DType.FP16, 1.0, Verdict.UNJUDGED, "CPU's eager refuses"),
        ("std", (-1, 0), DType.FP32, 4e22, Verdict.UNJUDGED, "would not be seen"),
    ],
)
def test_triton_is_not_held_to_what_only_the_cpus_eager_does(
    target, op, scalars, dtype, value, verdict, reason
):
    if str(target.name) != TRITON or (verdict is Verdict.BUG and torch.__version__ >= "2.14"):
        pytest.skip("one simulator shows it, on a torch that leaves the scalar unrounded")
    node = Node("t0", op, (Ref("x0"), *map(Literal, scalars)))
    program = Program((Tensor("x0", dtype, (8,), (value, -value)),), (node,), ("t0",))
    found = evaluate(program, target).judgement
    assert found.verdict is verdict and reason in (found.reason or "")


def test_triton_runs_the_branches_of_a_condition(target):
    if str(target.name) != TRITON:
        pytest.skip("up to torch 2.13, each branch's Metal kernel gets the same name")

    def fn(x):
        return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos(), (x,))

    compiled = built(target, fn, draw(9))
    for x in (draw(9), -draw(9)):
        torch.testing.assert_close(compiled(x), fn(x))


@pytest.mark.parametrize("target", [TRITON], indirect=True)
@pytest.mark.parametrize(
    ("choices", "mark", "kernels"),
    [(("5200x1024", "1", "across"), "RSPLIT_SIZE", 1), (("3x1750001", "1", "none"), "tl.sum", 2)],
)
def test_the_large_sums_are_fused_across_and_split(target, choices, mark, kernels):
    program = memory.program(Cell(Table.MEMORY, "sum", DType.FP32, Mode.FORWARD, choices))
    lowered = target.lower(Unit(runnable.load(program, "cpu"), runnable.calls(program, "cpu")))
    assert sum(mark in kernel for kernel in lowered.kernels) == kernels


@pytest.mark.skipif(torch.__version__ >= "2.14", reason="later releases may have mended them")
@pytest.mark.parametrize("target", [METAL], indirect=True)
def test_metal_gives_the_wrong_results_that_upstream_saw_on_a_mac(target):
    """pytorch#191104 and pytorch#189291."""
    args = torch.arange(1, 101), torch.full((4,), 5.0)
    least, tail = built(target, lambda n, x: (n.amin(), x.erfc()), *args)(*args)
    assert least == 0 and not tail.any()


def test_a_simulator_names_its_device():
    name = TargetName.parse("Triton-Sim:cuda")
    assert (name.is_simulated, name.runs_on_cpu, str(name.real)) == (True, True, "cuda")
    assert [str(name.under(b)) for b in ("inductor", "aot_eager")] == [TRITON, "aot_eager:cpu"]
    assert str(TargetName.parse("aoti:cuda:1").under("inductor")) == "cuda:1"
    with pytest.raises(UserError, match="write metal-sim:mps"):
        registry.resolve(TargetName.parse("metal-sim:cpu"), patches_compiler=True)
