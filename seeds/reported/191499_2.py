"""pytorch/pytorch#191499.

Idle vector lanes take part in the minimum or maximum of bytes.
"""

import torch


def fn(x0):
    return torch.argmin(x0, 0, False)


def make_inputs(device):
    x0 = torch.tensor(
        [217, 237, 14, 227, 242, 36, 224, 25, 39, 201, 214, 19, 56, 6, 57, 46, 202, 241, 148, 71],
        dtype=torch.uint8,
        device=device,
    )
    return (x0,)
