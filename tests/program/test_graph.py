from dataclasses import replace

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Form, Node, Program, Ref, Role, Tensor
from dtfuzz.program.validate import is_valid

X = Tensor("x0", DType.FP32, (4,))
BUFFER = replace(X, name="c0", role=Role.BUFFER)


def negating(first_op, operand):
    """`t0 = first_op(operand); t0.neg_()`"""
    nodes = Node("t0", first_op, (Ref(operand),)), Node("t1", "neg", (Ref("t0"),), Form.IN_PLACE)
    return Program((X, BUFFER), nodes, ("t1",))


@pytest.mark.parametrize(("op", "operand"), [("sin", "c0"), ("flatten", "x0")])
def test_a_buffer_that_a_chain_only_reads_is_a_constant(op, operand):
    program = negating(op, operand)
    assert program.is_chain and program.state == ()


@pytest.mark.parametrize("op", ["flatten", "aten.alias.default"])
def test_a_buffer_that_is_written_through_a_view_is_state(op):
    program = negating(op, "c0")
    assert is_valid(program) and not program.is_chain and program.state == (BUFFER,)
