"""Towers side by side, and the splits and joins around them, as recommendation models have."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import Layer, activation, project, projection
from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.builder import Refused


def _dim(n: Net, x: Tensor) -> int:
    fixed = [d for d in range(x.dim()) if len(set(n.in_each_call(x.size(d)))) == 1]
    return n.pick(*(d for d in (*fixed, -1, 1) if d % x.dim() in fixed and x.size(d) > 1))


def _pieces(n: Net, x: Tensor, dim: int) -> list[Tensor]:
    size = x.size(dim)
    count = n.divisor(size, 6)
    if n.chance(0.3) or count == 1:
        cuts = sorted({0, size, *(n.choices.below(size) for _ in range(n.pick(1, 2, 4)))})
        return list(torch.split(x, [b - a for a, b in zip(cuts, cuts[1:], strict=False)], dim))  # noqa: RUF007
    match n.choices.below(5):
        case 0:
            return list(x.chunk(count, dim))
        case 1:
            return list(x.split(size // count, dim))
        case 2:
            return list(torch.split(x, [size // count] * count, dim=dim))
    dim %= x.dim()
    x = x if size == count else x.unflatten(dim, (count, -1))
    match n.choices.below(4):
        case 0:
            squeeze: Any = n.pick(torch.squeeze, Tensor.squeeze)
            return [squeeze(piece, dim) for piece in torch.split(x, 1, dim)]
        case 1:
            return [x.select(dim, at) for at in range(count)]
    return list(torch.unbind(x, dim))


def _joined(n: Net, pieces: Sequence[Tensor], dim: int) -> Tensor:
    """Mostly as they were cut, which the compiler can undo; else almost so, which it must not."""
    chosen, at = list(pieces), n.choices.below(len(pieces))
    match n.choices.below(12):
        case 0:
            chosen.reverse()
        case 1:
            chosen.insert(at, chosen.pop())
        case 2 | 3 if len(chosen) > 2:
            n.tap(chosen.pop(n.pick(0, -1, at)), 0.5)
        case 4:
            chosen.append(chosen[at])
        case 5 | 6:
            chosen.insert(n.pick(0, at, len(chosen)), n.input(*chosen[at].shape))
        case 7:
            n.keep(chosen[at])
    rank = chosen[0].dim()
    dim = n.choices.below(rank) if n.chance(0.2) else min(dim, rank - 1)
    if len({piece.shape for piece in chosen}) > 1 or n.chance(0.6):
        return torch.cat(chosen, dim=dim)
    return torch.stack(chosen, dim=dim)


def _tower(n: Net, width: int) -> Layer:
    """A kind of layer, to be applied to each piece."""
    layers: tuple[Layer, ...] = (
        *[projection(n, width, n.width(width))] * 4,
        *[lambda x: F.layer_norm(n.fit(x), (width,), n.gain(width), n.weight(width))] * 2,
        *(activation(n), torch.tanh, torch.sigmoid, torch.relu, F.relu, torch.nan_to_num),
        *(torch.detach, Tensor.detach, lambda x: F.dropout(x, 0.1, training=False)),
        lambda x: F.layer_norm(x, (width,), eps=n.pick(1e-5, 1e-5, 1e-5, 0.1)),
        lambda x: torch.clamp(x, min=n.pick(-1.0, -1.0, -1.0, 0.0), max=1.0),
        lambda x: x * n.input(*x.shape),
        lambda x: torch.add(x, n.input(*x.shape), alpha=n.pick(1, 1, 1, 2)),
        lambda x: x - n.input(*x.shape),
        lambda x: x / n.given(*x.shape, low=0.5, high=2.0),
        lambda x: x.reshape(x.size(0), -1),
    )
    return n.pick(*layers)


def chained(n: Net, functions: Sequence[str]) -> Tensor:
    """A cut, these functions on each piece, and a join. "a|b" is either."""
    names = [n.pick(*name.split("|")) for name in functions if name != "getitem"]
    if names == ["einsum"]:
        x = n.input(n.pick(2, 3), n.pick(4, 5), n.pick(2, 4))
        return torch.einsum("bni,bnio->bno", x, n.weight(*x.shape, 8)) + n.weight(8)
    count, dim = n.pick(3, 4, 4, 11), n.pick(1, 1, 1, 0, 2)
    is_thin = not {"select", "unbind", "squeeze", "unsqueeze"}.isdisjoint(names)
    shape = [n.pick(2, 4), n.pick(2, 4, 6), n.pick(4, 8)]
    size, shape[dim] = (1, count) if is_thin else (shape[dim], count * shape[dim])
    x, cut = n.input(*shape) * 2, "select" if "unsqueeze" in names else names[0]
    if cut in ("select", "unbind"):
        is_whole = cut == "unbind"
        pieces = list(
            torch.unbind(x, dim) if is_whole else (x.select(dim, i) for i in range(count))
        )
    else:
        sizes = [size] * count if "sizes" in cut or n.chance(0.7) else size
        pieces = list(torch.split(x, sizes, dim=dim))
    owner: Any = torch if len(names) > 1 else Tensor  # alone, it is there to be respelt
    each: dict[str, Layer] = {
        "squeeze": lambda piece: owner.squeeze(piece, dim),
        "reshape": lambda piece: owner.reshape(piece, (piece.size(0), -1)),
        "clamp": lambda piece: torch.clamp(piece, -1.0, 1.0),
        "detach": Tensor.detach,
    }
    for name in filter(each.__contains__, names):
        pieces = list(map(each[name], pieces))
    if names.count("split") > 1 or names == ["split"]:
        pieces[:1] = torch.split(pieces[0], [1, size - 1] if n.chance(0.6) else [size], dim=dim)
    match n.choices.below(5):
        case 0:
            n.keep(pieces.pop() * 2)
        case 1:
            pieces.append(n.input(*pieces[-1].shape))
    join = torch.stack if "stack" in names or "unsqueeze" in names else torch.cat
    dim = min(dim, pieces[0].dim() - 1)
    return (join(pieces, dim=dim) if n.chance(0.6) else join(pieces, dim)).sin()


def batched(n: Net, function: str) -> list[Tensor]:
    """Calls of one function that do not depend on each other."""
    rows, width, count = n.pick(*n.scale.lengths), n.width(), n.pick(2, 3, 5)
    shared = n.input(rows, width)
    special: dict[str, Layer] = {
        "linear": lambda x: F.linear(n.pick(x, shared, shared), n.weight(8, width), n.weight(8)),
        "layernorm": lambda x: F.layer_norm(x, (width,), n.gain(width), n.weight(width)),
        "clamp": lambda x: torch.clamp(x, min=-1.0, max=1.0),
        "dropout": lambda x: F.dropout(x, 0.1, training=n.trains),
        "relu": F.relu,
    }
    if function not in special and not hasattr(torch, function):
        raise Refused

    def plain(x: Tensor) -> Any:
        is_binary = function in ("add", "sub", "mul", "div")
        others = [n.given(rows, width, low=0.5, high=2.0)] if is_binary else []
        return getattr(torch, function)(x, *others)

    made = [special.get(function, plain)(n.input(rows, width)) for _ in range(count)]
    return [torch.cat(made, dim=n.pick(0, 1)) + n.weight(1)] if n.chance(0.7) else made


def _as_features(y: Tensor) -> Tensor:
    return y.flatten(1, -2) if y.dim() > 3 else y[None] if y.dim() < 2 else y


@block(Takes.FEATURES, 4)
def split_and_join(n: Net, x: Tensor) -> Tensor:
    pieces = _pieces(n, x, dim := _dim(n, x))
    if n.chance(0.25):
        at = n.choices.below(len(pieces))
        pieces[at : at + 1] = torch.split(pieces[at], n.pick(1, 2, 3, 64), dim)[:6]
    elif n.chance(0.2):
        reshape: Any = n.pick(torch.reshape, Tensor.reshape)
        pieces = [reshape(piece, (-1, piece.size(-1))) for piece in pieces]
    y = _joined(n, pieces, dim)
    if n.chance(0.25):
        y = _joined(n, _pieces(n, n.tap(y, 0.3), dim := _dim(n, y)), dim)
    return _as_features(n.pick(torch.tanh, activation(n))(y))


@block(Takes.FEATURES, 4)
def towers(n: Net, x: Tensor) -> Tensor:
    """The same kind of layer on each of several tensors, which the compiler may run as one."""
    x = x.flatten(0, -2) if n.chance(0.6) else x
    count, dim = n.pick(2, 3, 3, 5, 6), -1
    match n.choices.below(4):
        case 0:
            pieces = _pieces(n, project(n, x, count * n.pick(4, 8)), dim := n.pick(-1, x.dim() - 1))
        case 1:
            pieces = [x, *(n.input(*x.shape) for _ in range(count - 1))]
        case _:
            x = n.fit(x)
            same = projection(n, x.size(-1), n.width())
            pieces = [project(n, x, n.width()) if n.chance(0.1) else same(x) for _ in range(count)]
    for _ in range(n.pick(0, 1, 1, 2)):
        kinds = {width: _tower(n, width) for width in dict.fromkeys(p.size(-1) for p in pieces)}
        pieces = [kinds[piece.size(-1)](piece) for piece in pieces]
    if n.chance(0.25):
        n.keep(*pieces[1:])
        return _as_features(pieces[0])
    return _as_features(_joined(n, pieces, dim))


@block(Takes.FEATURES, 1)
def join_and_split(n: Net, x: Tensor) -> Tensor:
    dim = _dim(n, x)
    pieces = [x, *(activation(n)(n.input(*x.shape)) for _ in range(n.pick(1, 2, 9)))]
    whole, sizes = torch.cat(pieces, dim), [x.size(dim)] * len(pieces)
    if n.chance(0.4):
        return torch.cat([whole, whole.narrow(dim, 0, n.choices.between(1, sum(sizes)))], dim)
    if n.chance(0.3):
        sizes[:2] = sizes[0] - 1, sizes[1] + 1
    first, *others = torch.split(n.tap(whole), sizes, dim)
    n.keep(*(other * 2 for other in others[:2]))
    return first + 1


@block(Takes.TOKENS, 0.5)
def interactions(n: Net, x: Tensor) -> Tensor:
    products = torch.bmm(x, x.transpose(1, 2)) / x.size(2)
    rows, columns = (n.indices(n.scale.widths[0], limit=x.size(1)) for _ in range(2))
    return torch.cat([x[:, 0], products[:, rows, columns].to(x.dtype)], dim=1)
