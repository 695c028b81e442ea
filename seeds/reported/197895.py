"""pytorch/pytorch#197895.

Float floor division takes the floor of a rounded quotient.
"""

import torch


def fn(x0, x1):
    return torch.floor_divide(x0, x1)


def make_inputs(device):
    x0 = torch.full((32,), -11185987.0, dtype=torch.float32, device=device)
    x1 = torch.full((32,), -2.5, dtype=torch.float32, device=device)
    return (x0, x1)
