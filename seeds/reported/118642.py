"""pytorch/pytorch#118642.

Eager truncates a float `threshold` for an integer tensor, and compiled code does not.
"""

import torch
import torch.nn.functional as F


def fn(x0):
    return F.threshold(x0, -2.5, 1.7)


def make_inputs(device):
    x0 = torch.full((32,), -2, dtype=torch.int64, device=device)
    return (x0,)
