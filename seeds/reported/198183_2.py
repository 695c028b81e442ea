"""pytorch/pytorch#198183.

The vectorised `erf` and `atanh` lose their digits near zero.
"""

import torch


def fn(x0):
    return torch.atanh(x0)


def make_inputs(device):
    x0 = torch.full((32,), 0.005649138511533109, dtype=torch.float64, device=device)
    return (x0,)
