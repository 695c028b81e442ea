"""pytorch/pytorch#187018.

C++ widens the `abs` of a byte to an int, so what follows no longer wraps around.
"""

import torch


def fn(x0):
    t0 = torch.abs(x0)
    return t0.to(torch.float32)


def make_inputs(device):
    x0 = torch.full((32,), -128, dtype=torch.int8, device=device).repeat_interleave(2, -1)[..., ::2]
    return (x0,)
