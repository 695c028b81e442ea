"""pytorch#153679 (as reported again in August 2026): two recurrences in a row by scan get wrong gradients."""
import sys

import torch
from torch._higher_order_ops.scan import scan


def recur(inputs, decay, gain):
    def step(state, item):
        new = state * decay.sigmoid() + gain * torch.sin(item - state)
        return new, new.clone()

    return scan(step, torch.zeros_like(inputs[0]), inputs)[1]


def model(inputs, p):
    return recur(recur(inputs, p[0], p[1]), p[2], p[3]).square().mean()


torch.manual_seed(1)
inputs = torch.randn(6, 2, 8)
p = [torch.randn(8, requires_grad=True) for _ in range(4)]
eager = torch.autograd.grad(model(inputs, p), p)
compiled = torch.autograd.grad(torch.compile(model, fullgraph=True)(inputs, p), p)
gaps = [((a - b).norm() / a.norm()).item() for a, b in zip(eager, compiled, strict=True)]
print(gaps)
sys.exit(0 if max(gaps) < 1e-3 else 1)
