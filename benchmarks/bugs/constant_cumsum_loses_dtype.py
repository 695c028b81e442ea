"""pytorch#189518: the running sum of a constant mask ignores its dtype argument."""

import torch


def fn(x):
    valid = torch.ones(x.shape, dtype=torch.bool, device=x.device)
    return valid.cumsum(1, dtype=x.dtype)


def make_inputs(device):
    return (torch.zeros(2, 6, dtype=torch.float16, device=device),)
