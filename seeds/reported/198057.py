"""pytorch/pytorch#198057.

The vectorised float remainder is wrong for large quotients and infinite divisors.
"""

import torch


def fn(x0, x1):
    return torch.remainder(x0, x1)


def make_inputs(device):
    x0 = torch.full((32,), 3.6e279, dtype=torch.float64, device=device)
    x1 = torch.full((32,), -2.5, dtype=torch.float64, device=device)
    return (x0, x1)
