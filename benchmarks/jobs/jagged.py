"""Sequences of different lengths, as one jagged tensor."""

import torch
from common import DEVICE

torch.manual_seed(0)
layer = torch.nn.Linear(32, 32).to(DEVICE)
step = torch.compile(lambda x: layer(x).tanh())
for lengths in ((3, 5, 9), (4, 2, 7)):
    rows = [torch.randn(n, 32, device=DEVICE) for n in lengths]
    step(torch.nested.nested_tensor(rows, layout=torch.jagged)).values().square().sum().backward()
