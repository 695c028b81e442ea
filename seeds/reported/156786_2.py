"""pytorch/pytorch#156786.

An indexed store is made in place although it reads the same memory.
"""

import torch


def fn(x0, x1):
    t0 = torch.neg(x0)
    return torch.index_put(t0, (x1,), t0, False)


def make_inputs(device):
    x0 = torch.tensor(
        [
            -2.0,
            1.0,
            21.0,
            77.0,
            53.0,
            30.0,
            44.0,
            -8.0,
            -5.0,
            -5.0,
            3.0,
            -43.0,
            12.0,
            42.0,
            -37.0,
            7.0,
            57.0,
        ],
        dtype=torch.float32,
        device=device,
    )
    x1 = torch.tensor(
        [10, 2, 4, 3, 1, 8, 14, 16, 15, 9, 5, 13, 6, 11, 7, 0, 12], dtype=torch.int64, device=device
    )
    return (x0, x1)
