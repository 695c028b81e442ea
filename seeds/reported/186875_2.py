"""pytorch/pytorch#186875.

On the CPU, a scalar divisor of a remainder is not rounded to the tensor's dtype.
"""

import torch


def fn(x0):
    return torch.fmod(x0, 1.7)


def make_inputs(device):
    x0 = torch.full((32,), 15.0, dtype=torch.bfloat16, device=device)
    return (x0,)
