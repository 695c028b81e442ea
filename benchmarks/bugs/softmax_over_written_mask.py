"""pytorch#196570: a softmax over a mask that was written by index fails to compile."""

import torch


def fn(scores):
    mask = torch.full(scores.shape, -1e4, device=scores.device)
    steps = torch.arange(8, device=scores.device)
    mask[steps[None], steps[:, None]] = 0
    return (scores + mask).softmax(-1)


def make_inputs(device):
    torch.manual_seed(0)
    return (torch.randn(8, 8, device=device),)
