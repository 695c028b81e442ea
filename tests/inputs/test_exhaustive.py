import pytest
import torch

from dtfuzz.dtypes import DType
from dtfuzz.inputs import exhaustive
from dtfuzz.program.graph import Node, Program, Ref, Tensor


def sets_for(*dtypes):
    inputs = tuple(Tensor(f"x{n}", d, (exhaustive.SMALL,)) for n, d in enumerate(dtypes))
    program = Program(inputs, (Node("t0", "add", (Ref("x0"), Ref("x1"))),), ("t0",))
    size = exhaustive.length(program)
    assert size % 64 == exhaustive.SMALL % 64 != 0
    return exhaustive.value_sets(exhaustive.resized(program, exhaustive.SMALL, size), size)


@pytest.mark.parametrize("dtype", [DType.BF16, DType.FP16, DType.INT16])
def test_a_16_bit_input_holds_every_value(dtype):
    x, y = sets_for(dtype, dtype)[0].values()
    every = torch.arange(2**16).to(torch.int16).view(x.dtype)
    assert len(x.view(torch.int16).unique()) == (~every.isnan()).sum() + dtype.is_float  # one NaN
    assert (x == y).sum() > 10_000 and (x.double() == 3 * y.double()).sum() > 1000


def test_two_8_bit_inputs_hold_every_pair():
    x, y = sets_for(DType.INT8, DType.UINT8)[0].values()
    assert len((x.long() * 256 + y.long()).unique()) == 2**16


def test_edges_are_crossed_and_a_milder_set_has_nothing_to_trap_on():
    every, safe, _ = sets_for(DType.INT64, DType.INT64)
    x, y = every.values()
    assert ((x == -(2**63)) & (y == -1)).any() and ((x == 2**63 - 1) & (y == 0)).any()
    x, y = safe.values()
    assert (y != 0).all() and (x != -(2**63)).all() and (x == 2**63 - 1).any()
