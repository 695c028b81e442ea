"""pytorch/pytorch#198133.

`erfinv` loses digits near one.
"""

import torch


def fn(x):
    return torch.erfinv(x)


def make_inputs(device):
    return (torch.full((32,), 0.9999999, dtype=torch.float32, device=device),)
