"""Kernels that both sides take from a library: attention, matrix products and convolutions.

Attention has a kernel for each device, and the CPU can run only one. So all are judged by what they
compute, written out here, and by the size of the terms that they round on the way.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.tape import Args, Precision, Step

_MATMULS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "vdot")
PRODUCTS = frozenset({*_MATMULS, "convolution", "convolution_backward"})
_FRACTION_BITS = {"tf32": 10, "bf16": 7}


def is_attention(name: str) -> bool:
    return name.startswith("_scaled_dot_product_") and "math" not in name


def operand_bits(name: str, on_accelerator: bool) -> int | None:
    """How much of an fp32 operand's fraction the user's flags let this op keep. None: all."""
    is_convolution = "convolution" in name or "rnn" in name
    if not (is_convolution or name in PRODUCTS or "attention" in name or name.endswith("linear")):
        return None
    backends: Any = torch.backends
    # A compiler may turn a convolution into a matrix product.
    flags = [backends.cuda.matmul if on_accelerator else backends.mkldnn.matmul]
    if is_convolution:
        flags.append(backends.cudnn.conv if on_accelerator else backends.mkldnn.conv)
    return min(filter(None, (_FRACTION_BITS.get(f.fp32_precision) for f in flags)), default=None)


def precision_now(step: Step, on_accelerator: bool) -> Precision | None:
    """Asked while the op is recorded, since a function may set these flags for a part of itself."""
    out = next(filter(None, step.outs), None)
    if out is None:
        return None
    if out.dtype is torch.float32:
        bits = operand_bits(step.name, on_accelerator)
        return Precision(operand_bits=bits) if bits else None
    if not on_accelerator or step.name not in PRODUCTS:
        return None
    matmul: Any = torch.backends.cuda.matmul
    if out.dtype is torch.float16:
        splits = matmul.allow_fp16_reduced_precision_reduction
        return Precision(partial_sums=splits, accumulator=matmul.allow_fp16_accumulation)
    splits = matmul.allow_bf16_reduced_precision_reduction
    return Precision(partial_sums=splits and out.dtype is torch.bfloat16)


def scaled_mm(**args: Any) -> Tensor:
    """With a scale for each operand, or each row and column. Other kinds raise."""
    if args.get("scale_result") is not None:
        raise ValueError("each kernel applies the scale of the result in its own way")
    product: Tensor = (args["self"] @ args["mat2"]) * args["scale_a"] * args["scale_b"]
    return product if args.get("bias") is None else product + args["bias"]


@dataclass(frozen=True)
class Attention:
    """One kernel's forward or backward pass. They differ in how they line up a causal mask."""

    causal_from_the_end: bool = False
    kept: float = 1.0  # what dropout makes of a weight of 1, where all elements get the same draw

    @classmethod
    def of(cls, name: str, kept: float = 1.0) -> Attention:
        return cls(name.removesuffix("_backward").endswith("flash_attention"), kept)

    def __call__(self, **args: Any) -> list[Tensor]:
        scores, query, key, value = self._scores(args)
        weights = _softmax(scores)
        if "out" not in args:
            return [weights * self.kept @ value, scores.logsumexp(-1)]
        incoming, slopes = _slopes(args, weights, value * self.kept)
        scale = _scale(args)
        products = (
            slopes @ key * scale,
            slopes.mT @ query * scale,
            weights.mT @ incoming * self.kept,
        )
        return _as_gradients(args, *products, slopes)

    def terms(self, op: Any, args: Args, results: list[Tensor]) -> list[Any]:
        """The weights, and their gradients, are rounded before they are multiplied and summed."""
        scores, query, key, value = self._scores(args)
        weights = _softmax(scores)
        if "out" not in args:
            return [_scatter(weights, value) + results[0].abs(), 1.0]
        incoming, slopes = _slopes(args, weights, value)
        # A slope is a difference, whose two sides are as good as the weights and `out` were.
        sizes = (
            slopes.abs()
            + weights * _scatter(incoming[..., None, :], args["out"][..., None])[..., 0]
        )
        scale = abs(_scale(args))
        products = _scatter(sizes, key) * scale, _scatter(sizes.mT, query) * scale
        gradients = _as_gradients(args, *products, _scatter(weights.mT, incoming), sizes)
        return [size + result.abs() for size, result in zip(gradients, results, strict=True)]

    def _scores(self, args: Args) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        query = args["query"]
        groups = query.shape[-3] // args["key"].shape[-3]
        key, value = (args[name].repeat_interleave(groups, -3) for name in ("key", "value"))
        scores = query @ key.mT * _scale(args)
        if (bias := args.get("attn_mask", args.get("attn_bias"))) is not None:
            scores = scores + bias
        if args.get("is_causal"):
            rows, columns = scores.shape[-2:]
            later = torch.ones(rows, columns, dtype=torch.bool, device=scores.device)
            later = later.triu(1 + (columns - rows if self.causal_from_the_end else 0))
            scores = scores.masked_fill(later, -torch.inf)
        return scores, query, key, value


def _scale(args: Args) -> float:
    return float(args["query"].shape[-1] ** -0.5 if args.get("scale") is None else args["scale"])


def _softmax(scores: Tensor) -> Tensor:
    """A query that may attend to nothing gets no weights."""
    return scores.softmax(-1).masked_fill(scores.isneginf().all(-1, keepdim=True), 0)


def _slopes(args: Args, weights: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """The incoming gradient, and that of the scores: from the saved output, as in the kernels."""
    incoming = args["grad_out" if "grad_out" in args else "grad_out_"]
    return incoming, weights * (incoming @ value.mT - (incoming * args["out"]).sum(-1, True))


def _as_gradients(
    args: Args, query: Tensor, key: Tensor, value: Tensor, bias: Tensor
) -> list[Tensor]:
    """Add up the heads that share a key and a value. Only some kernels have the last gradient."""
    key, value = (t.unflatten(-3, (args["key"].shape[-3], -1)).sum(-3) for t in (key, value))
    return [query, key, value, bias][: 4 if "grad_input_mask" in args else 3]


def _scatter(a: Tensor, b: Tensor) -> Tensor:
    """How far `a @ b` scatters when its terms are rounded: their errors add up as squares do."""
    return 2 * (a.square() @ b.square()).sqrt()
