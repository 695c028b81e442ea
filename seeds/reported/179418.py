"""pytorch/pytorch#179418.

`index_add` in bf16 has both a fallback and a decomposition.
"""

import torch


def fn(x, i, y):
    return x.index_add(0, i, y)


def make_inputs(device):
    return (
        torch.full((4, 4), 1.0, dtype=torch.bfloat16, device=device),
        torch.tensor([0], device=device),
        torch.full((1, 4), 1.0, dtype=torch.bfloat16, device=device),
    )
