"""The oracle against stand-ins for a compiler, each wrong or right in one known way."""

from itertools import accumulate

import pytest
import torch
import torch.nn.functional as F

from dtfuzz.capture.observe import Subject
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.oracle.tape import Tape
from dtfuzz.results.verdict import Part
from dtfuzz.targets.dynamo import explain
from tests.oracle.correct_compiler import judge_graph

pytestmark = pytest.mark.filterwarnings("ignore")
BF16 = torch.linspace(-3, 3, 97).bfloat16()
FP32 = torch.linspace(0.1, 9, 97)
NAN, INF = torch.nan, torch.inf


def judged(fn, compiled, *args, emulates_casts=False):
    def fresh(n):
        return tuple(a.detach().clone().requires_grad_(a.requires_grad) for a in args)

    subject = Subject(fn, fresh)
    runs = run_sets(fn, subject, [0]), run_sets(compiled, subject, [0])
    return rule(subject, *runs, explain, emulates_casts=emulates_casts).overall


def in_fp32(fn):
    def widened(*args):
        result = fn(*(a.float() for a in args))
        return result.bfloat16() if result.is_floating_point() else result

    return widened


def cancelling(x):
    return (x * x + x) - x * x


def mixed_layer_norm(x):
    """As a looped reduction does it: statistics of the fp32 values, applied to the stored ones."""
    wide = x.float() % 1
    return (wide.bfloat16().float() - wide.mean()) * (wide.var(correction=0) + 1e-5).rsqrt()


def floored(x):
    return (x.exp() * 7).floor()


@pytest.mark.parametrize(
    ("fn", "compiled", "args", "verdict"),
    [
        (torch.sin, torch.sin, [BF16], "match"),
        (
            lambda x: (-2.0) ** torch.special.modified_bessel_i0(x),
            lambda x: torch.full_like(x, -2),
            [torch.linspace(1e-5, 3e-4, 64)],
            "rounding",
        ),
        (
            torch.special.xlog1py,
            lambda x, y: x * 0,  # its log1p has flushed the subnormal
            [torch.tensor([2e9]), torch.tensor([1e-44])],
            "rounding",
        ),
        (
            lambda x: x[:1].scatter_add(0, torch.zeros(3, dtype=torch.int64), x),
            lambda x: torch.tensor([INF]).half(),  # it adds them one by one, in fp16
            [torch.tensor([30000, 30000, -65504]).half()],
            "rounding",
        ),
        (
            lambda x: x.cumprod(0),
            lambda x: torch.stack([x[0], x[0] * x[1], x[0] * (x[1] * x[2])]),
            [torch.tensor([1e-3, 300, 300]).half()],
            "rounding",
        ),
        (
            lambda x, y: torch.addcdiv(x, x, y, value=INF),
            lambda x, y: x + x / y * INF,  # its gradient does not square y
            [torch.tensor([350.0]), torch.tensor([4e23], requires_grad=True)],
            "rounding",
        ),
        (
            lambda x, w: (F.group_norm(x.exp(), 1, w, w * 0 + 1).double() / 0.16612).floor(),
            lambda x, w: torch.tensor(
                [[[-38.0], [33]]]
            ).double(),  # its mean is of unrounded values
            [
                torch.tensor([[[0.84375], [1.5547]]]).bfloat16(),
                torch.tensor([7.125, 4.6]).bfloat16(),
            ],
            "rounding",
        ),
        (
            lambda x: F.celu(x, 32767),
            torch.zeros_like,  # its expm1 has flushed the subnormal quotient
            [torch.tensor([-2.2e-34])],
            "rounding",
        ),
        (
            lambda x: F.hardswish(x) * NAN,
            lambda x: x * (x > -3) * NAN,
            [torch.tensor([-5.0], requires_grad=True)],
            "rounding",
        ),
        (
            lambda x: (1 / x.clamp_max(0.0)).sum(),
            lambda x: torch.tensor(INF),  # its zeros all have one sign
            [torch.tensor([1.0, -0.0] * 20)],
            "rounding",
        ),
        (
            lambda x: F.soft_margin_loss(x, -torch.ones(1)),
            lambda x: F.softplus(x).mean(),  # its gradient is the limit, 1, and eager's is NaN
            [torch.tensor([INF], requires_grad=True)],
            "rounding",
        ),
        (
            F.hardtanh,
            lambda x: x * 1,  # it passes the gradient on, as eager's scalar loop does
            [torch.full((32,), NAN, requires_grad=True)],
            "rounding",
        ),
        (
            lambda x: x.log1p().bool(),
            lambda x: x.bool(),
            [torch.full((32,), 5e-324, dtype=torch.float64)],
            "rounding",
        ),
        (
            lambda x: F.interpolate(x, 2, mode="bilinear"),
            lambda x: x.lerp(x, 0.25).expand(1, 1, 2, 2),
            [torch.full((1, 1, 1, 1), INF)],
            "rounding",
        ),
        (
            F.hardsigmoid,
            lambda x: (x + 3) / 6,  # eager's gradient is 1/6 in fp32
            [torch.tensor([1.0], dtype=torch.float64, requires_grad=True)],
            "rounding",
        ),
        (
            lambda x: (x * 0.0142, x * 1, x * -1),
            lambda x: (x * -1, x * 1, x * 0.0142)[::-1],  # the gradients add up the other way
            [torch.ones(4, dtype=torch.bfloat16, requires_grad=True)],
            "rounding",
        ),
        (
            lambda x, w: F.conv1d(x, w, padding=1),
            lambda x, w: torch.full((1, 2), INF),  # it skips the padding, where 0 * inf is NaN
            [torch.ones(1, 1), torch.full((1, 1, 2), INF)],
            "rounding",
        ),
        (
            lambda x: x.sinc().argsort(stable=True).cummax(0).values,
            lambda x: x.double().sinc().argsort(stable=True).cummax(0).values,
            [torch.arange(1.0, 15)],  # every sinc is a zero, up to its last bits
            "rounding",
        ),
        (
            lambda x: torch.special.modified_bessel_i0(x) == 1,
            lambda x: torch.special.modified_bessel_i0(x.double()).float() == 1,
            [torch.linspace(1e-5, 3e-4, 64)],
            "rounding",
        ),
        (cancelling, in_fp32(cancelling), [BF16], "rounding"),
        (floored, in_fp32(floored), [BF16], "rounding"),
        (
            lambda x: (x - 4.55).sum(),
            lambda x: (x - 4.55).flip(0).cumsum(0)[-1],
            [FP32],
            "rounding",
        ),
        (
            lambda x: x.long(),
            lambda x: x.nan_to_num(7, 7).long(),
            [torch.tensor([NAN, INF, 2])],
            "undefined",
        ),
        (torch.argmax, lambda x: torch.tensor(2), [torch.tensor([5.0, 1, 5])], "undefined"),
        (torch.ldexp, lambda x, n: x * 2 ** n.double(), [FP32.double(), FP32], "rounding"),
        (
            torch.addcdiv,
            lambda a, b, c: a + b / c * 4,
            [FP32.double() * 1e-322] * 2 + [FP32.double()],
            "rounding",
        ),
        (
            lambda a, b, c: torch.addcmul(a, b, c, value=2**32),
            lambda a, b, c: a + b * c * 2**32,  # b * c underflows
            [torch.zeros(2), torch.full((2,), 5e-20), torch.full((2,), 7e-28)],
            "rounding",
        ),
        (
            lambda x: F.elu(x, INF),
            lambda x: torch.where(x > 0, x, x.expm1() * INF),
            [torch.zeros(32)],
            "rounding",
        ),
        (
            lambda x: (F.glu(x, 0).float() - 1).square(),
            lambda x: (x[0].float() * x[1].sigmoid() - 1).square()[None],  # it stores the sigmoid
            [torch.tensor([-1.75, 0.80859375]).bfloat16()],
            "rounding",
        ),
        (
            F.soft_margin_loss,
            lambda x, y: F.softplus(-x * y).mean(),
            [torch.tensor([-1632.0, 1], requires_grad=True), torch.ones(2)],
            "rounding",
        ),
        (
            lambda x: torch.linalg.vector_norm(x, 3),
            lambda x: torch.tensor(1.8e-13),  # its root has taken the subnormal sum for 2**-127
            [torch.full((32,), 1.5e-15)],
            "rounding",
        ),
        (
            lambda x: torch.dist(x, -x, 3),
            lambda x: torch.dist(x.double(), -x.double(), 3).float(),  # its cubes do not overflow
            [torch.full((32,), 1e13)],
            "rounding",
        ),
        (
            lambda x: F.layer_norm((x % 1).float(), (5,)),
            mixed_layer_norm,
            [torch.tensor([39, -4e-4, 9e-5, -1.1e-4, 2.5e-4]).bfloat16()],
            "rounding",
        ),
        (
            torch.ldexp,  # eager takes the power in bf16
            lambda x, n: x * 2 ** n.float(),
            [torch.ones(32), torch.tensor(-2.59375).bfloat16()],
            "rounding",
        ),
        (
            lambda x: x.cumprod(0),
            lambda x: torch.stack(list(accumulate(x, torch.mul))),  # each partial is in fp16
            [torch.full((33,), 1.0752).half()],
            "rounding",
        ),
        (
            lambda x: F.glu(x, 0),
            lambda x: x[:1] * x[1:].sigmoid(),  # it stores the sigmoid, which underflows
            [torch.tensor([-INF, -43]).half()],
            "rounding",
        ),
        (
            lambda x, y: F.smooth_l1_loss(x, y, beta=1e39, reduction="none"),
            lambda x, y: (x - y).square() * (0.5 / 1e39),
            [torch.tensor([0.75, 1e6]), torch.ones(2)],
            "rounding",
        ),
        (torch.relu, torch.abs, [torch.tensor([-0.0, 1])], "undefined"),
        (torch.signbit, lambda x: ~x.signbit(), [torch.tensor([NAN])], "undefined"),
        (lambda x: torch.special.airy_ai(x), torch.sin, [FP32], "unjudged"),
        (lambda x: x * (x + 1).tolist()[3], torch.sin, [FP32], "unjudged"),
    ],
)
def test_what_is_not_a_bug(fn, compiled, args, verdict):
    assert judged(fn, compiled, *args).verdict == verdict


@pytest.mark.parametrize(
    ("fn", "compiled", "args", "kind"),
    [
        (torch.atan, lambda x: x.atan() * (1 + 2**-6), [BF16], "value"),
        (torch.abs, lambda x: x.double().abs().long(), [torch.tensor([2**60 + 1])], "value"),
        (
            lambda x: x // x,
            lambda x: (x * x.reciprocal()).floor(),
            [torch.arange(1.0, 99)],
            "value",
        ),
        (torch.argmax, lambda x: torch.tensor(1), [torch.tensor([5.0, 1, 5])], "value"),
        (
            lambda x: x.long(),
            lambda x: x.nan_to_num(7).long() + 1,
            [torch.tensor([NAN, 2])],
            "value",
        ),
        (lambda x: x * 0, torch.zeros_like, [torch.tensor([NAN, 1])], "special-value"),
        (torch.neg, lambda x: 0 - x, [torch.zeros(2)], "special-value"),
        (torch.log1p, lambda x: (1 + x).log(), [torch.tensor([1e-7, 3e-6])], "accuracy"),
        (
            lambda x: x % 1.7,
            in_fp32(lambda x: x % 1.7),
            [torch.tensor([1.7]).bfloat16()],
            "scalar-rounding",
        ),
        (lambda x: torch.linalg.vector_norm(x, 3), torch.norm, [FP32 * 1e-9], "accuracy"),
        (
            lambda x: F.layer_norm(x.float(), (97,)),  # an input has no other rounding
            lambda x: F.layer_norm(x.float(), (97,)) * 1.0005,
            [BF16],
            "value",
        ),
        (F.silu, lambda x: x * NAN, [torch.tensor([INF])], "special-value"),
        (F.mse_loss, lambda x, y: x.mean(), [FP32, FP32 > 4], "value"),
        (
            lambda x: torch.cumsum(x, 0, out=torch.empty(97, dtype=torch.int64)),
            lambda x: x.cumsum(0).long(),
            [FP32],
            "value",
        ),
        (
            lambda x: torch.softmax(x, 0, out=torch.empty(97)),
            lambda x: x / x.sum(),
            [FP32],
            "value",
        ),
        (torch.sin, lambda x: x.float().sin(), [BF16], "dtype"),
        (torch.sin, lambda x: x.sin()[1:], [BF16], "shape"),
        (torch.sin, lambda x: x[1000], [BF16], "crash"),
        (lambda x: x // 0, torch.neg, [torch.tensor([1])], "missing-error"),
    ],
)
def test_what_is_a_bug(fn, compiled, args, kind):
    judgement = judged(fn, compiled, *args)
    assert (judgement.kind, judgement.blame) == (kind, "compiled")


@pytest.mark.parametrize(
    ("fn", "flushing", "args"),
    [
        (
            lambda x, y: torch.atan2(x.nextafter(y), y),
            lambda x, y: torch.atan2(y, y),
            (0.0, torch.finfo(torch.float32).tiny),
        ),
        (torch.ldexp, lambda x, n: x * 0, (-INF, -128.0)),
        (lambda x, y: F.mish(x), lambda x, y: x * 0, (-89.5, 1.0)),
        (torch.ldexp, lambda x, n: x * 0, (1e30, -128.0)),
    ],
)
def test_only_an_accelerator_may_do_without_subnormals(monkeypatch, fn, flushing, args):
    tensors = [torch.full((4,), value) for value in args]
    assert judged(fn, flushing, *tensors).is_bug
    monkeypatch.setattr(Tape, "on_accelerator", True)
    assert judged(fn, flushing, *tensors).verdict == "rounding"
    assert judged(fn, lambda x, y: x * 0, torch.ones(4), torch.full((4,), 2.0)).is_bug


@pytest.mark.parametrize(("made", "is_bug"), [(torch.mul, False), (torch.maximum, True)])
@pytest.mark.parametrize(
    ("cancel", "power"),
    [
        (lambda t: t - t, 1),
        (lambda t: t + -t, 1),
        (lambda t: F.mse_loss(t, t, reduction="none"), 2),
    ],
)
def test_an_accelerator_may_fuse_one_use_of_a_product(monkeypatch, cancel, power, made, is_bug):
    def cancelled(x, y):
        return cancel(made(x, y))

    def fused(x, y):
        return (x.double() * y - x * y).float() ** power

    assert judged(cancelled, fused, FP32, FP32.flip(0)).is_bug
    monkeypatch.setattr(Tape, "on_accelerator", True)
    assert judged(cancelled, fused, FP32, FP32.flip(0)).is_bug == is_bug


@pytest.mark.parametrize(
    ("fn", "x"), [(lambda x: (t := x * x) // t, FP32), (torch.sigmoid, torch.tensor([INF]))]
)
def test_fusing_and_flushing_do_not_turn_one_into_zero(monkeypatch, fn, x):
    monkeypatch.setattr(Tape, "on_accelerator", True)
    assert judged(fn, torch.zeros_like, x).is_bug


def test_a_write_through_a_bit_cast_is_named_as_the_reason_to_give_no_verdict():
    def cleared(x):
        x.view(torch.int32).bitwise_and_(-256)
        return x * 2

    found = judged(cleared, lambda x: x * 3, FP32)
    assert found.reason == "no error bound for a write through a view of another dtype"


@pytest.mark.parametrize(
    "message",
    [
        "Expected all tensors to be on the same device, but got max is on cpu",
        "CPU Scalar support for tensor1 argument is not supported when calling addcmul",
        "Unexpected floating ScalarType in at::autocast::prioritize",
        "Trying to pass too many CPU scalars to non-CPU kernel!",
    ],
)
def test_a_compiler_may_accept_devices_and_dtypes_that_eager_does_not(message):
    def refusing(x):
        raise RuntimeError(message)

    assert not judged(refusing, torch.neg, FP32).is_bug


def test_evidence_names_the_element_and_its_three_values():
    def wrong(x):
        return x.sqrt() + (x == 16)

    evidence = judged(torch.sqrt, wrong, torch.tensor([[1.0, 4], [16, 25]])).evidence
    assert (evidence.index, evidence.eager, evidence.compiled, evidence.fp64) == ((1, 0), 4, 5, 4)
    assert (evidence.ulps, evidence.differing) == (2**21, 1)


def test_a_lost_nan_is_shown_in_preference_to_a_lost_sign_of_zero():
    found = judged(lambda x: x * 0, torch.zeros_like, torch.tensor([-1.0, NAN]))
    assert (found.kind, found.evidence.index) == ("special-value", (1,))


def test_gradients_and_mutated_inputs_are_judged():
    def straight_through(x):
        return x + (F.gelu(x) - x).detach()

    assert (
        judged(F.gelu, straight_through, FP32.clone().requires_grad_()).evidence.part
        is Part.GRADIENT
    )
    assert judged(lambda x: x[1:].neg_(), lambda x: -x[1:], FP32).evidence.part is Part.INPUT


def test_an_unrounded_scalar_is_shown_where_it_changes_a_gradient():
    def hinge(x):
        return (1.69 - x).relu()  # eager rounds 1.69 to 1.6875

    x = torch.tensor([1.6796875, 1.6875], dtype=torch.bfloat16, requires_grad=True)
    found = judged(hinge, in_fp32(hinge), x)
    assert (found.kind, found.evidence.part) == ("scalar-rounding", Part.GRADIENT)


def test_of_two_scalars_the_one_that_eager_rounds_is_named():
    def scaled(x, y):
        return torch.add(x * 1.0039, y, alpha=2.0077)

    x, y = (torch.full((32,), value).bfloat16() for value in (1.9375, -1.0))
    found = judged(scaled, in_fp32(scaled), x, y)
    assert (found.kind, found.op) == ("scalar-rounding", "add")


@pytest.mark.parametrize("fn", [lambda x: x - 1.7, lambda x: 1.7 - x])
def test_a_scalar_is_filed_under_the_kernel_that_takes_it(fn):
    found = judged(fn, in_fp32(fn), torch.full((32,), 1.7).bfloat16())
    assert (found.kind, found.op) == ("scalar-rounding", "sub")


def test_emulating_casts_takes_the_choice_to_skip_a_rounding_away():
    assert judged(cancelling, in_fp32(cancelling), BF16, emulates_casts=True).verdict == "bug"


def test_eager_is_blamed_when_it_alone_disagrees_with_fp64():
    def tan(x):
        result = torch.tan(x, out=torch.empty_like(x))
        return result * 1.5 if x.dtype is torch.bfloat16 else result

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("tan", tan, "CPU")
        assert judged(torch.tan, in_fp32(torch.tan), BF16).blame == "eager"


def test_eager_is_not_blamed_for_the_fp64_result():
    """Its scalar tail keeps an odd exponent that fp32 would round to an even one."""
    x = torch.full((3,), -1.0)
    assert torch.equal(x.pow(2**32 + 1), x)
    assert not judged(lambda x: x.pow(2**32 + 1), lambda x: x.pow(2**32), x).is_bug


def test_a_correct_compiler_raises_no_alarm():
    rulings = [judge_graph(7, index)[2].overall for index in range(40)]
    assert not [ruling.reason for ruling in rulings if ruling.is_bug]
    assert sum(ruling.verdict == "rounding" for ruling in rulings) >= 5
    assert sum(r.too_wide for r in rulings) < 0.05 * sum(r.elements for r in rulings)
