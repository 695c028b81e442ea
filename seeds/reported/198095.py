"""pytorch/pytorch#198095.

A returned view of an aliased input is rebuilt from the inputs' shared base.
"""

import torch


def fn(x0, x1):
    t0 = x0[4:]
    x1.add_(1)
    return t0


def make_inputs(device):
    m0 = torch.tensor(
        [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], dtype=torch.float32, device=device
    ).repeat(2)[:11]
    x0 = m0.as_strided((2,), (1,), 1)
    x1 = m0.as_strided((2,), (1,), 1)
    return (x0, x1)
