"""The scout, on a decomposition that is wrong for one rare use."""

from unittest.mock import patch

import pytest
import torch
from torch._inductor.decomposition import select_decomp_table

from dtfuzz.coverage.cells import alone, cells
from dtfuzz.program.scope import make_scope
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.scout import is_useful, scouted

SCOPE = make_scope(ops=["hypot", "atan2", "fmod"], modes=["forward"])


@pytest.fixture
def wrong_for_doubles():
    def hypot(a, b):
        return a + b if a.dtype == b.dtype == torch.float64 else NotImplemented

    with patch.dict(select_decomp_table(), {torch.ops.aten.hypot.default: hypot}):
        yield


def is_planted(program):
    return program.ops == ("hypot",) and {t.dtype for t in program.tensors} == {"fp64"}


def test_it_hands_over_the_use_that_goes_wrong_until_that_has_been_compiled(wrong_for_doubles):
    found = next(filter(is_planted, (scouted(seed, SCOPE, ()) for seed in range(3))))
    tried = cells(found, {t.name: (t.dtype, t.shape) for t in found.tensors})
    assert alone(found) in tried
    assert not any(is_planted(scouted(seed, SCOPE, tried)) for seed in range(3))


@pytest.mark.parametrize(
    ("target", "narrowing", "useful"),
    [
        ("cpu", {}, True),
        ("aoti:cpu", {"modes": ["backward"]}, True),
        ("eager:cpu", {}, False),
        ("cpu", {"programs": ["memory"]}, False),
        ("cpu", {"modes": ["dynamic"]}, False),
    ],
)
def test_it_is_used_only_where_its_programs_are_wanted(target, narrowing, useful):
    assert is_useful(make_scope(**narrowing), [TargetName.parse(target)]) is useful
