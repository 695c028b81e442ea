"""The job of docs/check.md. Torch 2.13 gets the gradient of its pooling wrong."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AvgPool2d(3, 2, ceil_mode=True), nn.Flatten())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


@torch.compile
def loss_of(images):
    return model(images).square().mean()


for _ in range(parser.parse_args().steps):
    loss_of(torch.randn(4, 3, 10, 10)).backward()
    optimizer.step()
    optimizer.zero_grad()
