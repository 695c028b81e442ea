"""Mixtures of experts, and the other layers that send rows to places."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import activation, project
from dtfuzz.generate.blocks.net import Net, Takes, block


def _route(n: Net, rows: Tensor, experts: int, k: int) -> tuple[Tensor, Tensor]:
    """The weight and the number of each row's experts. In 16 bits the scores would often tie."""
    logits = n.given(rows.size(0), experts, low=-2.0, high=2.0, dtype=torch.float32)
    if n.chance(0.5) and not n.autocasts:
        logits = F.linear(rows.float(), n.weight(experts, rows.size(1)).float())
    scores = logits.softmax(-1) if n.chance(0.7) else logits.sigmoid()
    weights, chosen = torch.topk(scores, k, dim=-1)
    if n.chance(0.3):
        load = F.one_hot(chosen, experts).float().mean((0, 1))
        n.keep((load * scores.mean(0)).sum() * experts)
    if n.chance(0.5):
        weights = weights / weights.sum(dim=-1, keepdim=True)
    return weights.to(rows.dtype), n.tap(chosen, 0.2)


@block(Takes.FEATURES, 2.5)
def experts(n: Net, x: Tensor) -> Tensor:
    width, count, k = x.size(-1), n.pick(4, 3, 8), n.pick(2, 1)
    rows = n.fit(x).reshape(-1, width)
    weights, chosen = _route(n, rows, count, k)
    w, act = n.weight(count, width, width, std=width**-0.5), activation(n)
    match n.choices.below(4):
        case 0:
            gates = torch.zeros(rows.size(0), count, dtype=rows.dtype, device=x.device)
            each = act(torch.einsum("td,edh->teh", rows, w))
            y = (each * gates.scatter(1, chosen, weights).unsqueeze(-1)).sum(1)
        case 1:
            y = (act(torch.einsum("td,tkdh->tkh", rows, w[chosen])) * weights[..., None]).sum(1)
        case 2:
            order = chosen.flatten().argsort(stable=True)
            tokens = order // k
            made = act(torch.bmm(rows[tokens].unsqueeze(1), w[chosen.flatten()[order]]).squeeze(1))
            made = made * weights.flatten()[order, None]
            y = torch.zeros_like(rows).index_add_(0, tokens, made.to(rows.dtype))
        case _:
            # Each expert takes only so many rows.
            sent = F.one_hot(chosen[:, 0], count)
            kept = (sent * (sent.cumsum(0) <= n.pick(2, 4, 64))).to(rows.dtype)
            y = torch.einsum("te,etd->td", kept * weights[:, :1], act(rows @ w))
    return y.reshape(x.shape)


@block(Takes.FEATURES, 1.2)
def message_passing(n: Net, x: Tensor) -> Tensor:
    rows = x.reshape(-1, x.size(-1))
    edges = n.pick(2, 3) * rows.size(0)
    sources, targets = n.indices(2, edges, limit=rows.size(0)).unbind(0)
    sent = project(n, rows[sources] if n.chance(0.5) else rows.index_select(0, sources), x.size(-1))
    total, spread = torch.zeros_like(rows, dtype=sent.dtype), targets[:, None].expand_as(sent)
    match n.choices.below(4):
        case 0:
            total = total.index_add(0, targets, sent)
        case 1:
            total = total.scatter_add_(0, spread, sent)
        case 2:
            total = total.index_put((targets,), sent, accumulate=True)
        case _:
            how = n.pick("mean", "amax", "sum")
            total = total.scatter_reduce(0, spread, sent, how, include_self=n.chance(0.3))
    return total.reshape(x.shape)
