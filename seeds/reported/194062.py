"""pytorch/pytorch#194062.

A symbolic fill value is not cast to the dtype of `full`.
"""

import torch

DYNAMIC = True


def fn(x0, s0):
    t0 = torch.full(x0.shape, s0, dtype=torch.bool, device=x0.device)
    return t0.to(torch.int64)


def make_inputs(device):
    x0 = torch.full((32,), True, dtype=torch.bool, device=device)
    s0 = 3
    return (x0, s0)
