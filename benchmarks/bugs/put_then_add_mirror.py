"""pytorch#198270: after an indexed write, an update by the mirrored tensor reads new rows."""

import torch


def fn(x, rows):
    x[rows] = x * 3
    x.add_(x.flip(0))
    return x


def make_inputs(device):
    torch.manual_seed(0)
    return torch.randn(6, 8, device=device), torch.arange(6, device=device)
