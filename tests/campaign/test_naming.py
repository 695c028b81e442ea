from dataclasses import replace

import pytest

from dtfuzz.campaign.naming import make_case
from dtfuzz.model.verdict import Evidence, Kind, Part, bug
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


@pytest.mark.parametrize(("scalar", "is_shared"), [(-0.0, True), (0.0, False)])
def test_ops_share_a_finding_if_they_lose_the_sign_of_a_literal_zero(scalar, is_shared):
    def signatures(op):
        x = Tensor("x0", DType.FP32, (32,), (1.0,))
        program = Program((x,), (Node("t0", op, (Ref("x0"), Literal(scalar))),), ("t0",))
        evidence = Evidence(Part.OUTPUT, 0, "float32", (32,), eager=-0.0, compiled=0.0)
        judgement = replace(bug(Kind.SPECIAL_VALUE, "wrong"), evidence=evidence)
        failure = Failure(program, judgement, {"x0": x, "t0": x}, (), (op,))
        return set(make_case("cuda", failure, None).signatures)

    assert bool(signatures("mul") & signatures("copysign")) == is_shared
