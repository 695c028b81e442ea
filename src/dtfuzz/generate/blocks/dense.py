"""Projections, activations and what is made of them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block

Layer = Callable[[Tensor], Tensor]


def activation(n: Net) -> Layer:
    slope, low, high = n.pick(0.01, 0.2, -0.5, 1.5), n.pick(-1.0, 0.0, -0.3), n.pick(1.0, 6.0, 0.7)
    root = math.sqrt(2 / math.pi)
    common: tuple[Layer, ...] = (torch.relu, F.relu, F.gelu, F.silu, torch.tanh, torch.sigmoid)
    others: tuple[Layer, ...] = (
        *(F.hardswish, F.hardsigmoid, F.relu6, F.mish, F.elu, F.softplus),
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: F.leaky_relu(x, slope),
        lambda x: F.hardtanh(x, low, high),
        lambda x: x.clamp(low, high),
        lambda x: x.relu_(),
        lambda x: F.relu(x).square(),
        lambda x: x * torch.sigmoid(x),
        lambda x: x * torch.sigmoid(1.702 * x),
        lambda x: x * F.relu6(x + 3) / 6,
        lambda x: torch.where(x > 0, x, x * slope),
        lambda x: x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))),
        lambda x: 0.5 * x * (1.0 + torch.tanh(root * (x + 0.044715 * torch.pow(x, 3.0)))),
        lambda x: F.gelu(x.float()).to(x.dtype),
    )
    return n.pick(*(others if n.chance(0.55) else common))


def projection(
    n: Net, width: int, out: int, bias: bool | None = None
) -> Callable[[Tensor], Tensor]:
    """A kind of linear layer. Each use of it gets new weights."""
    has_bias = n.chance(0.6) if bias is None else bias
    std, way = width**-0.5, n.choices.weighted({0: 12, 1: 3, 2: 1.5, 3: 2, 4: 0.7, 5: 0.7, 6: 0.4})
    scaled: dict[str, Any] = {"alpha": n.pick(1, 0.5, 2), "beta": n.pick(1, 0, 0.5)}
    scaled = scaled if n.chance(0.3) else {}

    def layer(x: Tensor) -> Tensor:
        x, b = n.fit(x), n.bias(out, has_bias)
        if way == 0:
            return F.linear(x, n.weight(out, width), b)
        if way == 6:
            v = n.weight(out, width)
            return F.linear(x, v * (n.gain(out, 1) / v.norm(dim=1, keepdim=True)), b)
        w = n.weight(out, width).t() if way == 2 else n.weight(width, out, std=std)
        if way == 3:
            rows = x.reshape(-1, width)
            y = torch.mm(rows, w) if b is None else torch.addmm(b, rows, w, **scaled)
            return y.view(*x.shape[:-1], out)
        if way == 5 and x.dim() == 3:
            y = torch.bmm(x, w.expand(x.size(0), -1, -1))
        else:
            y = torch.einsum("...i,io->...o", x, w) if way == 4 else x @ w
        return y if b is None else b + n.tap(y) if n.chance(0.2) else n.tap(y) + b

    return layer


def project(n: Net, x: Tensor, out: int) -> Tensor:
    return n.tap(projection(n, x.size(-1), out)(x))


def dropout(n: Net, x: Tensor, chance: float = 0.15) -> Tensor:
    """Mostly switched off, which still leaves its trace in the graph."""
    if not n.chance(chance):
        return x
    if n.trains and n.chance(0.4):
        return F.dropout(x, n.pick(0.1, 0.5))
    return F.dropout(x, 0.1, training=False) if n.chance(0.6) else F.dropout(x, 0.0)


def combine(n: Net, x: Tensor, other: Tensor) -> Tensor:
    """Two tensors of one shape, as a residual connection joins them."""
    alpha = n.pick(0.5, 2, -1)
    ways: tuple[Callable[[], Tensor], ...] = (
        *[lambda: x + other] * 4,
        *[lambda: other + x] * 2,
        lambda: x.add_(other),
        lambda: x - other,
        lambda: other - x,
        lambda: x * other,
        lambda: torch.add(x, other, alpha=alpha),
        lambda: (x + other) * n.number(0.5, 0.7071, 1.0),
        lambda: (other.float() + x.float()).to(x.dtype),
        lambda: torch.lerp(x, other.to(x.dtype), n.number(0.1, 0.9)),
    )
    return n.pick(*ways)()


def rescale(n: Net, x: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    """By a constant or two, which the compiler may fold into the weights before it."""
    for _ in range(n.pick(1, 1, 2)):
        other: Tensor | float = n.number(2.0, 0.125, 1.7, 1.0, -0.5)
        if n.chance(0.7):
            wide = torch.float32 if n.chance(0.15) else None
            other = n.constant(*n.pick(*shapes, *shapes, (), (1,)), low=0.5, high=1.5, dtype=wide)
        x = n.pick(torch.add, torch.mul, torch.sub, torch.div, torch.rsub)(n.tap(x), other)  # type: ignore[operator]
    return x


@block(Takes.FEATURES, 4)
def linear(n: Net, x: Tensor) -> Tensor:
    y = project(n, x, out := n.width(x.size(-1)))
    if n.chance(0.3):
        y = rescale(n, y, (out,), (1, out), (*y.shape[-2:-1], 1))
    if n.chance(0.3):
        y = combine(n, y, n.input(*n.pick(y.shape, y.shape, y.shape[1:], (out,))))
    return activation(n)(y) if n.chance(0.6) else y


@block(Takes.FEATURES, 3)
def mlp(n: Net, x: Tensor) -> Tensor:
    hidden = activation(n)(project(n, x, n.pick(n.width(), 2 * x.size(-1), 4 * x.size(-1))))
    return dropout(n, project(n, dropout(n, hidden), x.size(-1)))


@block(Takes.FEATURES, 3)
def gated(n: Net, x: Tensor) -> Tensor:
    hidden, act = n.width(), n.pick(F.silu, F.silu, activation(n))
    if n.chance(0.5):
        gate, up = map(projection(n, x.size(-1), hidden), (x, x))
        return project(n, act(gate) * up, x.size(-1))
    both = project(n, x, 2 * hidden)
    ways: tuple[Callable[[], tuple[Tensor, ...]], ...] = (
        lambda: both.chunk(2, dim=-1),
        lambda: torch.split(both, hidden, dim=-1),
        lambda: (both[..., ::2], both[..., 1::2]),
        lambda: both.unflatten(-1, (2, hidden)).unbind(-2),
    )
    gate, up = n.pick(*ways)()
    return project(n, F.glu(both) if n.chance(0.1) else act(gate) * up, x.size(-1))


@block(Takes.FEATURES, 1.5)
def summed_products(n: Net, x: Tensor) -> Tensor:
    """Two products added: a low-rank adapter, or a second input."""
    width, out = x.size(-1), n.width(x.size(-1))
    if n.chance(0.5):
        low = projection(n, width, rank := n.pick(1, 2, 4, 8), bias=False)(dropout(n, x))
        extra = projection(n, rank, out, bias=False)(low) * n.number(2.0, 0.25, 1.0)
        return project(n, x, out) + extra
    rows = n.fit(x).reshape(-1, width)
    other = n.input(n.pick(rows.size(0), rows.size(0), 1), second := n.pick(width, n.width()))
    first = n.tap(torch.mm(rows, n.weight(width, out, std=width**-0.5)))
    return (first + torch.mm(other, n.weight(second, out, std=0.2))).view(*x.shape[:-1], out)


@block(Takes.FEATURES, 0.7)
def chained_products(n: Net, x: Tensor) -> Tensor:
    """With both factors computed, and in every order in memory."""
    a = n.fit(x).reshape(n.pick(1, x.size(0)), -1, x.size(-1))
    b = project(n, a, n.width()).to(a.dtype)
    gram = torch.bmm(a.transpose(1, 2), b) / n.pick(a.size(1), float(a.size(1)))
    if n.chance(0.4):
        alpha, beta = n.pick(1, 0.25), n.pick(1, 0, 0.5)
        return torch.baddbmm(n.pick(b, n.weight(b.size(-1))), a, gram, alpha=alpha, beta=beta)
    return a @ (activation(n)(gram) if n.chance(0.4) else gram)


@block(Takes.FEATURES, 1)
def recurrent_cell(n: Net, x: Tensor) -> Tensor:
    size = n.pick(*n.scale.widths[:4])
    h, c = n.input(*x.shape[:-1], size), n.input(*x.shape[:-1], size)
    given, w = project(n, x, 4 * size), n.weight(4 * size, size)
    for _ in range(n.pick(1, 2)):
        i, f, g, o = (given + F.linear(n.fit(h), w)).chunk(4, -1)
        if n.chance(0.6):
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(n.tap(c, 0.5))
        else:
            z = torch.sigmoid(f)
            h = (1 - z) * torch.tanh(g + torch.sigmoid(i) * o) + z * h
    return h


@block(Takes.TOKENS, 1)
def modulation(n: Net, x: Tensor) -> Tensor:
    """By a time step, as diffusion models do it."""
    half, steps = n.pick(4, 8), n.given(x.size(0), low=0, high=20, dtype=torch.int64)
    rates = torch.exp(-9.21 * torch.arange(half, device=x.device, dtype=torch.float32) / half)
    angles = steps[:, None].float() * rates[None]
    waves = torch.cat([torch.cos(angles), torch.sin(angles)], dim=-1)
    shift, scale, gate = project(n, F.silu(waves), 3 * x.size(-1)).unsqueeze(1).chunk(3, dim=2)
    return x + gate * (F.layer_norm(x, (x.size(-1),), eps=1e-6) * (1 + scale) + shift)


@block(Takes.TOKENS, 1.2)
def scan(n: Net, x: Tensor) -> Tensor:
    """A running sum along the tokens, as state-space models have."""
    match n.choices.below(4):
        case 0:
            count = torch.arange(1, x.size(1) + 1, device=x.device)
            return x.cumsum(1) / count[:, None].to(n.pick(x.dtype, torch.int64))
        case 1:
            ones = torch.ones(x.shape[:2], dtype=n.pick(torch.int64, x.dtype), device=x.device)
            return x * torch.rsqrt(ones.cumsum(n.pick(1, -1, 0)).float()).unsqueeze(-1).to(x.dtype)
        case 2:
            return (x.float() - torch.logcumsumexp(x.float(), 1)).to(x.dtype)
    decay = -F.softplus(project(n, x, 1).float()).squeeze(-1).cumsum(-1)
    past = torch.ones(x.size(1), x.size(1), dtype=torch.bool, device=x.device).tril()
    mix = (decay[:, :, None] - decay[:, None, :]).masked_fill(~past, -math.inf).exp()
    return mix.to(x.dtype) @ x


@block(Takes.FEATURES, 1)
def noise(n: Net, x: Tensor) -> Tensor:
    """Dropout, its variant that drops whole samples, and the masking of random places."""
    if n.chance(0.3):
        return x.masked_fill(torch.randint(0, 8, x.shape, device=x.device) == 0, 0.5)
    if not n.trains or n.chance(0.6):
        return dropout(n, x * 2, 1)  # switched off, it returns its very operand
    draws = torch.rand(x.size(0), *[1] * (x.dim() - 1), dtype=x.dtype, device=x.device)
    return x / 0.8 * (draws + 0.8).floor()
