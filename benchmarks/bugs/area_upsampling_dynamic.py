"""pytorch#185575: area upsampling with dynamic sizes fails to compile."""

import torch
import torch.nn.functional as F

DYNAMIC = True


def fn(image):
    return F.interpolate(image, scale_factor=2, mode="area")


def make_inputs(device):
    torch.manual_seed(0)
    return (torch.randn(1, 2, 7, 9, device=device),)
