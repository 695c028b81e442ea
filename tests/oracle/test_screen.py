import math

import pytest
import torch

from dtfuzz.oracle import screen


def results(*values, dtype=torch.bfloat16):
    return {0: torch.tensor(values, dtype=dtype)}


@pytest.mark.parametrize(
    ("eager", "compiled", "dtype", "steps"),
    [
        (math.nan, -math.nan, torch.float32, None),
        (0.0, -0.0, torch.float32, 0),
        (1.0, 1 + 3 * 2**-7, torch.bfloat16, 3),
        (2**-24, -(2**-24), torch.float16, 2),
        (1.0, math.inf, torch.float64, math.inf),
        (2**62, 2**62 + 1, torch.int64, 1),
        (-(2**63), 2**63 - 1, torch.int64, 2**64),
        (True, False, torch.bool, 1),
    ],
)
def test_distances_are_in_steps_of_the_dtype(eager, compiled, dtype, steps):
    assert (
        screen.max_ulp(results(1, eager, dtype=dtype), results(1, compiled, dtype=dtype)) == steps
    )


def test_ordinary_values_come_first_signed_zeros_last_and_last_bits_never():
    operand = torch.tensor([1, 1e30, 2, 3, 4])
    eager, compiled = results(0.0, 1, 1, 1, 1), results(-0.0, 2, 2, 1 + 2**-7, 1)
    groups = screen.far_apart(eager, compiled, [operand], 5)
    assert [group.tolist() for group in groups] == [[2], [1], [0]]
