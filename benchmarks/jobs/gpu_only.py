"""Train with CUDA graphs, or on a GPU that has no room for an fp64 copy of the weights."""

import sys

import torch
from common import blocks, train

if sys.argv[1] == "cuda-graphs":
    train(torch.compile(blocks(), mode="reduce-overhead"), 6)
else:
    model = blocks(width=1024, depth=24)
    weights = sum(parameter.nbytes for parameter in model.parameters())
    # The weights and their gradients, and one and a half times the weights to spare.
    torch.cuda.set_per_process_memory_fraction(3.5 * weights / torch.cuda.mem_get_info()[1])
    train(torch.compile(model), 1, (8, 1024), optimizer=torch.optim.SGD(model.parameters()))
