"""pytorch/pytorch#198071.

A bound of `clamp` that the dtype cannot hold wraps around.
"""

import torch


def fn(x0):
    return torch.clamp(x0, 2, 1000)


def make_inputs(device):
    x0 = torch.full((32,), 1, dtype=torch.int8, device=device)
    return (x0,)
