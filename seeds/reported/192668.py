"""pytorch/pytorch#192668.

`batch_norm` of a permuted tensor is traced with other strides than eager's.
"""

import torch
import torch.nn.functional as F


def fn(x0, x1):
    return F.batch_norm(x0, x1, x1)


def make_inputs(device):
    x0 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(10)[:64]
        .reshape(1, 8, 8)
        .movedim(1, -1)
        .contiguous()
        .movedim(-1, 1)
    )
    x1 = torch.tensor(
        [-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device
    ).repeat(2)[:8]
    return (x0, x1)
