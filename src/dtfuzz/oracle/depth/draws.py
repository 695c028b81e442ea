"""Random ops with one fixed draw for every element, so that two graphs draw alike.

A compiler may draw other numbers than eager, in another order and through other ops. Fixing the
draw leaves only what each graph does with it to be compared.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.library import Attention

_UNIFORM = 0.0314159  # low, so that dropout keeps everything; odd, so that nothing else equals it
_NORMAL = 0.7


def is_kept(chance: Any) -> Any:
    return chance > _UNIFORM


def fixed_results(name: str, args: dict[str, Any], like: Tensor) -> list[Tensor] | None:
    """Of a random op whose first result is `like`. None for an op that has no fixed form."""
    ones = torch.ones(like.shape, dtype=torch.float64, device=like.device)
    low, high = args.get("from", args.get("low", 0)), args.get("to", args.get("high", 1))
    match name.removesuffix("_").removesuffix("_like").removesuffix("_functional"):
        case "rand" | "uniform":
            return [ones * (low + (high - low) * _UNIFORM)]
        case "randint":
            return [(ones * (low + (high - low) * _UNIFORM)).floor()]
        case "randn" | "normal":
            return [ones * (args.get("mean", 0) + args.get("std", 1) * _NORMAL)]
        case "bernoulli":
            return [ones * is_kept(args.get("p", 0.5 if name.endswith("_") else args["self"]))]
        case "native_dropout" if args["train"] is not False and args["p"] < 1:
            kept = ones * is_kept(1 - args["p"])
            return [args["input"] * kept / (1 - args["p"]), kept.bool()]
    return None


def attention(name: str, args: dict[str, Any]) -> list[Tensor]:
    """The leading results of a fused kernel: its output, or the gradients of its operands."""
    chance = 1 - args.get("dropout_p", 0)
    results = Attention.of(name, 1 / chance if is_kept(chance) else 0)(**args)
    return results if name.endswith("_backward") else results[:1]


def as_chance(name: str, args: dict[str, Any]) -> Tensor | None:
    """`draw > p` and `draw < 1 - p` are the same chance, and dropout is written both ways."""
    draws, limit = args.get("self"), args.get("other")
    if name != "gt" or not isinstance(draws, Tensor) or not isinstance(limit, float):
        return None
    is_draw = draws.numel() and (draws == _UNIFORM).all()
    return torch.full_like(draws, is_kept(1 - limit), dtype=torch.bool) if is_draw else None
