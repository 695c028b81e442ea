"""pytorch/pytorch#186281.

A float times zero is folded to zero, which drops NaN and infinity.
"""

import torch


def fn(x0):
    return torch.mul(x0, 0)


def make_inputs(device):
    x0 = torch.full((32,), torch.nan, dtype=torch.float32, device=device)
    return (x0,)
