"""pytorch#198064: rounding a dynamic size to tens leaves it as it is."""

import torch

DYNAMIC = True


def fn(x):
    return x / round(x.shape[0], -1)


def make_inputs(device):
    return (torch.ones(17, device=device),)
