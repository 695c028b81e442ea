"""pytorch/pytorch#198131.

A copy of an input is dropped, and the input is written before the copy is used.
"""

import torch


def fn(x0, x1):
    t0 = torch.clone(x0)
    x1.copy_(t0)
    x0.add_(1)
    return ()


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    x1 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    return (x0, x1)
