"""pytorch/pytorch#197829.

A scatter is made in place although its source is a view of the same memory.
"""

import torch


def fn(x0):
    t0 = x0[:-1]
    t1 = torch.clone(t0)
    t2 = x0[1:]
    t2.copy_(t1)
    return ()


def make_inputs(device):
    x0 = (
        torch.tensor([1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.float32, device=device)
        .repeat(6)[:36]
        .reshape(6, 6)
    )
    return (x0,)
