"""pytorch#193265: the running sum of a 0-d constant fails to compile."""

import torch


def fn(x):
    return x + torch.full((), 3.0, device=x.device).cumsum(0)


def make_inputs(device):
    return (torch.ones(4, device=device),)
