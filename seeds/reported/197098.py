"""pytorch/pytorch#197098.

`huber_loss` of mixed precisions returns fp32.
"""

import torch
import torch.nn.functional as F


def fn(x0, x1):
    return F.huber_loss(x0, x1, delta=3, reduction="none")


def make_inputs(device):
    x0 = torch.full((32,), 1.0, dtype=torch.bfloat16, device=device)
    x1 = torch.full((32,), 1.0, dtype=torch.float32, device=device)
    return (x0, x1)
