"""pytorch/pytorch#197893.

Adding zero or multiplying by one is dropped, so the result is the operand itself.
"""

import torch


def fn(x0):
    t0 = torch.select(x0, 1, -1)
    t1 = t0 + 0
    t0.add_(1)
    return t1


def make_inputs(device):
    x0 = torch.tensor([1.0, 2.0, 3.0, 4.0], dtype=torch.float32, device=device).reshape(2, 2)
    return (x0,)
