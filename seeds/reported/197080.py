"""pytorch/pytorch#197080.

The split normalization pass forgets that the last piece may be shorter.
"""

import torch

OPTIONS = {"post_grad_fusion_options": {"normalization_aten_pass": {}}}


def fn(x):
    a, b = x.split(3)
    return a + 1, b + 1


def make_inputs(device):
    return (torch.arange(5 * 2.0, device=device).view(5, 2),)
