"""pytorch/pytorch#191499.

Idle vector lanes take part in the minimum or maximum of bytes.
"""

import torch


def fn(x0):
    return torch.amin(x0, -1, False)


def make_inputs(device):
    x0 = torch.full((32,), 1, dtype=torch.uint8, device=device)
    return (x0,)
