import pytest
import torch

from dtfuzz.oracle import exact
from dtfuzz.oracle.exactness import Inexact, watching
from dtfuzz.results.verdict import Kind, Part

bf16, int8 = torch.bfloat16, torch.int8


def t(*values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype)


def zero_through_a_bit_cast(x):
    bits = x.view(torch.int32)
    x.mul_(0)
    return bits + 1


REFUSED = {
    "rounds": lambda x: t(17, dtype=bf16) * 17,
    "rounds or": lambda x: t(257, dtype=torch.int64).to(bf16),
    "overflows": lambda x: t(100, dtype=int8) + 100,
    "gt rounds": lambda x: t(3, dtype=torch.uint8) > -1,
    "on the way": lambda x: t(0, dtype=bf16).index_add(
        0, t(0, 0, 0, dtype=int), t(200, 100, -200, dtype=bf16)
    ),
    "exp may round": lambda x: (x * 0).exp(),
    "div may round": lambda x: t(6) / 3,
    "too fine": lambda x: x / 64,
    "reads what it is writing": lambda x: x[1:].copy_(x[:-1]),
    "reads what it is": lambda x: torch.cumsum(x, 0, out=x),
    "resizes its": lambda x: torch.cumsum(t(1, 2), 0, out=x),
    "would not fit": lambda x: torch.ones(10**6, 1) + torch.ones(10**6),
    "would not fit in": lambda x: torch.ones(10**6).diag_embed(),
    "reads what": lambda x: torch._foreach_add_([x[:2], x[2:]], [x[2:], x[:2]]),
    "writes to one place twice": lambda x: x.unfold(0, 2, 1).add_(1),
    "stores to one place twice": lambda x: x.index_copy(0, t(1, 1, dtype=int), t(5, 6)),
    "stores to one place": lambda x: x.index_put([t(3, -1, dtype=int)], t(5, 6)),
    "stores to one": lambda x: x.scatter(0, t(2, 2, dtype=int), t(5, 6)),
    "layout of memory": lambda x: x[:2].as_strided((3,), (1,)),
    "too large|bits of a zero": zero_through_a_bit_cast,
}
ACCEPTED = [
    lambda x: t(16, dtype=bf16) * 16 - 0.5 * t(2, dtype=bf16),
    lambda x: x.add_(x),
    lambda x: x[::2].copy_(x[1::2]),
    lambda x: x[1:].copy_(x[:-1].clone()),
    lambda x: x.index_add(0, t(1, 1, dtype=int), t(5, 6)),
    lambda x: x.index_fill(0, t(1, 1, dtype=int), 7),
    lambda x: x / 2,
    lambda x: t(200, 100, -200, dtype=bf16).sum(),
]


@pytest.mark.parametrize("reason", REFUSED)
def test_what_two_correct_compilers_could_disagree_on_is_refused(reason):
    with pytest.raises(Inexact, match=reason), watching():
        REFUSED[reason](t(1, 2, 3, 4))


@pytest.mark.parametrize("fn", ACCEPTED)
def test_what_is_exact_runs_unchanged(fn):
    expected = fn(t(1, 2, 3, 4))
    with watching():
        actual = fn(t(1, 2, 3, 4))
    assert torch.equal(actual, expected)


def seen(x, *outputs):
    return {**{(Part.OUTPUT, n): o for n, o in enumerate(outputs)}, (Part.INPUT, 0): x}


def test_equality_sees_values_aliases_and_strides_and_nothing_else():
    x, both = torch.arange(6.0).view(2, 3), torch.ones(2, 2, 3)
    ones = torch.ones(2, 3)
    assert exact.difference(seen(x, x * 0), seen(x, x * -0.0)) is None
    assert exact.difference(seen(x, ones, ones.clone()), seen(x, *both)) is None
    assert exact.difference(seen(x, x[:1].clone()), seen(x, x[0].clone()[:, None].T)) is None

    value = exact.difference(seen(x), seen(x.index_fill(1, torch.tensor(2), 5)))
    assert (value.kind, value.evidence.part, value.evidence.index) == (Kind.VALUE, "input", (0, 2))
    alias = exact.difference(seen(x, x[1].clone()), seen(x, x[1]))
    assert (alias.kind, alias.evidence.partner) == (Kind.ALIAS, (Part.INPUT, 0))
    assert "only in eager" in exact.difference(seen(x, x[1]), seen(x, x[1].clone())).reason
    stride = exact.difference(seen(x, ones), seen(x, torch.ones(3, 2).T))
    assert (stride.kind, stride.reason) == (
        Kind.STRIDE,
        "eager gives strides (3, 1), compiled (1, 2)",
    )


def test_a_part_of_a_buffer_need_keep_only_the_order_of_its_strides():
    x, part = torch.ones(1), torch.ones(4, 6)[:2, ::2]
    assert exact.difference(seen(x, part), seen(x, torch.ones(2, 3))) is None
    assert exact.difference(seen(x, part), seen(x, torch.ones(3, 2).T)).kind is Kind.STRIDE
    assert exact.difference(seen(x, torch.ones(2, 3)), seen(x, part)).kind is Kind.STRIDE


def test_a_nan_on_both_sides_is_no_difference_and_on_one_side_is():
    def results(*values):
        return {(Part.INPUT, 0): torch.tensor(values)}

    assert exact.value_difference(results(torch.nan, 1.0), results(torch.nan, 1.0)) is None
    assert exact.value_difference(results(torch.nan), results(1.0)).is_bug
    assert exact.value_difference(results(1.0), results(torch.nan)).is_bug
