"""Attention, products under the user's flags, and fp8."""

import pytest
import torch
import torch.nn.functional as F

from tests.oracle.judging import in_parts, judged, normal, on_accelerator

pytestmark = pytest.mark.filterwarnings("ignore")
FP8 = torch.float8_e4m3fn
MASK = normal(12, 12) > -0.5
MASK[3] = False  # a query that attends to nothing
OPTIONS = [{}, {"is_causal": True, "scale": 0.3}, {"attn_mask": MASK}, {"enable_gqa": True}]


def operands(dtype, options):
    heads = (4, 2, 2) if options.get("enable_gqa") else (2, 2, 2)
    return [normal(1, h, 12, 16, seed=n).to(dtype).requires_grad_() for n, h in enumerate(heads)]


def attention(options):
    return lambda q, k, v: F.scaled_dot_product_attention(q * q + q, k, v, **options)


def written_out(options, gradient=1.0, result=1.0):
    def compiled(q, k, v):
        wide = [(q.float() * q + q).to(q.dtype).float(), k.float(), v.float()]
        wide[1] = wide[1] * gradient - (wide[1] * gradient - wide[1]).detach()
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            return (F.scaled_dot_product_attention(*wide, **options) * result).to(q.dtype)

    return compiled


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1.001), (torch.bfloat16, 1.1)])
@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: "-".join(options))
def test_attention_is_judged_forward_and_backward(dtype, error, options):
    def verdict(**fault):
        sides = attention(options), written_out(options, **fault)
        return judged(*sides, *operands(dtype, options), samples=32, random_incoming_grad=True)

    assert verdict().verdict == "rounding"
    assert verdict(result=error).is_bug
    assert verdict(gradient=error).evidence.part == "gradient"


def test_attention_two_percent_off_is_seen_in_bf16():
    def off(*args):
        return (F.scaled_dot_product_attention(*(a.float() for a in args)) * 1.02).bfloat16()

    args = [arg.detach() for arg in operands(torch.bfloat16, {})]
    assert judged(F.scaled_dot_product_attention, off, *args, samples=32).is_bug


def test_a_split_sum_may_be_stored_in_16_bits_only_if_the_flag_allows(monkeypatch):
    args = normal(16, 256).half(), normal(256, 16, seed=1).half()
    on_accelerator(monkeypatch)
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    try:
        assert judged(torch.mm, in_parts, *args, samples=32).is_bug
    finally:
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = True


def quantised(x):
    return (x * x + x).to(FP8)


def test_a_cast_to_fp8_must_round():
    x = normal(256).bfloat16()
    assert judged(quantised, lambda x: quantised(x.float()), x).verdict == "rounding"
    found = judged(quantised, lambda x: (x * x + x * 1.1).to(FP8), x)
    assert (found.kind, found.evidence.dtype) == ("value", "float8_e4m3fn")
    assert judged(lambda x: x.to(FP8).float(), torch.clone, x.float()).is_bug


def test_a_cast_to_fp8_may_saturate_or_not():
    def overflowing(x):
        return x.clamp(max=57344).to(torch.float8_e5m2)

    x = torch.tensor([1e6, 1.0])
    assert judged(lambda x: x.to(torch.float8_e5m2), overflowing, x).verdict == "undefined"


@pytest.mark.parametrize(("factor", "verdict"), [(1 + 2**-18, "rounding"), (1.02, "bug")])
def test_a_scaled_fp8_product_is_judged(factor, verdict):
    def scaled(x, w, scale):
        return torch._scaled_mm(x.to(FP8), w.to(FP8).t(), scale, scale, out_dtype=torch.float32)

    def compiled(x, w, scale):
        return x.to(FP8).float() @ w.to(FP8).float().t() * scale * scale * factor

    args = normal(16, 32), normal(16, 32, seed=1), torch.tensor(0.3)
    assert judged(scaled, compiled, *args, samples=32).verdict == verdict
