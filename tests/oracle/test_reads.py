"""Functions in which Python reads a computed value."""

import pytest
import torch

from tests.oracle.judging import FP32, judged

pytestmark = pytest.mark.filterwarnings("ignore")


def branching(x):
    return x.sin() if x.sum() > 1 else x.cos()


def test_a_branch_that_rounding_cannot_flip_is_judged():
    assert judged(branching, torch.cos, FP32).kind == "value"


def test_a_branch_that_rounding_can_flip_may_go_either_way():
    x = torch.tensor([1e4, 1.0001, -1e4])
    assert {judged(branching, fn, x).verdict for fn in (torch.sin, torch.cos)} == {
        "match",
        "rounding",
    }
    found = judged(branching, torch.tan, x)
    assert found.verdict == "unjudged"
    assert found.reason.startswith("Python reads a value that rounding can change")


@pytest.mark.parametrize("read", [torch.Tensor.item, torch.Tensor.tolist])
def test_a_number_that_python_reads_may_be_off_by_its_rounding_and_no_more(read):
    def scaled_by(total):
        return lambda x: x * (read(total(x)) - 441)

    fn = scaled_by(torch.sum)
    assert judged(fn, scaled_by(lambda x: x.sum() * (1 + 1e-6)), FP32).verdict == "rounding"
    assert judged(fn, scaled_by(lambda x: x.sum() * (1 + 1e-3)), FP32).kind == "value"
