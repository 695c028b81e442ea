"""pytorch/pytorch#196165.

Folding a batch norm drops the convolution's keyword arguments.
"""

import torch
import torch.nn.functional as F

OPTIONS = {"efficient_conv_bn_eval_fx_passes": True}


def fn(x0, x1, x2):
    t0 = F.conv1d(x0, x1, None, groups=4)
    return F.batch_norm(t0, x2, x2)


def make_inputs(device):
    x0 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(21)[:144]
        .reshape(3, 4, 12)
    )
    x1 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(12)[:80]
        .reshape(16, 1, 5)
    )
    x2 = torch.tensor(
        [-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device
    ).repeat(3)[:16]
    return (x0, x1, x2)
