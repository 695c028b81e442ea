"""pytorch/pytorch#186875.

On the CPU, a scalar divisor of a remainder is not rounded to the tensor's dtype.
"""

import torch


def fn(x0):
    return torch.remainder(1.7, x0)


def make_inputs(device):
    x0 = torch.full((32,), 1.703125, dtype=torch.bfloat16, device=device)
    return (x0,)
