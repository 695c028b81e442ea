"""pytorch/pytorch#197106.

A sum or product in bool does not compile on the CPU.
"""

import torch


def fn(x0):
    return torch.sum(x0, 2, dtype=torch.bool)


def make_inputs(device):
    x0 = torch.full((1, 2, 9), 1, dtype=torch.int64, device=device)
    return (x0,)
