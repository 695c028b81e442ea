"""Attention, fused and written out, with its masks, rotary positions and caches."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import dropout, project, projection
from dtfuzz.generate.blocks.net import Net, Takes, block
from dtfuzz.generate.blocks.norms import rms_norm
from dtfuzz.generate.builder import Refused

MAX_SCORES = 2**23


def _require_room(*sizes: int) -> None:
    """A fused kernel never holds all its scores, but the oracle does, in fp64 and many times."""
    if math.prod(map(int, sizes)) > MAX_SCORES:
        raise Refused


def _split_heads(n: Net, x: Tensor, heads: int, way: int) -> Tensor:
    if way == 0:
        return torch.unflatten(x, -1, (heads, -1)).transpose(1, 2)
    x = x.view(x.size(0), x.size(1), heads, x.size(2) // heads)
    return x.permute(0, 2, 1, 3) if way == 1 else x.transpose(1, 2)


def _merge_heads(n: Net, x: Tensor) -> Tensor:
    batch, _, length, _ = x.shape
    if n.chance(0.5):
        return x.transpose(1, 2).contiguous().view(batch, length, -1)
    return x.permute(0, 2, 1, 3).reshape(batch, length, -1)


def _projected(n: Net, x: Tensor, heads: int, shared: int, size: int) -> list[Tensor]:
    """Queries, keys and values, each as (batch, heads, length, size)."""
    counts, way = (heads, shared, shared), n.choices.below(3)
    if n.chance(0.25):
        length = n.pick(x.size(1), n.pick(*n.scale.lengths))
        given = [n.input(x.size(0), shared, length, size, dtype=x.dtype) for _ in range(2)]
        return [_split_heads(n, project(n, x, heads * size), heads, way).to(x.dtype), *given]
    if n.chance(0.4):
        fused = project(n, x, sum(counts) * size)
        if heads == shared and n.chance(0.5):
            return list(
                fused.reshape(*x.shape[:2], 3, heads, size).permute(2, 0, 3, 1, 4).unbind(0)
            )
        flat = list(fused.split([count * size for count in counts], dim=-1))
    else:
        other = n.input(x.size(0), n.pick(*n.scale.lengths), x.size(2)) if n.chance(0.2) else x
        of_keys = projection(n, x.size(2), shared * size)
        of_queries = of_keys if heads == shared else projection(n, x.size(2), heads * size)
        flat = [of_queries(x), of_keys(other), of_keys(other)]
    return [_split_heads(n, t, count, way) for t, count in zip(flat, counts, strict=True)]


def _rotated(n: Net, *tensors: Tensor) -> list[Tensor]:
    x = tensors[0]
    length, size = x.size(2), x.size(3) // n.pick(2, 2, 4) * 2
    if n.chance(0.5):
        positions = torch.arange(length, device=x.device) + n.number(0, 3, 11)
    else:
        positions = n.indices(length, limit=64)
    rates = 1.0 / 10000.0 ** (torch.arange(0, size, 2, device=x.device).float() / size)
    angles = torch.outer(positions.float(), rates)
    interleaved = n.chance(0.35)
    angles = angles if interleaved else torch.cat((angles, angles), dim=-1)
    dtype = n.pick(x.dtype, torch.float32)
    cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)

    def rotate(whole: Tensor) -> Tensor:
        t = whole if size == whole.size(3) else whole[..., :size]
        if interleaved:
            a, b = t[..., ::2], t[..., 1::2]
            t = torch.stack((a * cos - b * sin, a * sin + b * cos), dim=-1).flatten(-2)
        else:
            t = t * cos + torch.cat((-t[..., size // 2 :], t[..., : size // 2]), dim=-1) * sin
        t = t.to(whole.dtype)
        return t if size == whole.size(3) else torch.cat((t, whole[..., size:]), dim=-1)

    return list(map(rotate, tensors))


def _cached(n: Net, *tensors: Tensor) -> list[Tensor]:
    """The keys and values of earlier tokens too: joined on, or in a cache that is written to."""
    batch, heads, length, size = tensors[0].shape
    if n.trains or not n.may_write or n.chance(0.4):
        past = n.argument([n.pick(1, 3, 8, 0) + call for call in range(n.calls)])
        olds = [n.input(batch, heads, past, size, dtype=t.dtype) for t in tensors]
        joined = [torch.cat(pair, dim=-2) for pair in zip(olds, tensors, strict=True)]
        n.keep(*joined)
        return joined
    room, start = max(n.in_each_call(length)) + n.pick(4, 7, 16), n.number(0, 1, 3, 4)
    caches = [n.state(batch, heads, room, size, dtype=t.dtype) for t in tensors]
    way, at = n.choices.below(3), torch.arange(length, device=tensors[0].device) + start
    for cache, new in zip(caches, tensors, strict=True):
        if way == 0:
            cache[:, :, start : length + start] = new
        elif way == 1:
            cache[:, :, at] = new
        else:
            cache.index_copy_(2, at, new)
    return caches if n.chance(0.5) else [cache[:, :, : length + start] for cache in caches]


def _repeated(n: Net, x: Tensor, times: int, way: bool) -> Tensor:
    batch, heads, length, size = x.shape
    if way:
        return x.repeat_interleave(times, dim=1)
    wide = x[:, :, None, :, :].expand(batch, heads, times, length, size)
    return wide.reshape(batch, heads * times, length, size)


def _allowed(n: Net, q: Tensor, k: Tensor) -> Tensor:
    """Which keys each query may see. The first is always among them."""
    rows, columns = q.size(-2), k.size(-2)
    if n.chance(0.25):
        return torch.ones(rows, columns, dtype=torch.bool, device=q.device).tril(n.pick(0, 0, 1))
    keys = torch.arange(columns, device=q.device)
    if n.chance(0.5):
        shape = n.pick((q.size(0), 1, 1), (q.size(0), 1, rows), (rows,), (1, q.size(1), rows))
        given = n.given(*shape, columns, low=0, high=1, dtype=n.pick(torch.int64, torch.bool))
        return given.bool() | (keys == 0)
    behind = torch.arange(rows, device=q.device)[:, None] - keys
    return (behind >= 0) & ((behind < n.pick(2, 4, 64)) | (keys == 0))


def _added(n: Net, q: Tensor, k: Tensor) -> Tensor:
    """A mask or a bias to add to the scores."""
    heads, rows, columns = q.size(1), q.size(-2), k.size(-2)
    dtype = n.pick(q.dtype, q.dtype, q.dtype, torch.float32)
    match n.choices.below(4):
        case 0:
            shape = n.pick((1, heads, rows), (q.size(0), 1, 1), (rows,), (q.size(0), heads, rows))
            return n.input(*shape, columns, dtype=dtype)
        case 1:
            queries, keys = (torch.arange(size, device=q.device) for size in (rows, columns))
            distance = (queries[:, None] - keys).abs().clamp(max=7)
            return F.embedding(distance, n.weight(8, heads, std=1)).permute(2, 0, 1).to(dtype)
    lowest = n.pick(torch.finfo(dtype).min, -10000.0, -math.inf)
    allowed = _allowed(n, q, k)
    if lowest == -math.inf or n.chance(0.5):
        return torch.zeros_like(allowed, dtype=dtype).masked_fill(~allowed, lowest)
    return (1.0 - allowed.to(dtype)) * lowest


def _fused(n: Net, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    _require_room(*q.shape[:3], k.size(2))
    options: dict[str, object] = {"enable_gqa": True} if q.size(1) != k.size(1) else {}
    match n.choices.below(4):
        case 1:
            options["is_causal"] = True
        case 2:
            options["attn_mask"] = _allowed(n, q, k)
        case 3:
            options["attn_mask"] = _added(n, q, k).to(q.dtype)
    if n.chance(0.3):
        options["scale"] = n.pick(1.0, 0.125, 0.3)
    return F.scaled_dot_product_attention(q, k, v, **options)  # type: ignore[arg-type]


def _written_out(n: Net, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    root = n.number(math.sqrt(q.size(-1)), math.sqrt(q.size(-1)), 8.0, 1.5)
    way = n.choices.weighted({"divide": 5, "multiply": 3, "first": 2, "tensor": 1.5, "none": 1})
    q = (q / root if n.chance(0.5) else q * (1 / root)) if way == "first" else q
    match n.choices.weighted({0: 6, 1: 1, 2: 1}):
        case 0:
            scores = torch.matmul(q, k.transpose(-2, -1))
        case 1:
            scores = torch.einsum("bhqd,bhkd->bhqk", q, k)
        case _:
            scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, q.shape[:2])
    if way == "tensor":
        shape = n.pick((), (), (q.size(1), 1, 1))
        scores = scores / n.pick(n.constant, n.given)(*shape, low=1.0, high=4.0)
    elif way in ("divide", "multiply"):
        scores = scores / root if way == "divide" else scores * (1 / root)
    if n.chance(0.08):
        scores = torch.tanh(scores / 5.0) * 5.0
    lowest = n.pick(-math.inf, torch.finfo(scores.dtype).min, -1e4)
    match n.choices.below(5):
        case 1 | 2:
            scores = scores + _added(n, q, k)
        case 3:
            scores = scores.masked_fill(_allowed(n, q, k) == 0, lowest)
        case 4:
            least = torch.full((), lowest, dtype=scores.dtype, device=q.device)
            scores = torch.where(_allowed(n, q, k), scores, least)
    dim = -2 if n.chance(0.04) and lowest > -math.inf else -1
    if n.chance(0.4):
        weights = F.softmax(n.tap(scores), dim=dim, dtype=torch.float32)
    else:
        weights = n.tap(scores).softmax(dim=dim)
    weights = weights if weights.dtype == v.dtype else weights.to(v.dtype)
    return torch.matmul(dropout(n, n.tap(weights, 0.1), 0.3), v)


@block(Takes.TOKENS, 9)
def attention(n: Net, x: Tensor) -> Tensor:
    heads = n.pick(2, 4, 1, 3)
    shared = n.divisor(heads) if n.chance(0.4) else heads
    size = n.pick(8, 4, 16, 6, 32) if x.size(2) < 100 else n.pick(32, 64, 80, 128)
    q, k, v = _projected(n, x, heads, shared, size)
    if n.chance(0.1):
        q, k = rms_norm(n, q).to(v.dtype), rms_norm(n, k).to(v.dtype)
    if n.chance(0.25):
        q, k = _rotated(n, q, k) if q.size(2) == k.size(2) else (*_rotated(n, q), k)
    if n.chance(0.25):
        k, v = _cached(n, k, v)
    fused, way = n.chance(0.45), n.chance(0.4)
    if shared != heads and (not fused or n.chance(0.5)):
        k, v = (_repeated(n, t, heads // shared, way) for t in (k, v))
    y = _merge_heads(n, (_fused if fused else _written_out)(n, q, k, v))
    return project(n, y, x.size(2)) if n.chance(0.7) else y


@block(Takes.TOKENS, 0.5)
def linear_attention(n: Net, x: Tensor) -> Tensor:
    q, k, v = _projected(n, x, 2, 2, n.pick(4, 8, 16))
    q, k = F.elu(q) + 1, F.elu(k) + 1
    total = (q * k.sum(2, keepdim=True)).sum(-1, keepdim=True)
    return _merge_heads(n, q @ (k.mT @ v) / (total + 1e-6))


@block(Takes.TOKENS, 0.4)
def multi_head_attention(n: Net, x: Tensor) -> Tensor:
    """What `nn.MultiheadAttention` calls."""
    x, width = n.fit(x).transpose(0, 1), x.size(2)
    inner, outer = (n.weight(3 * width, width), n.bias(3 * width)), n.weight(width, width)
    heads = n.divisor(width, 4)
    _require_room(x.size(1), heads, x.size(0), x.size(0))
    y, weights = F.multi_head_attention_forward(
        *(x, x, x, width, heads, *inner, None, None, False, 0.0, outer, n.bias(width)),
        training=n.trains,
        need_weights=n.chance(0.5),
    )
    if weights is not None:
        n.keep(weights)
    return y.transpose(0, 1)
