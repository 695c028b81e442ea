import pytest

from dtfuzz.campaign.naming import make_case
from dtfuzz.model.verdict import Kind, bug
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Literal, Node, Program, Ref, Tensor
from dtfuzz.reduce.search import Failure


def signatures(op, dtype):
    x, result = Tensor("x0", dtype, (32,), (1,)), Tensor("t0", dtype, (), (1,))
    node = Node("t0", op, (Ref("x0"), Literal(0), Literal(False)))
    kernel = f'extern "C" void kernel() {{\nauto tmp0 = in_ptr0[0];\nauto tmp1 = {op}(tmp0);\n}}'
    program, tensors = Program((x,), (node,), ("t0",)), {"x0": x, "t0": result}
    failure = Failure(program, bug(Kind.VALUE, "wrong"), tensors, (kernel,), (op,))
    return set(make_case("cpu", failure, None).signatures)


@pytest.mark.parametrize(("dtype", "is_shared"), [(DType.INT8, True), (DType.INT64, False)])
def test_reductions_share_a_finding_only_if_they_need_bytes(dtype, is_shared):
    assert bool(signatures("amin", dtype) & signatures("prod", dtype)) == is_shared
