"""pytorch/pytorch#185484.

The scalar of `softshrink` is not rounded to the tensor's dtype.
"""

import torch
import torch.nn.functional as F


def fn(x0):
    return F.softshrink(x0, 1.7)


def make_inputs(device):
    x0 = torch.full((32,), 1.703125, dtype=torch.bfloat16, device=device)
    return (x0,)
