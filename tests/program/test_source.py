import pytest
import torch

from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.dtypes import identical
from dtfuzz.program import source
from dtfuzz.program.graph import Literal, Node, Ref
from tests.generated import programs

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_case_file_makes_the_very_inputs_that_the_fuzzer_used():
    small = [p for p in programs(80) if all(t.numel < 1000 for t in p.tensors)]
    for n, program in enumerate(small):
        chosen = values.input_sets(program, n)[n % values.INPUT_SETS]
        case = {}
        exec(source.case_file(runnable.with_values(program, chosen)), case)
        used = runnable.arguments(program, "cpu", chosen)
        for ours, theirs in zip(used, case["make_inputs"]("cpu"), strict=True):
            if not isinstance(ours, torch.Tensor):
                assert repr(ours) == repr(theirs)
                continue
            assert (ours.dtype, ours.requires_grad) == (theirs.dtype, theirs.requires_grad)
            assert ours.stride() == theirs.stride() or not ours.numel()
            assert identical(ours, theirs).all()


def test_a_negative_base_keeps_its_sign_inside_a_power():
    node = Node("t0", "pow_operator", (Literal(-2), Ref("x0")))
    assert source.expression(node) == "(-2) ** x0"
