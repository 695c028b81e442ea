"""pytorch#187018: the negated abs of uint8 does not wrap when it is joined and summed."""

import torch


def fn(x):
    negated = x.abs().neg()
    return torch.cat((negated, negated)).sum()


def make_inputs(device):
    return (torch.tensor([150, 7, 90], dtype=torch.uint8, device=device),)
