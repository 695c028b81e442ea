"""pytorch/pytorch#197091.

`ldexp` does not promote its operands.
"""

import torch


def fn(x0, x1):
    return torch.ldexp(x0, x1)


def make_inputs(device):
    x0 = torch.full((32,), 1, dtype=torch.int64, device=device)
    x1 = torch.full((32,), 1.0, dtype=torch.bfloat16, device=device)
    return (x0, x1)
