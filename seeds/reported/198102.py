"""pytorch/pytorch#198102.

A write through `unfold` zeroes the elements that no window covers.
"""

import torch


def fn(x0):
    t0 = x0.unfold(0, 2, 3)
    t0.add_(1)
    return ()


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float32, device=device)
    return (x0,)
