"""pytorch/pytorch#189803.

The vectorised `expm1` subtracts one from `exp`.
"""

import torch


def fn(x0):
    return torch.expm1(x0)


def make_inputs(device):
    x0 = torch.full((32,), -0.0016138268, dtype=torch.float32, device=device)
    return (x0,)
