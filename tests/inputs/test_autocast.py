import gc

import pytest
import torch

from dtfuzz.capture.observe import observe


def test_an_error_that_is_freed_later_does_not_turn_autocast_on():
    def fn(x):
        with torch.autocast("cpu", torch.bfloat16):
            return torch.ops.aten.where.ScalarOther(x > 0, x, x)

    with pytest.raises(RuntimeError) as caught:
        observe(fn, (torch.ones(40, 40, dtype=torch.float16),), False)
    caught.value.__traceback__ = None
    del caught
    gc.collect()
    assert not torch.is_autocast_enabled("cpu")
    assert torch.vmap(torch.dot)(torch.ones(2, 3), torch.ones(2, 3)).tolist() == [3, 3]
