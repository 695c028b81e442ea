"""pytorch/pytorch#198270.

After an indexed store, the write back is fused with a read of other positions.
"""

import torch


def fn(x, i, v):
    x.index_put_((i,), v)
    x.copy_(x.flip(0))
    return x + 1


def make_inputs(device):
    return (
        torch.arange(1536 * 1536.0, device=device).view(1536, 1536) % 7,
        torch.tensor([0], device=device),
        torch.full((1, 1536), 9.0, dtype=torch.float32, device=device),
    )
