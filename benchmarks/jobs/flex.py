"""Causal `flex_attention` with a bias. Only a GPU has its backward pass."""

import torch
from common import DEVICE, train
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

SHAPE = 2, 128, 64
MASK = create_block_mask(lambda b, h, q, k: q >= k, None, None, 128, 128, device=DEVICE)


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = torch.nn.Linear(64, 192), torch.nn.Linear(64, 64)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 32)).permute(2, 0, 3, 1, 4).contiguous()
        mixed = flex_attention(q, k, v, lambda s, b, h, i, j: s + (j - i) / 64, MASK)
        return self.out(mixed.transpose(1, 2).flatten(2)).tanh()


torch.manual_seed(0)
model = torch.compile(Attention().to(DEVICE))
if DEVICE == "cuda":
    train(model, 2, SHAPE)
else:
    with torch.no_grad():
        model(torch.randn(SHAPE))
