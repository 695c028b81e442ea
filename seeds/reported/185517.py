"""pytorch/pytorch#185517.

On the CPU, a scalar that is added is not rounded to the tensor's dtype.
"""

import torch


def fn(x0):
    return torch.add(x0, 1.7)


def make_inputs(device):
    x0 = torch.full((32,), -1.703125, dtype=torch.bfloat16, device=device)
    return (x0,)
