"""pytorch/pytorch#171190.

Fused attention drops the casts around its second product.
"""

import torch


def fn(x0, x1):
    t0 = x0.permute(0, 2, 1, 3)
    t1 = x0.permute(0, 2, 1, 3)
    t2 = x1.permute(0, 2, 1, 3)
    t3 = t1.transpose(-2, -1)
    t4 = t0 @ t3
    t5 = t4 / 2.8284271247461903
    t6 = torch.softmax(t5, dim=-1)
    t7 = t6.to(torch.float16)
    t8 = t2.to(torch.float16)
    return t7 @ t8


def make_inputs(device):
    x0 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(4)[:24]
        .reshape(2, 3, 2, 2)
    )
    x1 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(4)[:24]
        .reshape(2, 3, 2, 2)
    )
    return (x0, x1)
