"""pytorch/pytorch#195674.

Subtraction of a bool tensor runs, where eager raises.
"""

import torch


def fn(x, y):
    return torch.sub(x, y)


def make_inputs(device):
    return (
        torch.full((32,), 1.0, dtype=torch.float32, device=device),
        torch.full((32,), True, dtype=torch.bool, device=device),
    )
