"""A compiled model and a compiled optimizer, to be run with `python -m`."""

import torch
from common import blocks, train

model = torch.compile(blocks())
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
train(model, 3, step=torch.compile(lambda: optimizer.step()), optimizer=optimizer)
