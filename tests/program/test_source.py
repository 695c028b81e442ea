import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.inputs import runnable, values
from dtfuzz.inputs.dtypes import identical
from dtfuzz.ops import CATALOGUE
from dtfuzz.program import source
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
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


ASSIGNMENTS = {
    "setitem": ((Literal(1.5),), "x0[:] = 1.5"),
    "setitem_slice": ((Ref("x1"), Literal(1)), "x0[1:] = x1[1:]"),
    "setitem_column": ((Literal(1.5), Literal(-1)), "x0[..., -1] = 1.5"),
    "setitem_mask": ((Ref("x1"), Literal(1.5)), "x0[x1] = 1.5"),
}


@pytest.mark.parametrize("op", [name for name in CATALOGUE if name.startswith("setitem")])
def test_an_assignment_is_written_as_one_and_does_what_the_catalogue_says(op):
    operands, line = ASSIGNMENTS[op]
    inputs = Tensor("x0", DType.FP32, (2,), (3.0, 4.0)), Tensor("x1", DType.BOOL, (2,), (1, 0))
    nodes = Node("t0", op, (Ref("x0"), *operands)), Node("t1", "neg", (Ref("t0"),))
    text, case = source.case_file(Program(inputs, nodes, ("t0", "t1"))), {}
    assert f"    {line}\n    t1 = torch.neg(x0)\n    return x0, t1\n" in text
    exec(text, case)
    x0, x1 = case["make_inputs"]("cpu")
    written = eval(source.expression(nodes[0]), {"x0": x0, "x1": x1})
    assert torch.equal(case["fn"](*case["make_inputs"]("cpu"))[0], written)
