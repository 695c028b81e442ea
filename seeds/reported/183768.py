"""pytorch/pytorch#183768.

The vectorised `acosh` overflows for large values.
"""

import torch


def fn(x0):
    return torch.acosh(x0)


def make_inputs(device):
    x0 = torch.full((32,), 7.886352e23, dtype=torch.float32, device=device)
    return (x0,)
