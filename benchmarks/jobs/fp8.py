"""An MLP whose products take fp8 operands, each scaled by its largest value."""

import torch
from common import DEVICE


def quantised(x):
    scale = x.abs().amax().float() / 448
    return (x.float() / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale


def linear(x, weight):
    (x, x_scale), (weight, weight_scale) = quantised(x), quantised(weight)
    return torch._scaled_mm(x, weight.T, x_scale, weight_scale, out_dtype=torch.float32)


@torch.compile
def mlp(x, weights):
    for weight in weights:
        x = linear(x, weight).tanh()
    return x


torch.manual_seed(0)
weights = [torch.randn(64, 64, device=DEVICE) / 8 for _ in range(3)]
for _ in range(2):
    mlp(torch.randn(32, 64, device=DEVICE), weights)
