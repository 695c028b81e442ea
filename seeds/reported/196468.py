"""pytorch/pytorch#196468.

Attention is fused as if its softmax were over the last axis.
"""

import torch


def fn(q, k, v):
    return (q @ k.transpose(-2, -1) / 2.0).softmax(1) @ v


def make_inputs(device):
    return (
        torch.randn((2, 4, 4, 8), generator=torch.Generator().manual_seed(0)).to(device),
        torch.randn((2, 4, 4, 8), generator=torch.Generator().manual_seed(1)).to(device),
        torch.randn((2, 4, 4, 8), generator=torch.Generator().manual_seed(2)).to(device),
    )
