"""pytorch/pytorch#198094.

A scatter is written into an input that a later write overwrites.
"""

import torch


def fn(x0):
    t0 = torch.clone(x0)
    x0.add_(1)
    t0[2] = 1
    return t0


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float32, device=device)
    return (x0,)
