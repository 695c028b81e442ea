import pytest
import torch

from dtfuzz.oracle.envelope import Envelope


@pytest.mark.parametrize(
    ("low", "high", "zeros"),
    [
        (-0.0, 1.0, [True, True]),
        (-1.0, 0.0, [True, True]),
        (0.0, 1.0, [False, True]),
        (-1.0, -0.0, [True, False]),
        (0.5, 1.0, [False, False]),
    ],
)
def test_minus_zero_lies_just_below_zero(low, high, zeros):
    ends = torch.tensor([low]), torch.tensor([high])
    envelope = Envelope(*ends, torch.tensor([False]), torch.tensor([0]), signed_zeros=True)
    assert envelope.holds(torch.tensor([-0.0, 0.0])).tolist() == zeros
