"""Optimiser steps over lists of tensors, as `torch.optim` writes them with `foreach=True`."""

from __future__ import annotations

import torch
from torch import Tensor

from dtfuzz.generate.blocks.net import Net, Takes, block

Tensors = list[Tensor]


def _states(n: Net, like: Tensors, low: float = -1.0) -> Tensors:
    return [n.state(*t.shape, low=low, high=1.0, dtype=t.dtype) for t in like]


def _clip(n: Net, grads: Tensors) -> None:
    norms = torch._foreach_norm(grads, order := n.pick(2.0, 2.0, 1.0, torch.inf))
    total = torch.linalg.vector_norm(torch.stack([norm.float() for norm in norms]), order)
    n.keep(total)
    torch._foreach_mul_(grads, torch.clamp(n.number(1.0, 5.0) / (total + 1e-6), max=1.0))


def _sgd(n: Net, weights: Tensors, grads: Tensors, rate: float) -> None:
    if n.chance(0.5):
        grads = list(torch._foreach_add(grads, weights, alpha=0.1))
    momenta = _states(n, weights)
    torch._foreach_mul_(momenta, 0.9)
    torch._foreach_add_(momenta, grads, alpha=n.pick(1, 0.9))
    if n.chance(0.4):
        momenta = list(torch._foreach_add(grads, momenta, alpha=0.9))
    torch._foreach_add_(weights, momenta, alpha=-rate)


def _adam(n: Net, weights: Tensors, grads: Tensors, rate: float) -> None:
    means, squares, beta = _states(n, weights), _states(n, weights, 0.1), n.pick(0.95, 0.999)
    if n.chance(0.5):
        torch._foreach_mul_(weights, 1 - rate * 0.1)
    torch._foreach_lerp_(means, grads, n.pick(0.1, 0.6))
    torch._foreach_mul_(squares, beta)
    torch._foreach_addcmul_(squares, grads, grads, 1 - beta)
    if n.chance(0.2):
        torch._foreach_maximum_(peaks := _states(n, weights, 0.1), squares)
        squares = peaks
    roots = torch._foreach_sqrt(squares)
    if n.chance(0.5):
        steps = [n.state(low=1, high=9, dtype=torch.float32) for _ in weights]
        torch._foreach_add_(steps, 1)
        corrections = torch._foreach_pow(beta, steps)
        torch._foreach_sub_(corrections, 1)
        torch._foreach_neg_(corrections)
        torch._foreach_sqrt_(corrections)
        torch._foreach_div_(roots, corrections)
    torch._foreach_add_(roots, 1e-8)
    torch._foreach_addcdiv_(weights, means, roots, n.pick(-rate, [-rate] * len(weights)))  # type: ignore[call-overload]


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
            torch._foreach_lerp_(_states(n, weights), weights, n.number(0.1, 0.01))
        if n.chance(0.3):
            torch._foreach_copy_([n.state(*weight.shape) for weight in weights], weights)
        if n.chance(0.3):
            torch._foreach_zero_(grads)
    return x
