"""pytorch/pytorch#188048.

Floor division of an infinity gives an infinity, where eager gives NaN.
"""

import torch


def fn(x0):
    return torch.floor_divide(x0, 2)


def make_inputs(device):
    x0 = torch.full((32,), torch.inf, dtype=torch.float32, device=device)
    return (x0,)
