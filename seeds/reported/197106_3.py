"""pytorch/pytorch#197106.

A sum or product in bool does not compile on the CPU.
"""

import torch


def fn(x0):
    return torch.prod(x0, 1, dtype=torch.bool)


def make_inputs(device):
    x0 = torch.full((2, 9, 2), 1.0, dtype=torch.float32, device=device)
    return (x0,)
