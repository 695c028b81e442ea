"""pytorch/pytorch#133512.

A tensor that is written to takes the strides of the result that replaces it.
"""

import torch


def fn(x0, x1):
    t0 = torch.clone(x0)
    t1 = torch.transpose(t0, 0, -1)
    t1.scatter_add_(0, x1, x0)
    return t0


def make_inputs(device):
    x0 = (
        torch.tensor([1, 2, 3, 4, 5, 6, 7], dtype=torch.int64, device=device)
        .repeat(186)[:1296]
        .reshape(36, 36)
    )
    x1 = (
        torch.tensor([1, 2, 3, 4, 5, 6, 7], dtype=torch.int64, device=device)
        .repeat(186)[:1296]
        .reshape(36, 36)
    )
    return (x0, x1)
