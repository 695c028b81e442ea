"""pytorch/pytorch#187340.

`nextafter` of a 16-bit float takes an fp32 step.
"""

import torch


def fn(x0, x1):
    t0 = torch.nextafter(x0, x1)
    return t0.to(torch.float32)


def make_inputs(device):
    x0 = torch.full((32,), -2.0, dtype=torch.bfloat16, device=device)
    x1 = torch.full((32,), 1.0, dtype=torch.bfloat16, device=device)
    return (x0, x1)
