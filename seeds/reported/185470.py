"""pytorch/pytorch#185470.

The scalar of `threshold` is not rounded to the tensor's dtype.
"""

import torch
import torch.nn.functional as F


def fn(x0):
    return F.threshold(x0, 1.7, 1.7)


def make_inputs(device):
    x0 = torch.full((32,), 1.703125, dtype=torch.bfloat16, device=device).requires_grad_()
    return (x0,)
