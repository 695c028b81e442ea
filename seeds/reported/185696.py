"""pytorch/pytorch#185696.

Triton's negation of a zero gives a positive zero.
"""

import torch


def fn(x):
    return torch.neg(x)


def make_inputs(device):
    return (torch.full((32,), 0.0, dtype=torch.float32, device=device),)
