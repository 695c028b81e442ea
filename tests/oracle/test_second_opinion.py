"""Faults planted in eager's kernels must not be blamed on the compiler."""

import contextlib
import itertools
import math

import mpmath
import pytest
import torch
from torch import fx

from dtfuzz.oracle import second_opinion
from dtfuzz.oracle.depth import kernels
from dtfuzz.oracle.depth.faults import Tally
from tests.oracle.judging import FP32, judged

pytestmark = pytest.mark.filterwarnings("ignore")
aten = torch.ops.aten
J0 = torch.tensor([float(mpmath.besselj(0, x)) for x in FP32.tolist()])


@contextlib.contextmanager
def in_eager(op, kernel):
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(op, kernel, "CPU")
        yield


def skewed_j0(x):
    """Wrong in fp64 too, so the legal range has the same mistake."""
    return torch.special.bessel_j0(x, out=torch.empty_like(x)) + 0.01 * (x > 5)


def restless_tan():
    calls = itertools.count(1)

    def tan(x):
        result = torch.tan(x, out=torch.empty_like(x))
        if x.dtype is torch.float32:
            result.view(-1)[0] = next(calls) * 3.0 ** (next(calls) % 5)
        return result

    return tan


def fmod_with_a_wrong_vector_loop(x, y):
    result = torch.fmod(x, y, out=torch.empty_like(x))
    if x.dtype is torch.float32 and x.is_contiguous():
        result.view(-1)[: x.numel() // 16 * 16] = torch.nan
    return result


def test_a_reference_shows_that_eagers_special_function_is_wrong():
    with in_eager("special_bessel_j0", skewed_j0):
        found = judged(lambda x: torch.special.bessel_j0(x) * 2, lambda x: J0 * 2, FP32)
    shown = found.evidence
    assert found.blame == "eager" and "independent reference" in found.reason
    assert shown.low <= shown.compiled <= shown.high and not shown.low <= shown.eager <= shown.high


def test_the_compiler_is_still_blamed_for_its_own_elements():
    with in_eager("special_bessel_j0", skewed_j0):
        found = judged(torch.special.bessel_j0, lambda x: J0 + (x == x[3]), FP32)
    assert (found.blame, found.evidence.index, found.evidence.differing) == ("compiled", (3,), 1)


def test_compiled_code_that_follows_eagers_other_loop_is_not_blamed():
    with in_eager("fmod.Tensor", fmod_with_a_wrong_vector_loop):
        found = judged(torch.fmod, lambda x, y: x * torch.nan, FP32[:3], FP32[3:6])
        assert found.verdict == "unjudged" and "vector loop" in found.reason
        assert judged(torch.fmod, lambda x, y: x + 1, FP32[:3], FP32[3:6]).blame == "compiled"


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="a bug of that release")
def test_eagers_real_fmod_overflows_in_its_vector_loop():
    x, y = (torch.full((32,), value, dtype=torch.float64) for value in (1e300, 3e-200))
    found = judged(torch.fmod, lambda x, y: torch.full_like(x, math.fmod(1e300, 3e-200)), x, y)
    assert found.blame == ("eager" if torch.fmod(x, y).isnan().any() else None)


@pytest.mark.parametrize("compiled", [torch.tan, lambda x: x.double().tan().float()])
def test_eager_is_blamed_if_it_differs_at_every_call(compiled):
    with in_eager("tan", restless_tan()):
        found = judged(torch.tan, compiled, FP32)
    assert found.blame == "eager" and "called again" in found.reason


def checked_in_depth(op, claim, *operands):
    graph = fx.Graph()
    known = {graph.placeholder(f"x{n}"): operand for n, operand in enumerate(operands)}
    node = graph.call_function(op, tuple(known))
    run = type("Run", (), {"taps": {}, "is_backward": False, "at_home": lambda value: value})
    piece = kernels._Piece.ending_in(run, [node], known, list(operands))
    fault = kernels._check(piece, {node: claim}, Tally())
    return fault and fault.judgement.blame


def test_the_kernels_of_a_deep_program_get_the_same_second_opinions():
    with in_eager("special_bessel_j0", skewed_j0):
        assert checked_in_depth(aten.special_bessel_j0.default, J0, FP32) == "eager"
        assert checked_in_depth(aten.special_bessel_j0.default, J0 * 2, FP32) == "compiled"
    with in_eager("tan", restless_tan()):
        assert checked_in_depth(aten.tan.default, FP32.tan() * -100, FP32) == "eager"
    with in_eager("fmod.Tensor", fmod_with_a_wrong_vector_loop):
        assert not checked_in_depth(aten.fmod.Tensor, FP32[:3] * torch.nan, FP32[:3], FP32[3:6])


@pytest.mark.parametrize(("count", "blame"), [(63, "compiled"), (64, None)])
def test_a_kernel_that_shifts_too_far_is_not_blamed(count, blame):
    x = torch.tensor([5])
    assert checked_in_depth(aten.__lshift__.Tensor, x, x, torch.tensor([count])) == blame


@pytest.mark.parametrize("name", second_opinion._REFERENCES)
def test_each_reference_is_the_function_that_its_op_stands_for(name):
    op, reference = getattr(aten, name), second_opinion._REFERENCES[name]
    arity = 2 if name in ("fmod", "remainder") else 1
    assert torch.Tag.pointwise in (op.Tensor if arity == 2 else op.default).tags
    for operands in ([0.75, -0.5][:arity], [-0.375, 0.25][:arity]):
        eager = op(*(torch.tensor(x, dtype=torch.float64) for x in operands)).item()
        exact = second_opinion._evaluated(reference, operands, torch.nan)
        assert exact == pytest.approx(eager, rel=1e-6, nan_ok=True)
