"""Optimiser steps over lists of tensors, as `torch.optim` writes them with `foreach=True`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block

Tensors = list[Tensor]


def _foreach(n: Net, op: str, *args: object, **keywords: object) -> Any:
    return n.record(f"torch._foreach_{op}", *args, **keywords)


def _states(n: Net, like: Tensors, low: float = -1.0) -> Tensors:
    return [n.state(*t.shape, low=low, high=1.0, dtype=t.dtype) for t in like]


def _clip(n: Net, grads: Tensors) -> None:
    norms = _foreach(n, "norm", grads, order := n.pick(2.0, 2.0, 1.0, torch.inf))
    total = torch.linalg.vector_norm(torch.stack([norm.float() for norm in norms]), order)
    n.keep(total)
    _foreach(n, "mul_", grads, torch.clamp(n.number(1.0, 5.0) / (total + 1e-6), max=1.0))


def _sgd(n: Net, weights: Tensors, grads: Tensors, rate: float) -> None:
    if n.chance(0.5):
        grads = list(_foreach(n, "add", grads, weights, alpha=0.1))
    momenta = _states(n, weights)
    _foreach(n, "mul_", momenta, 0.9)
    _foreach(n, "add_", momenta, grads, alpha=n.pick(1, 0.9))
    if n.chance(0.4):
        momenta = list(_foreach(n, "add", grads, momenta, alpha=0.9))
    _foreach(n, "add_", weights, momenta, alpha=-rate)


def _adam(n: Net, weights: Tensors, grads: Tensors, rate: float) -> None:
    means, squares, beta = _states(n, weights), _states(n, weights, 0.1), n.pick(0.95, 0.999)
    if n.chance(0.5):
        _foreach(n, "mul_", weights, 1 - rate * 0.1)
    _foreach(n, "lerp_", means, grads, n.pick(0.1, 0.6))
    _foreach(n, "mul_", squares, beta)
    _foreach(n, "addcmul_", squares, grads, grads, 1 - beta)
    if n.chance(0.2):
        _foreach(n, "maximum_", peaks := _states(n, weights, 0.1), squares)
        squares = peaks
    roots = _foreach(n, "sqrt", squares)
    if n.chance(0.5):
        steps = [n.state(low=1, high=9, dtype=torch.float32) for _ in weights]
        _foreach(n, "add_", steps, 1)
        corrections = _foreach(n, "pow", beta, steps)
        _foreach(n, "sub_", corrections, 1)
        _foreach(n, "neg_", corrections)
        _foreach(n, "sqrt_", corrections)
        _foreach(n, "div_", roots, corrections)
    _foreach(n, "add_", roots, 1e-8)
    _foreach(n, "addcdiv_", weights, means, roots, n.pick(-rate, [-rate] * len(weights)))


def _one_by_one(n: Net, weights: Tensors, grads: Tensors, rate: float) -> None:
    for weight, grad, square in zip(weights, grads, _states(n, weights, 0.1), strict=True):
        square.mul_(0.9).addcmul_(grad, grad, value=0.1)
        weight.addcdiv_(grad, square.sqrt().add_(1e-6), value=-rate)


@block(Takes.LAST, 3)
def optimiser_step(n: Net, x: Tensor) -> Tensor:
    """The activation is one of the gradients. The rates are large, so that a step shows."""
    shapes = [(n.width(), n.width()), (n.width(),), (n.width(),), (), (3, 4, 3, 3)]
    wide = torch.float32 if n.chance(0.4) else n.dtype
    with n.region(no_grad=n.trains):
        others = (n.pick(*shapes) for _ in range(n.pick(1, 2, 3)))
        grads = [x.flatten(0, -2).mean(0).to(wide), *(n.state(*s, dtype=wide) for s in others)]
        weights = _states(n, grads)
        if n.chance(0.3):
            _clip(n, grads)
        n.pick(_adam, _adam, _sgd, _one_by_one)(n, weights, grads, n.pick(0.1, 0.5))
        if n.chance(0.3):
            _foreach(n, "lerp_", _states(n, weights), weights, n.number(0.1, 0.01))
        if n.chance(0.3):
            _foreach(n, "copy_", [n.state(*weight.shape) for weight in weights], weights)
        if n.chance(0.3):
            _foreach(n, "zero_", grads)
    return x
