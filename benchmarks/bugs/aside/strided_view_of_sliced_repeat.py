"""pytorch#197431: as_strided on a slice of a repeat reads storage that was never made."""

import torch


def fn(x):
    tiled = x.repeat(4, 2)
    return tiled[:, ::2].as_strided((4, 2), (2, 1))


def make_inputs(device):
    return (torch.full((1, 1), 2.5, device=device),)
