"""A user's script: one training step of a small bf16 transformer that has a custom op."""

import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, HEADS = 256, 64, 4


@torch.library.custom_op("shop::squash", mutates_args=())
def squash(x: torch.Tensor) -> torch.Tensor:
    return x / (1 + x.abs())


@squash.register_fake
def _(x):
    return torch.empty_like(x)


class Norm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        h = x.float()
        return self.gain * (h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("places", torch.randn(32, WIDTH))
        self.before, self.between = Norm(), Norm()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + squash(self.places)
        q, k, v = self.qkv(self.before(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(y.transpose(1, 2).flatten(2))
        gate, value = self.up(self.between(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * value)


if __name__ == "__main__":
    layers = [nn.Embedding(WORDS, WIDTH), Layer(), Layer(), Layer(), Norm()]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, WORDS)).bfloat16()
    ids = torch.randint(WORDS, (2, 32))
    F.cross_entropy(torch.compile(model)(ids).float().flatten(0, 1), ids.flatten()).backward()
