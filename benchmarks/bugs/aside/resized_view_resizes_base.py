"""pytorch#191449: a view that changes nothing is its base, so resizing one resizes both."""

import torch


def fn(x):
    base = x + 1
    view = base.view(base.shape)
    view.resize_(6)
    view.fill_(3)
    return base * 2


def make_inputs(device):
    return (torch.ones(1, device=device),)
