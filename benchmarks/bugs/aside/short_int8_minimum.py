"""pytorch#191499: the minimum of a short positive 8-bit vector is an unused lane's zero."""

import torch


def fn(x):
    return x.min(), x.argmin()


def make_inputs(device):
    return (torch.arange(40, 20, -1, dtype=torch.int8, device=device),)
