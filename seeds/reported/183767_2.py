"""pytorch/pytorch#183767.

The vectorised `asinh` overflows for large values.
"""

import torch


def fn(x):
    return torch.asinh(x)


def make_inputs(device):
    return (torch.full((32,), -1e30, dtype=torch.float32, device=device),)
