"""pytorch/pytorch#197895.

Float floor division takes the floor of a rounded quotient.
"""

import torch

OPTIONS = {"emulate_precision_casts": True}


def fn(x0, x1):
    return torch.floor_divide(x0, x1)


def make_inputs(device):
    x0 = torch.full((32,), 0.0029315948486328125, dtype=torch.float16, device=device)
    x1 = torch.full((32,), 0.0009775161743164062, dtype=torch.float16, device=device)
    return (x0, x1)
