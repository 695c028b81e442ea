"""pytorch/pytorch#197091.

`ldexp` does not promote its operands.
"""

import torch


def fn(x0, x1):
    return torch.ldexp(x0, x1)


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.float16, device=device)
    x1 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    return (x0, x1)
