"""pytorch/pytorch#178952.

`index_fill` of a permuted tensor leaves a `copy_` in the functional graph.
"""

import torch


def fn(x, i):
    return x.permute(2, 0, 1).index_fill(0, i, 1.0)


def make_inputs(device):
    return (
        torch.arange(2 * 3 * 4.0, device=device).view(2, 3, 4),
        torch.tensor([0], device=device),
    )
