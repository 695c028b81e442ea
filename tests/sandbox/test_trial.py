"""One graph's verdict, with a stand-in for the compiled code."""

from unittest.mock import Mock

import pytest
import torch
import torch._inductor.config

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Draw, Node, Program, Recipe, Ref, Tensor
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.protocol import Request
from dtfuzz.sandbox.trial import Trial
from dtfuzz.targets.base import CompileFailure, Lowered, TooSlow

X = Tensor("x0", DType.BF16, (64,), recipe=Recipe(Draw.NORMAL, 0, 9, 0))


def verdict(last, options=None, **compiled):
    nodes = Node("t0", "aten.mul.Tensor", (Ref("x0"), Ref("x0"))), Node("t1", last, (Ref("t0"),))
    target, request = Mock(device="cpu", patches_compiler=True), Request("cpu", ())
    target.name = TargetName.parse("cpu")
    program = Program((X,), nodes, ("t1",))
    trial = Trial(0, 0, program, target, request, Mock(), options=options or {}, **compiled)
    return trial.run(Mock()).result.verdict


@pytest.mark.parametrize(
    "options", [{"emulate_precision_casts": True}, {"numerics": "strict_pointwise"}]
)
def test_eagers_roundings_count_wherever_they_were_promised(options):
    unrounded = Lowered((), lambda: lambda x: (x.float() * x).frac().bfloat16())
    assert verdict("aten.frac.default", lowered=unrounded) != "bug"
    assert verdict("aten.frac.default", options, lowered=unrounded) == "bug"
    with torch._inductor.config.patch(emulate_precision_casts=True):  # as a setup file would
        assert verdict("aten.frac.default", lowered=unrounded) == "bug"


def test_a_graph_that_neither_side_runs_is_no_match():
    assert verdict("aten.bitwise_not.default", failure=CompileFailure("no", None)) == "unjudged"


def test_a_slow_compilation_is_no_bug_if_it_was_asked_to_tune():
    slow = TooSlow("the compiler does not finish")
    assert verdict("aten.frac.default", failure=slow) == "bug"
    assert verdict("aten.frac.default", {"max_autotune": True}, failure=slow) == "unjudged"
