"""pytorch/pytorch#189547.

`alpha` is lost when the other operand is a float argument.
"""

import torch

DYNAMIC = True


def fn(x0, s0):
    return torch.add(x0, s0, alpha=2)


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    s0 = 1.7
    return (x0, s0)
