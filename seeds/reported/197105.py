"""pytorch/pytorch#197105.

`lerp` subtracts bool tensors before it promotes them.
"""

import torch


def fn(x0, x1, x2):
    return torch.lerp(x0, x1, x2)


def make_inputs(device):
    x0 = torch.full((32,), True, dtype=torch.bool, device=device)
    x1 = torch.full((32,), True, dtype=torch.bool, device=device)
    x2 = torch.tensor(1.0, dtype=torch.float32, device=device)
    return (x0, x1, x2)
