"""pytorch#195320: a key permuted straight to its transposed layout is fused wrongly."""

import torch


def fn(q, k, v):
    scores = q.permute(0, 2, 1, 3) @ k.permute(0, 2, 3, 1)
    return (scores * 0.25).softmax(-1) @ v.permute(0, 2, 1, 3)


def make_inputs(device):
    torch.manual_seed(0)
    return tuple(torch.randn(2, 4, 4, 8, device=device) for _ in range(3))
