"""pytorch/pytorch#190421.

Index propagation cannot turn a constant infinity into an integer.
"""

import torch


def fn(x0):
    t0 = torch.full(x0.shape, 0.0, dtype=torch.float32, device=x0.device)
    t1 = torch.log(t0)
    return torch.ops.aten.sum.default(t1, dtype=torch.int32)


def make_inputs(device):
    x0 = torch.full((2,), 0.0, dtype=torch.float32, device=device)
    return (x0,)
