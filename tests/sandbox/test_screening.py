import pytest
import torch

from dtfuzz.capture.observe import Subject
from dtfuzz.dtypes import DType
from dtfuzz.inputs import runnable
from dtfuzz.program.graph import Form, Node, Program, Ref, Tensor
from dtfuzz.sandbox.screening import accepted


@pytest.mark.parametrize("form", [Form.PLAIN, Form.IN_PLACE])
@pytest.mark.parametrize(("op", "kept"), [("div_trunc", [0, 2]), ("lcm", [0, 3])])
def test_sets_that_would_kill_the_process_or_that_eager_refuses_are_left_out(op, kept, form):
    pairs = [(7, -1), (-(2**31), -1), (-(2**31), 2**31 - 1), (7, 0)]
    inputs = Tensor("x0", DType.INT32, (1,)), Tensor("x1", DType.INT32, (1,))
    program = Program(inputs, (Node("t0", op, (Ref("x0"), Ref("x1")), form),), ("t0",))
    subject = Subject(
        runnable.load(program, "cpu"),
        lambda n: tuple(torch.tensor([value], dtype=torch.int32) for value in pairs[n]),
    )
    assert accepted(program, subject, range(len(pairs))) == kept
