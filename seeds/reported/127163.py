"""pytorch/pytorch#127163.

A power of plus or minus a half is taken as a root, which keeps the sign of a zero.
"""

import torch


def fn(x0):
    return torch.pow(x0, -0.5)


def make_inputs(device):
    x0 = torch.full((32,), -0.0, dtype=torch.float32, device=device)
    return (x0,)
