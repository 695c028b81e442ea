"""pytorch/pytorch#198183.

The vectorised `erf` and `atanh` lose their digits near zero.
"""

import torch


def fn(x):
    return torch.erf(x)


def make_inputs(device):
    return (torch.full((32,), 1e-6, dtype=torch.float32, device=device),)
