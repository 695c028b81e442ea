"""Each special case has an example: a correct compiler that would be blamed without it."""

from itertools import accumulate
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from dtfuzz.oracle import bounds, replay
from dtfuzz.oracle.tape import simulating
from tests.oracle.judging import FP32, INF, NAN, in_parts, judged, normal, on_accelerator

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten
TINY = torch.finfo(torch.float32).tiny
SAMPLES = 64


class Example(NamedTuple):
    fn: object
    compiled: object
    args: list
    accelerator: bool = False
    is_wrong: bool = False  # its row takes slack away, so it is a bug only with the row
    simulated: bool = False


def full(value, dtype=torch.float32, size=32, grad=False):
    return torch.full((size,), value, dtype=dtype, requires_grad=grad)


def mixed_softmax(x):
    """As a looped reduction does it: a statistic of the fp32 values, applied to the stored ones."""
    wide = x.float() * x
    return (wide.bfloat16().float() - wide.logsumexp(0)).exp()


def with_tf32(x, w):
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        return x @ w
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def truncated(x):
    return (x.view(torch.int32) & -(2**13)).view(torch.float32)


def one_by_one(combine):
    return lambda x: torch.stack(list(accumulate(x, combine)))


def causal(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def causal_row_by_row(q, k, v):
    rows = [(q[..., [n], :], k[..., : n + 1, :], v[..., : n + 1, :]) for n in range(q.shape[-2])]
    return torch.cat([F.scaled_dot_product_attention(*row) for row in rows], -2)


NEAR_ZERO = torch.linspace(1e-5, 3e-4, 64)
ZEROS = torch.zeros(3, dtype=torch.int64)
EXAMPLES = {
    "read twice": Example(
        lambda x: (x * x).float().softmax(0), mixed_softmax, [normal(5).bfloat16() * 1e-2 + 3]
    ),
    "flushed operand": Example(lambda x: x > 0, lambda x: x > TINY, [full(1e-40)], True),
    "one use fused": Example(
        lambda x, y: (t := x * y) - t,
        lambda x, y: (x.double() * y - x * y).float(),
        [FP32, FP32.flip(0)],
        True,
    ),
    "conditioning": Example(torch.logit, lambda x: x.log() - (-x).log1p(), [0.5 + NEAR_ZERO * 10]),
    "TF32": Example(
        with_tf32,
        lambda x, w: truncated(x) @ truncated(w),
        [normal(8, 64), normal(64, 8, seed=1)],
        True,
    ),
    "own error": Example(torch.exp, lambda x: (x * 1.442695041).exp2(), [FP32 * 9]),
    "16-bit partial results": Example(
        lambda x: x.cumprod(0), one_by_one(torch.mul), [full(1.0752, torch.half, 33)]
    ),
    "stored step": Example(
        lambda x: (F.glu(x, 0).float() - 1).square(),
        lambda x: (x[0].float() * x[1].sigmoid() - 1).square()[None],
        [tensor([-1.75, 0.80859375]).bfloat16()],
    ),
    "stored sums": Example(
        torch.mm, in_parts, [normal(16, 256).half(), normal(256, 16, seed=1).half()], True
    ),
    "tiny powers": Example(
        lambda x: torch.linalg.vector_norm(x, 3),
        lambda x: tensor(1.8e-13),  # its root has taken the subnormal sum for 2**-127
        [full(1.5e-15)],
    ),
    "mixed mean": Example(
        lambda x, w: (F.group_norm(x.exp(), 1, w, w * 0 + 1).double() / 0.16612).floor(),
        lambda x, w: tensor([[[-38.0], [33]]]).double(),
        [tensor([[[0.84375], [1.5547]]]).bfloat16(), tensor([7.125, 4.6]).bfloat16()],
    ),
    "underflow": Example(lambda x: F.celu(x, 32767), torch.zeros_like, [tensor([-2.2e-34])]),
    "cancels to zero": Example(
        lambda x: x.sum().bool(),
        lambda x: (x[0] + x[2] + x[1]).bool(),
        [tensor([1, -1, 1e-8])],
    ),
    "flushed result": Example(lambda x: x * x, torch.zeros_like, [full(1e-20)], True),
    "either zero": Example(
        lambda x: 1 / x.clamp_max(0.0), lambda x: full(INF, size=2), [tensor([1.0, -0.0])]
    ),
    "rounded weights": Example(
        lambda x: F.interpolate(x, (1, 7), mode="bilinear"),
        lambda x: F.interpolate(x.float(), (1, 7), mode="bilinear").byte(),
        [tensor([[[[3, 200, 90]]]], dtype=torch.uint8)],
    ),
    "zero weights": Example(
        lambda x: F.interpolate(x, 3, mode="linear", align_corners=True),
        lambda x: torch.stack([x[..., 0], x.mean(-1), x[..., 1]], -1),
        [tensor([[[1, INF]]])],
    ),
    "no derivative": Example(F.hardtanh, lambda x: x * 1, [full(NAN, grad=True)]),
    "masked gradient": Example(
        lambda x: F.hardswish(x) * NAN,
        lambda x: x * (x > -3) * NAN,
        [tensor([-5.0], requires_grad=True)],
    ),
    "infinite scalar": Example(
        lambda x: F.elu(x, INF), lambda x: torch.where(x > 0, x, x.expm1() * INF), [full(0.0)]
    ),
    "fp16 step meets infinity": Example(
        lambda x: F.glu(x, 0), lambda x: x[:1] * x[1:].sigmoid(), [tensor([-INF, -43]).half()]
    ),
    "subnormal operand": Example(
        torch.special.xlog1py, lambda x, y: x * 0, [tensor([2e9]), tensor([1e-44])]
    ),
    "overflow inside": Example(
        F.soft_margin_loss,
        lambda x, y: F.softplus(-x * y).mean(),
        [tensor([-1632.0, 1], requires_grad=True), torch.ones(2)],
    ),
    "overflow by order": Example(
        lambda a, b, c: torch.addcmul(a, b, c, value=2**32),
        lambda a, b, c: a + b * c * 2**32,
        [full(0.0), full(5e-20), full(7e-28)],
    ),
    "overflow in a gradient": Example(
        lambda x, y: torch.addcdiv(x, x, y, value=INF),
        lambda x, y: x + x / y * INF,  # its gradient does not square y
        [tensor([350.0]), tensor([4e23], requires_grad=True)],
    ),
    "overflow in a fused product": Example(
        lambda x, y: x * x - y,
        lambda x, y: (x.double() * x - y).float(),
        [full(2e19), full(3e38)],
        True,
    ),
    "overflow of powers": Example(
        torch.std,
        lambda x: (x - x.mean()).square().sum().sqrt(),
        [tensor([1e20, -1e20])],
        simulated=True,
    ),
    "infinite statistic": Example(
        lambda x: torch.var_mean(x)[1], lambda x: x.mean(), [tensor([INF, 1, 2])]
    ),
    "attention on infinity": Example(
        causal,
        causal_row_by_row,
        [normal(1, 1, 3, 4), normal(1, 1, 3, 4), normal(1, 1, 3, 4).index_fill(2, tensor(2), INF)],
    ),
    "next to zero": Example(
        lambda x, y: x.nextafter(y) >= TINY, lambda x, y: y > x, [full(0.0), full(1.0)], True
    ),
    "flushed step": Example(F.mish, lambda x: x * 0, [full(-89.5)], True),
    "flushed power of two": Example(
        torch.ldexp, lambda x, n: x * 0, [full(-INF), full(-128.0)], True
    ),
    "chance equality": Example(
        lambda x, y: x.lgamma() == y,
        lambda x, y: x.lgamma() * (1 + 3e-6) == y,
        [FP32 + 20, (FP32 + 20).lgamma() * (1 + 3e-6)],
    ),
    "chance whole exponent": Example(
        lambda x: (-2.0) ** x.lgamma().exp(),
        lambda x: (-2.0) ** x.lgamma().exp().round(),
        [tensor([4.0, 5, 6]) * 1.0000002],
    ),
    "chance order": Example(
        lambda x: x.sinc().argsort(stable=True),
        lambda x: x.double().sinc().argsort(stable=True),
        [torch.arange(1.0, 200)],  # every sinc is a zero, up to its last bits
    ),
    "scattered integers": Example(
        lambda x: (x.exp().long() * 2**40).int() + x.exp().long() % 1021,
        lambda x: (x * 1.442695041).exp2().long() % 1021,
        [torch.linspace(20, 30, 400)],
    ),
    "many periods": Example(
        lambda x: x.exp().tan().abs().reciprocal().clamp_max(1e9) + 1e3,
        lambda x: (x * 1.442695041).exp2().tan().abs().reciprocal().clamp_max(1e9) + 1e3,
        [torch.linspace(20, 30, 4000)],
    ),
    "uninitialised": Example(lambda x: torch.empty_like(x).isnan(), lambda x: x > 0, [FP32]),
    "sign of NaN": Example(torch.signbit, lambda x: ~x.signbit(), [tensor([NAN])]),
    "tied positions": Example(
        lambda x: x.cummax(0).indices + 1, lambda x: tensor([1, 1, 1]), [tensor([5.0, 1, 5])]
    ),
    "shift too far": Example(
        lambda x, n: x << n, lambda x, n: x << n % 64, [tensor([3, 3, 3]), tensor([64, -1, 2])]
    ),
    "computed hinge": Example(
        F.multi_margin_loss,
        lambda x, _: (1 - x[0, 0] + x[0, 1:]).clamp_min(0).sum() / 3,
        [tensor([[1.0, 0, 3]], requires_grad=True), tensor([0])],
    ),
    "truncated quotient": Example(
        lambda x: x.div(41, rounding_mode="trunc"),
        lambda x: (x * (1 / 41)).trunc(),
        [torch.arange(1.0, 33) * 41],
    ),
    "written twice": Example(
        lambda x: x[:1].scatter(0, ZEROS, x), lambda x: x[:1] * 1, [tensor([1.0, 2, 3])]
    ),
    "rounding mode": Example(
        lambda x: x.div(2, rounding_mode="floor"),
        lambda x: x / 2 + 2,
        [full(2.0**24)],
        is_wrong=True,
    ),
    "alpha": Example(
        lambda x, y: torch.add(x, y, alpha=-3), lambda x, y: x - (y * 3), [FP32 * 3 + 1e-3, FP32]
    ),
    "decimals": Example(
        lambda x: x.round(decimals=2),
        lambda x: (x.double() * 100).round().div(100).float(),
        [torch.arange(200) / 100 + 0.005],
    ),
    "scattered sum": Example(
        lambda x: x[:1].index_put((ZEROS,), x[1:], accumulate=True),
        lambda x: x[:1] + x[3] + x[2] + x[1],
        [tensor([0, 1e-4, 1e3, -1e3])],
    ),
    "high order": Example(
        lambda x: torch.linalg.vector_norm(x, 3), lambda x: tensor(1.8e-13), [full(1.5e-15)]
    ),
    "fp16 partial products": Example(
        lambda x: x.cumprod(0),
        lambda x: torch.stack([x[0], x[0] * x[1], x[0] * (x[1] * x[2])]),
        [tensor([1e-3, 300, 300]).half()],
    ),
    "fp16 partial sums": Example(
        lambda x: x[:1].scatter_add(0, ZEROS, x),
        lambda x: tensor([INF]).half(),
        [tensor([30000, 30000, -65504]).half()],
    ),
}
TABLES = [(replay, "SPECIAL_CASES"), (bounds, "SPECIAL_BOUNDS")]
ROWS = [row for module, table in TABLES for row in getattr(module, table)]


def test_every_example_has_its_row():
    assert sorted(EXAMPLES) == sorted(row.name for row in ROWS)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_the_example_is_a_bug_only_without_its_row(monkeypatch, row):
    fn, compiled, args, accelerator, is_wrong, simulated = EXAMPLES[row.name]
    if accelerator or simulated:
        assert judged(fn, compiled, *args, samples=SAMPLES).is_bug
    if accelerator:
        on_accelerator(monkeypatch)
    judge = simulating(simulated)(judged)
    found = judge(fn, compiled, *args, samples=SAMPLES)
    assert found.is_bug == is_wrong and "no error bound" not in (found.reason or ""), found.reason
    for module, table in TABLES:
        monkeypatch.setattr(module, table, [r for r in getattr(module, table) if r is not row])
    found = judge(fn, compiled, *args, samples=SAMPLES)
    assert found.is_bug != is_wrong, found.reason


@pytest.mark.parametrize(
    ("fn", "compiled", "args"),
    [
        (
            lambda x: (1 / x.clamp_max(0.0)).sum(),
            lambda x: tensor(INF),  # its zeros all have one sign
            [tensor([1.0, -0.0] * 20)],
        ),
        (
            lambda x: F.soft_margin_loss(x, -torch.ones(1)),
            lambda x: F.softplus(x).mean(),  # its gradient is the limit, 1, and eager's is NaN
            [tensor([INF], requires_grad=True)],
        ),
        (lambda x: x.log1p().bool(), lambda x: x.bool(), [full(5e-324, torch.float64)]),
        (
            lambda x: F.interpolate(x, 2, mode="bilinear"),
            lambda x: x.lerp(x, 0.25).expand(1, 1, 2, 2),
            [torch.full((1, 1, 1, 1), INF)],
        ),
        (
            F.hardsigmoid,
            lambda x: (x + 3) / 6,  # eager's gradient is 1/6 in fp32
            [full(1.0, torch.float64, grad=True)],
        ),
        (
            lambda x: (x * 0.0142, x * 1, x * -1),
            lambda x: (x * -1, x * 1, x * 0.0142)[::-1],  # the gradients add up the other way
            [full(1.0, torch.bfloat16, grad=True)],
        ),
        (torch.ldexp, lambda x, n: x * 2 ** n.double(), [FP32.double(), FP32]),
        (
            torch.ldexp,  # eager takes the power in bf16
            lambda x, n: x * 2 ** n.float(),
            [full(1.0), tensor(-2.59375).bfloat16()],
        ),
        (
            torch.addcdiv,
            lambda a, b, c: a + b / c * 4,
            [FP32.double() * 1e-322] * 2 + [FP32.double()],
        ),
        (
            lambda x: torch.dist(x, -x, 3),
            lambda x: torch.dist(x.double(), -x.double(), 3).float(),  # its cubes do not overflow
            [full(1e13)],
        ),
        (
            lambda x, y: F.smooth_l1_loss(x, y, beta=1e39, reduction="none"),
            lambda x, y: (x - y).square() * (0.5 / 1e39),
            [tensor([0.75, 1e6]), torch.ones(2)],
        ),
        (
            torch.sum,
            lambda x: x.view(-1, 4000).numpy().cumsum(1)[:, -1].sum() + x[0] * 0,
            [full(0.1, size=20000)],
        ),
        (
            torch.sum,
            lambda x: x.numpy().cumsum()[-1] + x[0] * 0,
            [torch.cat([full(0.1, size=3000), full(-0.3, size=999)])],
        ),
        (
            lambda a, b: torch.lerp(a, b, -0.5),
            lambda a, b: b + (b - a) * -1.5,
            [full(1, torch.half), full(8.7734375, torch.half)],
        ),
        (
            lambda x: torch.addmm(x, x * 1e-9, x * 1e-9, alpha=2**40) / 3 * 3,
            lambda x: torch.addmm(x, x * 1e-9, x * 1e-9, alpha=2**40) * (1 + 2**-6),
            [normal(8, 8).bfloat16() + 4],
        ),
    ],
)
def test_other_correct_compilers_are_not_blamed(fn, compiled, args):
    found = judged(fn, compiled, *args, samples=SAMPLES)
    assert not found.is_bug and "no error bound" not in (found.reason or ""), found.reason


@pytest.mark.parametrize(
    ("fn", "x"), [(torch.square, full(2e19)), (lambda x: x * 2, full(1.5e308, torch.float64))]
)
def test_no_product_need_overflow_inside_an_fma(monkeypatch, fn, x):
    on_accelerator(monkeypatch)
    y = torch.full_like(x, INF)
    assert not judged(lambda x, y: y - fn(x), lambda x, y: y, x, y, samples=SAMPLES).is_bug


def test_tf32_may_truncate_every_operand_of_two_large_products(monkeypatch):
    def chained(x, a, b):
        return with_tf32(F.gelu(with_tf32(x, a)), b)

    def cut(x, a, b):
        return truncated(F.gelu(truncated(x) @ truncated(a))) @ truncated(b)

    on_accelerator(monkeypatch)
    assert not judged(chained, cut, *(normal(512, 512, seed=n) for n in range(3))).is_bug
