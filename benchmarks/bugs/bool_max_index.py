"""pytorch#184893: the index of a boolean minimum or maximum is not that of the first one."""

import torch


def fn(flags):
    return flags.max(1).indices, flags.min(1).indices


def make_inputs(device):
    torch.manual_seed(0)
    return (torch.rand(8, 40, device=device) > 0.6,)
