"""pytorch/pytorch#198057.

The vectorised float remainder is wrong for large quotients and infinite divisors.
"""

import torch


def fn(x, y):
    return torch.remainder(x, y)


def make_inputs(device):
    return (
        torch.full((32,), -583.957, dtype=torch.float32, device=device),
        torch.full((32,), 1.7, dtype=torch.float32, device=device),
    )
