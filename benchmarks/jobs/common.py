"""A small model for the jobs. Every job has a `tanh`, which is where the fault is planted."""

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Block(nn.Module):
    def __init__(self, width, dropout=0.0):
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(dropout)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.dropout(self.down(self.up(self.norm(x)).tanh()))


def blocks(width=32, depth=1, dropout=0.0):
    torch.manual_seed(0)
    return nn.Sequential(*(Block(width, dropout) for _ in range(depth))).to(DEVICE)


def train(model, steps, shape=(8, 32), step=None, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-3)
    for _ in range(steps):
        loss = model(torch.randn(shape, device=DEVICE)).square().mean()
        loss.backward()
        (step or optimizer.step)()
        optimizer.zero_grad()
    print(f"loss {loss.item():.4f}")
