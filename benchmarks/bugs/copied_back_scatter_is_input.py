"""pytorch#195451: a scatter that is copied to its input is returned as that input."""

import torch


def fn(state, row):
    fresh = state.slice_scatter(row, 0, 1, 2)
    state.copy_(fresh)
    return fresh


def make_inputs(device):
    torch.manual_seed(0)
    return torch.randn(3, 4, device=device), torch.randn(1, 4, device=device)
