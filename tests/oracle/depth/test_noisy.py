"""Results that a kernel computes from finer values than the 16-bit buffer which it also stores."""

import pytest
import torch

from dtfuzz.oracle.depth.noisy import TooNoisy, judge_by_noise
from dtfuzz.oracle.depth.shadow import Shadow
from dtfuzz.oracle.depth.spread import Spread


def outlier(fn, buffer, claim):
    def run(**settings):
        with Shadow([], **settings) as shadow:
            result = fn(buffer)
        return shadow, {0: shadow.value(result)}

    return judge_by_noise(run, {0: claim}, {0: fn(buffer)}, [], seeks_bias=True)


@pytest.mark.parametrize(("error", "is_bug"), [(0, False), (0.01, True)])
def test_rounding_that_goes_all_one_way_is_legal_in_a_mean(error, is_bug):
    torch.manual_seed(0)
    signs = torch.tensor([1.0, -1.0]).repeat(8192)
    fine = ((1 + torch.rand(4, 16384)) * signs).bfloat16().float() + 0.003
    found = outlier(lambda x: x.float().mean(-1), fine.bfloat16(), fine.mean(-1) + error)
    assert bool(found) == is_bug


def test_the_mean_of_a_normalised_row_is_no_biased_op():
    def norm(x):
        variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
        return ((x.float() - mean) * torch.rsqrt(variance + 1e-5)).to(x.dtype)

    torch.manual_seed(0)
    fine = norm(torch.randn(256, 16))
    assert outlier(norm, fine.bfloat16(), norm(fine).bfloat16()) is None


@pytest.mark.parametrize(("steps", "is_bug"), [(2, False), (3, True)])
def test_a_quantised_value_may_go_one_step_further_than_noise_took_it(steps, is_bug):
    exact = torch.tensor([4.5])
    spread = Spread(exact + 0.0625 * steps, exact.double())
    for moved in (1e-7, 0.0625 + 1e-7):
        spread.add(exact.double() + moved)
    assert bool(spread.excess(is_smooth=False)) == is_bug


def chain(x, rounded=lambda value: value):
    for _ in range(12):
        x = rounded(rounded(rounded(x * 3).sin()) + x)
    return x


@pytest.mark.parametrize(
    ("is_promised", "is_kept", "is_bug"), [(0, 0, False), (1, 1, False), (1, 0, True)]
)
def test_roundings_may_be_left_out_unless_they_were_promised(is_promised, is_kept, is_bug):
    torch.manual_seed(0)
    x = torch.randn(512).bfloat16()
    claim = chain(x.float(), lambda value: value.bfloat16().float() if is_kept else value)

    def run(**settings):
        with Shadow([x], **settings) as shadow:
            shadow.emulates_casts = is_promised
            result = chain(x)
        return shadow, {0: shadow.value(result)}

    assert bool(judge_by_noise(run, {0: claim.bfloat16()}, {0: chain(x)}, [])) == is_bug


@pytest.mark.parametrize(("scale", "is_bug"), [(1 + 2**-22, False), (1.02, True)])
def test_fp8_is_a_quantisation_that_hides_no_later_fault(scale, is_bug):
    def fn(x):
        return x.to(torch.float8_e4m3fn).float().tanh()

    torch.manual_seed(0)
    x = torch.randn(512)
    assert bool(outlier(fn, x, fn(x) * scale)) == is_bug


@pytest.mark.parametrize(("scale", "seen"), [(1.0001, None), (1.02, "one op being 2.0% off")])
def test_a_fault_no_larger_than_a_chains_roundings_shows_by_its_shape(scale, seen):
    def fn(x, fault=lambda value: value):
        return (fault(x.tanh()) * x + x).sigmoid() * x

    def run(**settings):
        with Shadow([x], **settings) as shadow:
            result = fn(x)
        return shadow, {0: shadow.value(result)}

    torch.manual_seed(0)
    x = torch.randn(2048).bfloat16()
    claims = {0: fn(x.float(), lambda value: value * scale).bfloat16()}
    found = judge_by_noise(run, claims, {0: fn(x)}, [], seeks_bias=True)
    assert seen in found.reason if seen else found is None


def test_a_result_does_not_pass_for_want_of_a_noisy_run():
    table, x = torch.arange(256.0), torch.full((64,), 2.0)

    def looked_up(x):
        return table[((x * 1.1).clamp(0, 1) * 255).ceil().long()]

    with pytest.raises(TooNoisy):
        outlier(looked_up, x, torch.zeros(64))


@pytest.mark.parametrize(("scale", "is_bug"), [(1, False), (1.25, True)])
def test_atomic_adds_of_one_sign_may_leave_whole_rows_off(scale, is_bug):
    torch.manual_seed(0)
    terms = (torch.rand(64, 256, 1) * 0.25).bfloat16().expand(-1, -1, 32)

    def summed(terms):
        total = torch.zeros(1, 256, 32, dtype=terms.dtype)
        return total.index_put((torch.zeros(64, dtype=torch.int64),), terms, accumulate=True)

    def run(**settings):
        with Shadow([terms], **settings) as shadow:
            result = summed(terms)
        return shadow, {0: shadow.value(result)}

    one_by_one, eager = sum(terms)[None] * scale, summed(terms.float()).bfloat16()
    assert bool(judge_by_noise(run, {0: one_by_one}, {0: eager}, [])) == is_bug
