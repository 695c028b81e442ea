"""pytorch#192985: under torch.func.jvp, an autograd.Function loses its own jvp."""

import torch


class DampedTanh(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.tanh()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def jvp(ctx, tangent):
        return tangent / 4


def fn(x, direction):
    return torch.func.jvp(DampedTanh.apply, (x,), (direction,))[1]


def make_inputs(device):
    torch.manual_seed(0)
    return torch.randn(5, device=device), torch.randn(5, device=device)
