"""pytorch/pytorch#198081.

`any` of uint8 returns bool.
"""

import torch


def fn(x0):
    return torch.any(x0, -1, False)


def make_inputs(device):
    x0 = torch.full((32,), 8, dtype=torch.uint8, device=device)
    return (x0,)
