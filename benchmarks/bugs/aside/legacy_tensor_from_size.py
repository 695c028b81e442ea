"""pytorch#196467: torch.Tensor takes a size for data, and so has another shape."""

import torch


def fn(x):
    return torch.Tensor(x.size()).fill_(2)


def make_inputs(device):
    return (torch.ones(3, 5, device=device),)
