"""pytorch/pytorch#197089.

Variances of large values overflow in fp32, where eager accumulates in fp64.
"""

import torch


def fn(x0):
    return torch.std(x0)


def make_inputs(device):
    x0 = torch.full((35,), 2.6999944e36, dtype=torch.float32, device=device)
    return (x0,)
