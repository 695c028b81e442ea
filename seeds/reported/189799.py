"""pytorch/pytorch#189799.

Adding zeros is taken for a no-op, which keeps a negative zero.
"""

import torch


def fn(x0):
    t0 = torch.full(x0.shape, 0.0, dtype=torch.float32, device=x0.device)
    return torch.add(x0, t0)


def make_inputs(device):
    x0 = torch.full((32,), -0.0, dtype=torch.float32, device=device)
    return (x0,)
