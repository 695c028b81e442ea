"""pytorch/pytorch#196165.

Folding a batch norm drops the convolution's keyword arguments.
"""

import torch
import torch.nn.functional as F

OPTIONS = {"efficient_conv_bn_eval_fx_passes": True}


def fn(x0, x1, x2):
    t0 = F.conv2d(x0, x1, x2, padding=(2, 2))
    t1 = F.batch_norm(t0, x2, x2)
    return torch.cat([x0, t1], dim=1)


def make_inputs(device):
    x0 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(47)[:324]
        .reshape(2, 2, 9, 9)
    )
    x1 = (
        torch.tensor([-0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75], dtype=torch.float32, device=device)
        .repeat(15)[:100]
        .reshape(2, 2, 5, 5)
    )
    x2 = torch.tensor([-0.75, -0.5], dtype=torch.float32, device=device)
    return (x0, x1, x2)
