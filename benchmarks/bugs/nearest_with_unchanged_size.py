"""pytorch#175154: nearest upsampling by a factor that keeps the size repeats a pixel."""

import torch
import torch.nn.functional as F


def fn(image):
    return F.interpolate(image, scale_factor=1.3, mode="nearest")


def make_inputs(device):
    return (torch.arange(6.0, device=device).reshape(1, 1, 2, 3).clone(),)
