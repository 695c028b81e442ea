"""pytorch/pytorch#156786.

An indexed store is made in place although it reads the same memory.
"""

import torch


def fn(x0, x1):
    x0.copy_(x0)
    return torch.index_copy(x0, 0, x1, x0)


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0], dtype=torch.float32, device=device)
    x1 = torch.tensor([1, 0], dtype=torch.int64, device=device)
    return (x0, x1)
