"""pytorch/pytorch#187396.

An integer `linspace` truncates its results, where eager truncates its ends.
"""

import torch


def fn(x0):
    return torch.linspace(10, 1.5, x0.shape[-1], dtype=torch.int64, device=x0.device)


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    return (x0,)
