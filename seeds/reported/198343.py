"""pytorch/pytorch#198343.

`lerp` with a weight of a half or more takes the strides of its end.
"""

import torch


def fn(x, y):
    return torch.lerp(x, y, 0.7)


def make_inputs(device):
    return (
        torch.arange(4 * 4.0, device=device).view(4, 4),
        torch.arange(4 * 4.0, device=device).view(4, 4).t(),
    )
