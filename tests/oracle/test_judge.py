"""The oracle against stand-ins for a compiler, each wrong or right in one known way."""

import pytest
import torch
import torch.nn.functional as F

from dtfuzz.capture.observe import Subject
from dtfuzz.oracle.runs import rule, run_sets
from dtfuzz.results.verdict import Part
from dtfuzz.targets.dynamo import explain
from tests.oracle.correct_compiler import Widening, judge_graph
from tests.oracle.judging import BF16, FP32, INF, NAN, in_fp32, judged, normal, on_accelerator

pytestmark = pytest.mark.filterwarnings("ignore")


def cancelling(x):
    return (x * x + x) - x * x


def floored(x):
    return (x.exp() * 7).floor()


@pytest.mark.parametrize(
    ("fn", "compiled", "args", "verdict"),
    [
        (torch.sin, torch.sin, [BF16], "match"),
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
        (
            lambda x: x.cummax(0).indices,
            lambda x: torch.tensor([0, 0, 0]),
            [torch.tensor([5.0, 1, 5])],
            "undefined",
        ),
        (
            lambda x: x.exp().argmax(),  # in 16 bits the two are tied
            in_fp32(lambda x: x.exp().argmax()),
            [torch.tensor([1e-3, 2e-3]).bfloat16()],
            "rounding",
        ),
        (
            F.multi_margin_loss,
            lambda x, _: (1 - x[0, 0] + x[0, 1:]).clamp_min(0).sum() / 3,
            [torch.tensor([[1.0, 0, 3]], requires_grad=True), torch.tensor([0])],
            "undefined",
        ),
        (lambda x: x >> 8, lambda x: x, [torch.tensor([5], dtype=torch.int8)], "undefined"),
        (
            lambda x: x.sqrt().div(0.25, rounding_mode="trunc"),
            lambda x: x.sqrt().nextafter(x * 0).div(0.25, rounding_mode="trunc"),
            [torch.arange(2.0, 40).square()],
            "rounding",
        ),
        (torch.relu, torch.abs, [torch.tensor([-0.0, 1])], "undefined"),
        (torch.signbit, lambda x: ~x.signbit(), [torch.tensor([NAN])], "undefined"),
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
        (torch.argmax, lambda x: torch.tensor(2), [torch.tensor([5.0, 1, 5])], "value"),
        (lambda x: x.argmin() + 1, lambda x: torch.tensor(3), [torch.tensor([1, 5, 1])], "value"),
        (lambda x: x.max(0)[1], lambda x: torch.tensor(2), [torch.tensor([5.0, 1, 5])], "value"),
        (lambda x: x.min(0)[1], lambda x: torch.tensor(2), [torch.tensor([1.0, 5, 1])], "value"),
        (
            lambda x: torch.div(1.46, x, rounding_mode="trunc"),
            in_fp32(lambda x: torch.div(1.46, x, rounding_mode="trunc")),
            [torch.full((32,), -0.73046875).bfloat16()],
            "scalar-rounding",
        ),
        (lambda x: x >> 7, lambda x: x, [torch.tensor([5], dtype=torch.int8)], "value"),
        (lambda x: x << x, lambda x: x, [torch.tensor([64, 63])], "value"),
        (
            lambda x: x.div(x, rounding_mode="trunc"),
            lambda x: (x * x.reciprocal()).trunc(),
            [torch.arange(1.0, 99)],
            "value",
        ),
        (
            F.multi_margin_loss,  # its gradient counts a class that is short of the hinge
            lambda x, _: ((z := 1 - x[0, 0] + x[0, 1:]).sum() - z[0].detach()) / 3,
            [torch.tensor([[1.0, -0.001, 3]], requires_grad=True), torch.tensor([0])],
            "value",
        ),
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
        (torch.std, lambda x: x.sum() * NAN, [torch.tensor([2e25, -3e25, 7e25])], "special-value"),
        (torch.std, lambda x: x.sum() * 0, [torch.tensor([2e25, -3e25, 7e25])], "value"),
        (torch.std, lambda x: x.sum() * 0, [torch.tensor([2e-25, -3e-25, 7e-25])], "accuracy"),
        (
            lambda x, w: torch.addmm(x, w, w, beta=0),
            lambda x, w: x * 0 + w @ w,
            [torch.full((4, 4), NAN), normal(4, 4)],
            "special-value",
        ),
        (
            lambda g, x: torch.ops.aten.threshold_backward(g, x, 0),
            lambda g, x: g * (x > 0),
            [torch.tensor([INF, 1]), torch.tensor([-1.0, 1])],
            "special-value",
        ),
        (
            lambda x: torch.where(x > 0, x, torch.empty_like(x))[:2],
            torch.neg,
            [FP32[:2]],
            "value",
        ),
        (
            lambda x: (x * 1.5).sum() - 1,  # within its error of zero, yet no draw gives NaN
            lambda x: x.sum() * NAN,
            [torch.tensor([2.0**20, 1, -(2.0**20)])],
            "special-value",
        ),
        (torch.sum, lambda x: x.sum() * 0, [normal(20011)], "value"),
        (torch.sum, lambda x: x.sum() * 1.02, [normal(20011)], "value"),
        (torch.special.log_ndtr, torch.zeros_like, [torch.tensor([6.0, 9])], "accuracy"),
        (torch.special.i1, torch.zeros_like, [torch.tensor([1e-7])], "accuracy"),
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
    on_accelerator(monkeypatch)
    assert judged(cancelled, fused, FP32, FP32.flip(0)).is_bug == is_bug


@pytest.mark.parametrize("sign", [1, -1])
def test_it_may_fuse_a_product_that_meets_its_own_maximum(monkeypatch, sign):
    def fused(x):
        product = x.double() * torch.tensor(0.7).double()
        return sign * (product - (x * 0.7).amax(-1, keepdim=True)).float()

    def shared(x):
        top = (t := x * 0.7).amax(-1, keepdim=True)
        return t - top if sign > 0 else top - t

    x = torch.linspace(0.3, 9, 96).reshape(12, 8)
    assert judged(shared, fused, x).is_bug
    on_accelerator(monkeypatch)
    assert not judged(shared, fused, x).is_bug
    assert judged(shared, lambda x: fused(x) + 1e-4, x).is_bug


@pytest.mark.parametrize("step", [torch.Tensor.float, lambda t: t.float().clone()])
def test_exact_steps_do_not_keep_a_product_from_being_fused(monkeypatch, step):
    def shared(x, y):
        return (t := step(x / y)) - t.amax(-1, keepdim=True)

    def fused(x, y):
        exact = x.double() * y.float().reciprocal()
        return (exact - exact.float().amax(-1, keepdim=True)).float()

    x, y = (torch.linspace(*ends, 96).bfloat16().reshape(12, 8) for ends in ((0.3, 9), (3, 2)))
    assert judged(shared, fused, x, y).is_bug
    on_accelerator(monkeypatch)
    assert not judged(shared, fused, x, y).is_bug
    assert judged(shared, lambda x, y: fused(x, y) + 0.5, x, y).is_bug


def test_a_fused_exponential_need_not_overflow(monkeypatch):
    def difference(x, y):
        return x.exp() - y

    def fused(x, y):
        return difference(x.double(), y).float()

    x, y = torch.full((32,), 127.0), torch.full((32,), INF)
    assert judged(difference, fused, x, y).is_bug
    on_accelerator(monkeypatch)
    assert not judged(difference, fused, x, y).is_bug
    assert judged(torch.exp, torch.zeros_like, x).is_bug


@pytest.mark.parametrize(
    ("fn", "x"), [(lambda x: (t := x * x) // t, FP32), (torch.sigmoid, torch.tensor([INF]))]
)
def test_fusing_and_flushing_do_not_turn_one_into_zero(monkeypatch, fn, x):
    on_accelerator(monkeypatch)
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


def test_two_errors_are_no_match():
    def broken(x):
        raise RuntimeError("Unable to handle autograd's threading")

    subject = Subject(broken, lambda n: (FP32,))
    runs = run_sets(broken, subject, [0])
    found = rule(subject, runs, runs, explain).overall
    assert (found.verdict, "autograd's threading" in found.reason) == ("unjudged", True)


def test_a_random_incoming_gradient_is_no_random_op():
    def steeper(x):
        return x.sin() * 1.001 - (x.sin() * 1.001 - x.sin()).detach()

    found = judged(torch.sin, steeper, FP32.clone().requires_grad_(), random_incoming_grad=True)
    assert found.evidence.part is Part.GRADIENT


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


def test_emulating_casts_holds_in_a_backward_pass_too():
    def gradient_by(formula):
        class Function(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.clone()

            @staticmethod
            def backward(ctx, incoming):
                return formula(*ctx.saved_tensors) * incoming

        return Function.apply

    def squares(x):
        return (x * x - x).floor()

    sides = gradient_by(squares), gradient_by(in_fp32(squares)), (BF16 * 9).requires_grad_()
    assert judged(*sides).verdict == "rounding"
    assert judged(*sides, emulates_casts=True).evidence.part is Part.GRADIENT


def test_16_bit_intermediates_are_the_reason_only_where_there_are_some():
    def by_parts(x, w):
        return sum(F.conv1d(x[:, [n]], w[:, [n]]) for n in range(8))

    x, w = normal(2, 8, 20), normal(4, 8, 5)
    assert judged(F.conv1d, by_parts, x, w).reason.startswith("another order of operations")
    assert judged(cancelling, in_fp32(cancelling), BF16).reason.startswith("16-bit intermediates")


def test_a_blamed_result_that_equals_fp64_is_explained():
    def remainder(x):
        return x % 1.7

    x = torch.tensor([1.7]).bfloat16()
    assert "eager is the contract" in judged(remainder, in_fp32(remainder), x).reason
    assert "eager is the contract" not in judged(remainder, torch.neg, x).reason


def test_no_verdict_where_rounding_could_hide_a_gross_error():
    def chaotic(x):
        return (x * x * 300).sin()

    assert judged(chaotic, in_fp32(chaotic), BF16).verdict == "rounding"
    found = judged(lambda x: (x.exp() * 300).sin(), torch.cos, BF16.abs() + 1)
    assert found.verdict == "unjudged"
    assert "would not be seen" in found.reason


@pytest.mark.parametrize("x", [FP32, FP32.bfloat16()])
def test_an_error_of_twice_the_resolution_is_seen(x):
    def softly(x):
        return (x.exp() + x).log1p().sum(0, keepdim=True) / x

    def off_by(error):
        return lambda x: (softly(x.double()) * (1 + error)).to(x.dtype)

    resolution = judged(softly, off_by(0), x).resolution
    assert judged(softly, off_by(2 * resolution), x).is_bug
    assert not judged(softly, off_by(resolution / 4), x).is_bug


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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: (x * x + 1.7) - x * x,
        lambda x: (x * x * 0.3 * 90).floor(),
        lambda x: (1.69 - x * x).relu() * x,
        lambda x: (x * x) % 1.7,
        lambda x: (x * x / 0.7).clamp(0.1, 3.3) - x,
        lambda x: F.leaky_relu(x * x - x, 0.3) * 257 - x,
    ],
)
def test_nor_does_it_with_scalars_that_16_bits_cannot_hold(fn, dtype):
    def compiled(x):
        with Widening():
            return fn(x)

    x = torch.linspace(-3, 3, 997).to(dtype)
    assert judged(fn, compiled, x, samples=64).verdict == "rounding"


def test_a_lowering_that_gives_up_is_a_compile_error(monkeypatch):
    from torch._inductor.lowering import lowerings

    def refusing(x):
        raise NotImplementedError("not for this dtype")

    monkeypatch.setitem(lowerings, torch.ops.aten.atan.default, refusing)
    assert judged(torch.atan, torch.compile(lambda x: x.atan()), FP32).kind == "compile-error"
