"""Attention written out, so that any of its fused kernels can be computed in fp64."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.depth.draws import is_kept


def is_attention(name: str) -> bool:
    return name.startswith("_scaled_dot_product_") and "math" not in name


def attention(name: str, args: dict[str, Any]) -> list[Tensor]:
    """The leading results of the kernel: its output, or the gradients of its operands."""
    query, groups = args["query"], args["query"].size(-3) // args["key"].size(-3)
    key, value = (args[operand].repeat_interleave(groups, -3) for operand in ("key", "value"))
    scale = query.size(-1) ** -0.5 if args.get("scale") is None else args["scale"]
    scores = query @ key.mT * scale
    if (bias := args.get("attn_bias", args.get("attn_mask"))) is not None:
        scores = scores + bias
    if args.get("is_causal"):
        visible = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        scores = scores.masked_fill(~visible, -torch.inf)
    weights = scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)
    kept = 1 - args.get("dropout_p", 0)
    factor = 1 / kept if is_kept(kept) else 0
    output = (weights * factor) @ value
    if not name.endswith("_backward"):
        return [output]
    incoming = args.get("grad_out", args.get("grad_out_"))
    # From the output as it was saved, as the kernels do: its rounding is then no error of theirs.
    total = (incoming * args["out"]).sum(-1, keepdim=True)
    of_scores = weights * (incoming @ value.mT * factor - total)
    of_key, of_value = of_scores.mT @ query * scale, (weights * factor).mT @ incoming
    shared = (gradient.unflatten(-3, (-1, groups)).sum(-3) for gradient in (of_key, of_value))
    return [of_scores @ key * scale, *shared, of_scores]
