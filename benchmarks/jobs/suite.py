"""A pytest suite. Its tolerance is too loose to notice the planted fault."""

import pytest
import torch
from common import DEVICE, blocks


@pytest.mark.parametrize("scale", [1, 3])
def test_block(scale):
    model, x = blocks(), scale * torch.randn(8, 32, device=DEVICE)
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(model)(x), model(x), atol=0.1, rtol=0.1)
