"""pytorch/pytorch#188231.

A constant boolean reaches one of sympy's comparisons.
"""

import torch


def fn(x):
    return torch.full_like(x, True, dtype=torch.bool).clamp(
        min=torch.full_like(x, False, dtype=torch.bool)
    ) < torch.ones_like(x, dtype=torch.bool)


def make_inputs(device):
    return (torch.full((32,), 1.0, dtype=torch.float32, device=device),)
