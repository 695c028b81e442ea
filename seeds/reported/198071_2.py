"""pytorch/pytorch#198071.

A bound of `clamp` that the dtype cannot hold wraps around.
"""

import torch


def fn(x):
    return torch.clamp(x, max=200)


def make_inputs(device):
    return (torch.full((32,), 5, dtype=torch.int8, device=device),)
