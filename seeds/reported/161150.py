"""pytorch/pytorch#161150.

A scale is moved inside a softmax, so its overflow no longer gives NaN.
"""

import torch


def fn(x):
    return (x * 1e30).softmax(-1)


def make_inputs(device):
    return (torch.arange(2 * 8.0, device=device).view(2, 8) * 1e30,)
