"""The two ends of a model: embeddings, and heads with their losses."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dtfuzz.generate.blocks.dense import project
from dtfuzz.generate.blocks.net import Net, Takes, block


@block(Takes.TOKENS, 2.5)
def embedding(n: Net, x: Tensor) -> Tensor:
    """It takes the place of the activation, or is added to it."""
    (batch, length, width), words = x.shape, n.pick(*n.scale.classes)
    table = n.weight(words, width, std=1)
    ids = n.indices(batch, length, limit=words, dtype=n.pick(*[torch.int64] * 3, torch.int32))
    y = table[ids] if n.chance(0.15) else F.embedding(ids, table, n.pick(None, None, 0, 1))
    if n.chance(0.3):
        y = y * n.pick(math.sqrt(width) / 4, torch.tensor(1.4, dtype=y.dtype, device=y.device))  # type: ignore[operator]
    places = n.weight(max(n.in_each_call(length)) + 2, width, std=0.5)
    match n.choices.below(4):
        case 0:
            y = y + places[:length]
        case 1:
            y = y + F.embedding(torch.arange(length, device=x.device), places)
        case 2:
            real = ids.ne(1).int()
            y = y + F.embedding((torch.cumsum(real, dim=1).type_as(real) * real).long() + 1, places)
    if n.chance(0.25):
        n.keep(F.linear(n.fit(project(n, y, width)), table) / width)  # the head shares the table
    return x + y if n.nodes[0].op != "size" and n.chance(0.5) else y


@block(Takes.FEATURES, 0.7)
def embedding_bag(n: Net, x: Tensor) -> Tensor:
    words, size, mode = n.pick(*n.scale.classes), n.pick(1, 3, 8), n.pick("sum", "mean", "max")
    rows = x.reshape(-1, x.size(-1))
    ids, table = n.indices(rows.size(0), size, limit=words), n.weight(words, n.width(), std=0.5)
    options: dict[str, Any] = {"padding_idx": 0} if n.chance(0.2) else {}
    if mode == "sum" and n.chance(0.4):
        options["per_sample_weights"] = n.input(*ids.shape)
    elif n.chance(0.5):
        ids, options["offsets"] = ids.flatten(), torch.arange(rows.size(0), device=x.device) * size
    return torch.cat([rows, F.embedding_bag(ids, table, mode=mode, **options)], dim=1)


@block(Takes.LAST, 5)
def classification_loss(n: Net, x: Tensor) -> Tensor:
    classes = n.pick(*n.scale.classes)
    logits, labels = project(n, x, classes), n.indices(*x.shape[:-1], limit=classes)
    if n.chance(0.15):
        logits = 30.0 * torch.tanh(logits / 30.0)
    logits = n.tap(logits.float() if n.chance(0.6) else logits, 0.2)
    if x.dim() == 3 and n.chance(0.5):
        logits, labels = logits[:, :-1].contiguous(), labels[:, 1:].contiguous()
    logits, labels = logits.reshape(-1, classes), labels.reshape(-1)
    if n.chance(0.2):
        picked = logits.gather(-1, labels.unsqueeze(-1)).squeeze(-1)
        total = torch.logsumexp(logits, -1)
        return (total - picked).mean() + n.number(1e-4, 0.1) * total.square().mean()
    if n.chance(0.15):
        hot = torch.full_like(logits, n.pick(0.0, 0.01)).scatter(
            1, labels[:, None], n.pick(1.0, 0.9)
        )
        return -(hot * logits.log_softmax(-1)).sum(-1).mean()
    options: dict[str, Any] = {"reduction": n.pick("mean", "mean", "sum", "none")}
    if n.chance(0.3):
        labels = labels.masked_fill(labels % 3 == 0, -100)
    elif n.chance(0.2):
        options["ignore_index"] = n.pick(0, 1)
    if n.chance(0.2):
        options["weight"] = n.constant(classes, low=0.5, high=2.0).to(logits.dtype)
    if n.chance(0.2):
        return F.nll_loss(F.log_softmax(logits, -1), labels, **options)
    return F.cross_entropy(logits, labels, label_smoothing=n.pick(0.0, 0.0, 0.1), **options)


@block(Takes.LAST, 3)
def regression_loss(n: Net, x: Tensor) -> Tensor:
    x = x.float() if n.chance(0.5) else x
    target, how = n.given(*x.shape, low=0.0, high=1.0).to(x.dtype), n.pick("mean", "sum", "none")
    match n.choices.below(5):
        case 0:
            teacher = F.softmax(target / 2.0, -1)
            return F.kl_div(F.log_softmax(x / 2.0, -1), teacher, reduction="batchmean") * 4.0
        case 1:
            plain = F.binary_cross_entropy_with_logits(x, target, reduction="none")
            return (plain * (1 - torch.exp(-plain)) ** n.pick(2, 2.0, 3)).mean()
        case 2:
            a, b = (F.normalize(t.flatten(0, -2), dim=-1) for t in (x, target))
            logits, same = a @ b.T / n.number(0.07, 0.5), torch.arange(a.size(0), device=x.device)
            return (F.cross_entropy(logits, same) + F.cross_entropy(logits.T, same)) / 2
    losses = (F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.binary_cross_entropy_with_logits)
    return n.pick(*losses)(x, target, reduction=how)  # type: ignore[no-any-return,operator]


@block(Takes.LAST, 1.5)
def decoding(n: Net, x: Tensor) -> Tensor:
    logits = project(n, x[:, -1] if x.dim() == 3 else x, n.pick(*n.scale.classes)).float()
    # Scores that came through 16 bits would tie.
    logits = logits / n.number(0.7, 1.0) + n.given(
        *logits.shape, low=0.0, high=4.0, dtype=torch.float32
    )
    match n.choices.below(5):
        case 0:
            n.keep(logits.argmax(-1))
        case 3:
            draws = torch.empty_like(logits).exponential_(1)
            n.keep(torch.argmax(F.softmax(logits, dim=-1) / draws, dim=-1, keepdim=True))
        case 1:
            least = torch.topk(logits, n.pick(1, 2, 5))[0][..., -1, None]
            logits = logits.masked_fill(logits < least, -math.inf)
        case 2:
            ranked, order = torch.sort(logits, descending=True)
            n.keep(order, ranked.softmax(-1).cumsum(-1))
        case _:
            draws = n.given(*logits.shape, low=0.1, high=3.0, dtype=torch.float32)
            n.keep(torch.argmax(torch.softmax(logits, dim=-1) / draws, dim=-1, keepdim=True))
    return logits.softmax(-1)
