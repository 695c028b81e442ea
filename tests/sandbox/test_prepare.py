import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.sandbox.prepare import on_values


@pytest.mark.parametrize("step", [1, -1])
def test_on_a_device_any_set_may_leave_an_input_its_own_values(step):
    x = Tensor("x0", DType.FP32, (3,), (1.0, 2.0))
    program = Program((x,), (Node("t0", "neg", (Ref("x0"),)),), ("t0",))
    subject = on_values(program, "meta", [{"x0": torch.ones(3)}, {}][::step])
    given = [tensor for n in (0, 1) for tensor in subject.arguments(n)]
    assert [(tensor.device.type, tensor.shape) for tensor in given] == [("meta", (3,))] * 2
