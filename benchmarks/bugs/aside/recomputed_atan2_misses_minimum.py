"""pytorch#186799: the gradient of the least atan2 finds no element equal to it."""

import torch


def fn(y, x):
    return torch.atan2(y, x).amin(1)


def make_inputs(device):
    torch.manual_seed(0)
    return tuple(torch.randn(9, 5, device=device, requires_grad=True) for _ in range(2))
