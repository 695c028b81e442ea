"""Normalisations, fused and written out, and softmax."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block

Affine = tuple[Tensor | None, Tensor | None]


def _eps(n: Net) -> float:
    return n.pick(1e-5, 1e-6, 1e-12, 1e-3)


@block(Takes.FEATURES, 2)
def layer_norm(n: Net, x: Tensor) -> Tensor:
    width = x.size(-1)
    if n.chance(0.3):
        h = x.float() if n.chance(0.6) else x
        if n.chance(0.5):
            var, mean = torch.var_mean(h, -1, correction=n.pick(0, 1), keepdim=True)
        else:
            mean = h.mean(-1, keepdim=True)
            var = (h - mean).pow(2).mean(-1, keepdim=True)
        h = (h - n.tap(mean)) / torch.sqrt(n.tap(var) + _eps(n))
        return n.gain(width) * h.to(x.dtype) + n.weight(width)
    shape = x.shape[-2:] if n.chance(0.1) else (width,)
    wide = torch.float32 if n.chance(0.25) else None
    gain = n.gain(*shape, dtype=wide) if n.chance(0.8) else None
    bias = n.weight(*shape, dtype=wide) if n.chance(0.7) else None
    y = F.layer_norm(x.float() if wide else n.fit(x), shape, gain, bias, _eps(n))
    return y.type_as(x) if wide else y


@block(Takes.FEATURES, 2)
def rms_norm(n: Net, x: Tensor) -> Tensor:
    width = x.size(-1)
    if n.chance(0.3):
        gain = n.gain(width) if n.chance(0.8) else None
        return F.rms_norm(n.fit(x), (width,), gain, n.pick(_eps(n), None))
    h = x.to(torch.float32)
    h = h * n.tap(torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + _eps(n)))
    if n.chance(0.3):
        return (h * (1.0 + n.weight(width).float())).type_as(x)
    return n.gain(width) * h.to(x.dtype)


@block(Takes.FEATURES, 1.5)
def softmax(n: Net, x: Tensor) -> Tensor:
    dim, heat = n.pick(-1, -1, 1, 0), n.number(0.7, 2.0, 0.125, -1.5)
    if n.chance(0.3):
        shape = n.pick((), (x.size(-1),), (*x.shape[:-1], 1))
        heat = n.given(*shape, low=0.5, high=2.0) * n.pick(1, -1)  # type: ignore[assignment]
    x = n.tap(x / heat if n.chance(0.5) else x * heat)
    if n.chance(0.25):
        exps = (x - x.amax(dim, keepdim=True)).exp()
        return n.tap(exps) / exps.sum(dim, keepdim=True)
    normalise = n.pick(F.softmax, F.log_softmax)
    return (
        normalise(x, dim, dtype=torch.float32).to(x.dtype) if n.chance(0.4) else normalise(x, dim)
    )


def norm(n: Net, x: Tensor) -> Tensor:
    return n.pick(layer_norm, rms_norm)(n, x)


def batch_norm(n: Net, x: Tensor) -> Tensor:
    channels, updates = x.size(1), n.may_write and n.chance(0.7 if n.trains else 0.1)
    wide = torch.float32 if n.chance(0.25) else None
    held = n.state if updates else n.constant
    mean = held(channels, low=-0.5, high=0.5, dtype=wide)
    var = held(channels, low=0.5, high=1.5, dtype=wide)
    gain, bias = n.gain(channels, dtype=wide), n.weight(channels, dtype=wide)
    if not updates and n.chance(0.15):
        scale, shape = gain * (var + 1e-5).rsqrt(), (1, -1, *[1] * (x.dim() - 2))
        return x * scale.reshape(shape) + (bias - mean * scale).reshape(shape)
    if updates and n.chance(0.5):
        n.state(low=0, high=9, dtype=torch.int64).add_(1)
    affine: Affine = (gain, bias) if n.chance(0.85) else (None, None)
    return F.batch_norm(n.fit(x), mean, var, *affine, updates, n.pick(0.1, 0.01, 1.0), _eps(n))


@block(Takes.FEATURES, 0.6)
def feature_batch_norm(n: Net, x: Tensor) -> Tensor:
    return batch_norm(n, x.reshape(-1, x.size(-1))).view_as(x)


@block(Takes.IMAGE, 1.5)
def image_norm(n: Net, x: Tensor) -> Tensor:
    channels = x.size(1)
    affine: Affine = (n.gain(channels), n.weight(channels)) if n.chance(0.8) else (None, None)
    match n.choices.below(7):
        case 0 | 1:
            return F.group_norm(n.fit(x), n.divisor(channels, 32), *affine, _eps(n))
        case 2:
            return F.instance_norm(n.fit(x), None, None, *affine)
        case 3:
            return layer_norm(n, x.movedim(1, -1)).movedim(-1, 1)
    return batch_norm(n, x)
