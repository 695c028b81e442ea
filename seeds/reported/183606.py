"""pytorch/pytorch#183606.

`frac` of a negative zero keeps its sign.
"""

import torch


def fn(x):
    return torch.frac(x)


def make_inputs(device):
    return (torch.full((32,), -0.0, dtype=torch.float32, device=device),)
