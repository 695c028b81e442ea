"""A culprit is right if it names the planted part, or a line of the edited function."""

import pytest

from benchmarks.planted_faults import is_right_culprit
from dtfuzz.results.finding import Diagnosis
from dtfuzz.results.verdict import Culprit
from tests.faults.slips import Slip

SLIP = Slip("_inductor.lowering:f", "", "", "aten.f, f_pass", "")
PLACE = ("torch/_inductor/lowering.py", 10, 20)


@pytest.mark.parametrize(
    ("name", "source", "is_right"),
    [
        ("f_pass", None, True),
        ("aten.g", "torch/_inductor/lowering.py:10", True),
        ("aten.g", "torch/_inductor/lowering.py:21", False),
        ("aten.g", "torch/_inductor/ir.py:15", False),
        ("aten", None, False),
    ],
)
def test_right_culprit(name, source, is_right):
    assert is_right_culprit(Diagnosis(Culprit("lowering", name), source), SLIP, PLACE) is is_right
