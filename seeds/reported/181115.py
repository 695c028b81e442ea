"""pytorch/pytorch#181115.

A comparison is left in an index whose stride is then asked for.
"""

import torch

DYNAMIC = True


def fn(x0):
    t0 = torch.arange(x0.size(0), device=x0.device)
    t1 = torch.roll(t0, 1, 0)
    t2 = torch.flip(t1, (0,))
    return x0[t2]


def make_inputs(device):
    x0 = torch.tensor([6.0, 3.0], dtype=torch.float32, device=device)
    return (x0,)
