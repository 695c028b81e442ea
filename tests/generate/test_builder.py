from functools import partial

import pytest

from dtfuzz.dtypes import DType
from dtfuzz.generate.builder import Builder
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.memory import programs, views, writes
from dtfuzz.generate.memory.operands import fresh
from dtfuzz.generate.op_calls import add_call
from dtfuzz.oracle import exactness
from dtfuzz.program.graph import Form, Program, Tensor
from dtfuzz.program.scope import make_scope

pytestmark = pytest.mark.filterwarnings("ignore")
EMPTY = Program((), (), ())


def started(values=(1,), dtype=DType.FP32, **options):
    builder = Builder(Seeded(0), make_scope(), EMPTY, 1, 64, **options)
    return builder, builder.declare([Tensor("", dtype, (8,), values)])


def test_a_refused_move_leaves_neither_its_statements_nor_its_writes():
    builder, x = started()

    def move():
        builder.do("neg", x, form=Form.IN_PLACE)
        builder.call("add", x, builder.declare([Tensor("", DType.FP32, (3,))]))

    assert not builder.attempt(move)
    assert (builder.nodes, builder.values, len(builder.inputs)) == ([], [x], 1)
    assert builder.held(x)[0].tolist() == [1] * 8


def test_each_snapshot_keeps_its_own_values_whatever_is_written_after_it():
    builder, x = started()
    states = [builder.snapshot()]
    for addend in (2, 5):
        builder.restore(states[0])
        builder.do("add", x, addend, form=Form.IN_PLACE)
        states.append(builder.snapshot())
    for state, expected in zip(states, (1, 3, 6), strict=True):
        builder.restore(state)
        assert builder.held(x)[0].tolist() == [expected] * 8


def test_plain_values_reach_eager_and_the_program_keeps_its_own():
    builder, x = started((0,), DType.INT64, on_plain_values=True)
    quotient = builder.call("floor_divide", x, x)
    assert builder.program([quotient]).tensors[0].values == (0,)


@pytest.mark.parametrize(
    ("op", "args", "is_written"),
    [
        ("unfold_dim", (0, 2, 1), False),
        ("expand", (2,), False),
        ("unfold_dim", (0, 2, 2), True),
        ("as_strided", ((2, 2), (2, 4), 0), True),
    ],
)
def test_nothing_writes_to_a_view_that_overlaps_itself(op, args, is_written):
    builder, x = started()
    view = builder.call(op, x, *args)
    write = partial(add_call, builder, "neg", view, form=Form.IN_PLACE)
    assert builder.attempt(write) == is_written


@pytest.mark.parametrize(("shape", "is_added"), [((8,), True), ((3,), False), (None, False)])
def test_an_out_tensor_is_neither_resized_nor_an_operand(shape, is_added):
    builder, x = started()
    out = builder.declare([Tensor("", DType.FP32, shape)]) if shape else x
    assert builder.attempt(partial(add_call, builder, "neg", x, out, form=Form.OUT)) == is_added


def test_a_memory_program_can_be_built_from_given_moves():
    builder = Builder(Seeded(0), make_scope(), EMPTY, 1, 4096, exactness.watching)
    fresh(builder, DType.FP32, [(6, 6)])
    program = programs.grown(builder, 10, among=(views.permute, writes.copy_into))
    assert {node.op for node in program.nodes if node.written} == {"copy"}
    assert exactness.objection(program) is None
