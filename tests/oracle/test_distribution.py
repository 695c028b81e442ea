"""Random ops, whose draws a compiler need not share with eager."""

import pytest
import torch
import torch.nn.functional as F

from tests.oracle.judging import in_fp32, judged, normal

pytestmark = pytest.mark.filterwarnings("ignore")
X = normal(32, 16)


def own(draw, x):
    return draw(x.shape, generator=torch.Generator().manual_seed(7))


def own_dropout(x, p=0.25, scale=1 / 0.75):
    return (x * (own(torch.rand, x) > p) * scale).to(x.dtype)


def dropout(x):
    return F.dropout(x, 0.25)


@pytest.mark.parametrize(
    ("fn", "compiled", "x"),
    [
        (dropout, own_dropout, X.clone().requires_grad_()),
        (dropout, own_dropout, X.bfloat16()),
        (lambda x: torch.native_dropout(x, 0.25, True)[0], own_dropout, X),
        (lambda x: dropout(x).square().sum(), lambda x: own_dropout(x).square().sum(), X),
        (lambda x: x + torch.randn_like(x), lambda x: x + own(torch.randn, x), X),
        (lambda x: F.dropout(x, 0.01), torch.zeros_like, X[0, :1]),
    ],
)
def test_other_draws_are_no_bug(fn, compiled, x):
    found = judged(fn, compiled, x, samples=32)
    assert (found.verdict, "random draws differ" in found.reason) == ("undefined", True)


@pytest.mark.parametrize(
    ("fn", "compiled"),
    [
        (dropout, lambda x: own_dropout(x, scale=1.02 / 0.75)),
        (dropout, lambda x: own_dropout(x, p=0.75)),
        (dropout, torch.clone),
        (dropout, lambda x: own_dropout(x) / (x > -2)),
        (lambda x: dropout(x).square().sum(), lambda x: own_dropout(x).square().sum() * 2),
        (torch.randn_like, lambda x: own(torch.rand, x)),
        (lambda x: (dropout(x), x * 2), lambda x: (own_dropout(x), x * 2.001)),
    ],
)
def test_another_distribution_is(fn, compiled):
    assert judged(fn, compiled, X, samples=32).is_bug


def test_the_same_draws_are_judged_as_any_op_is():
    def after(x):
        return x * x - x

    sides = lambda x: after(dropout(x)), lambda x: in_fp32(after)(dropout(x))
    assert judged(*sides, X.bfloat16(), samples=32).verdict == "rounding"


def test_a_branch_on_a_draw_gets_no_verdict():
    found = judged(lambda x: x * 2 if torch.rand(()) < 0.9 else x, torch.clone, X)
    assert found.verdict == "unjudged"


def test_a_replay_leaves_the_users_generator_where_the_call_left_it():
    judged(dropout, own_dropout, X, samples=32)
    after = torch.get_rng_state()
    torch.manual_seed(0)
    assert any(
        torch.equal(after, state)
        for state in (torch.get_rng_state(), (dropout(X), torch.get_rng_state())[1])
    )
