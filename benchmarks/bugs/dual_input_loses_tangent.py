"""pytorch#187284: a compiled function drops the forward-mode tangent of its input."""

import sys

import torch
from torch.autograd import forward_ad


def energy(x):
    return (x * x.sin()).sum()


with forward_ad.dual_level():
    dual = forward_ad.make_dual(torch.linspace(0, 1, 4), torch.ones(4))
    eager, compiled = (forward_ad.unpack_dual(f(dual))[1] for f in (energy, torch.compile(energy)))
print(eager, compiled)
sys.exit(0 if compiled is not None and torch.allclose(eager, compiled) else 1)
