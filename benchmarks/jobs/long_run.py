"""200 steps with dropout under autocast. It writes a digest of its weights to the given file."""

import hashlib
import sys
from pathlib import Path

import torch
from common import DEVICE, blocks, train

model = blocks(width=128, depth=2, dropout=0.1)
train(
    torch.autocast(DEVICE, torch.bfloat16)(torch.compile(model)),
    200,
    (256, 128),
    optimizer=torch.optim.AdamW(model.parameters(), lr=1e-3),
)
weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
Path(sys.argv[1]).write_text(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
