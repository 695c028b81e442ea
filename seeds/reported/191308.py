"""pytorch/pytorch#191308.

An integer `bmm` with one row or column returns int64.
"""

import torch


def fn(x0, x1):
    return torch.bmm(x0, x1)


def make_inputs(device):
    x0 = torch.full((1, 1, 2), 1, dtype=torch.int8, device=device)
    x1 = torch.full((1, 2, 2), 1, dtype=torch.int8, device=device)
    return (x0, x1)
