"""pytorch/pytorch#195675.

A bound of `clamp` that a float cannot hold is ignored, where eager raises.
"""

import torch


def fn(x):
    return torch.clamp(x, max=1e300)


def make_inputs(device):
    return (torch.full((32,), 1.0, dtype=torch.float32, device=device),)
