import torch

from dtfuzz.dtypes import DType
from dtfuzz.inputs import runnable
from dtfuzz.program import source
from dtfuzz.program.graph import Node, Program, Ref, Tensor


def test_dynamo_can_trace_into_a_function_that_an_op_brings_with_it(monkeypatch):
    """As the launcher of a Triton kernel is, with the kernel stood in for."""
    prelude = "def triton_add(x, y, out):\n    out.copy_(torch.add(x, y))\n"
    monkeypatch.setattr(source, "preludes", lambda _: [prelude])
    inputs = tuple(Tensor(f"x{n}", DType.FP32, (2,), (1.0,)) for n in range(2))
    node = Node("n0", "triton_add", (Ref("x0"), Ref("x1"), Ref("x1")), parts=())
    fn = runnable.load(Program(inputs, (node,), ("x0",)), "cpu")
    out = torch.compile(fn, backend="eager", fullgraph=True)(torch.zeros(2), torch.ones(2))
    assert out.tolist() == [2, 2]
