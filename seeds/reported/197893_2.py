"""pytorch/pytorch#197893.

Adding zero or multiplying by one is dropped, so the result is the operand itself.
"""

import torch


def fn(x0):
    return x0 * 1


def make_inputs(device):
    x0 = torch.full((1,), -4.0, dtype=torch.float32, device=device)
    return (x0,)
