"""The size of the terms that can cancel in an op's result.

An error in `a + b - a` is a share of `a`, however small the result is. So each bound in `bounds.py`
names a function of this file, which says how large the terms behind each element are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.tape import Args, map_args

# From the op, its (finite) arguments and its results, to a size for all results or for each.
Terms = Callable[[Any, Args, list[Tensor]], Any]


def _magnitudes(args: Args) -> Args:
    def size(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.abs() if value.is_floating_point() else value
        return abs(value)

    sized = map_args(args, Tensor, size)
    scales = ("alpha", "beta", "value", "other", "start", "end")
    return sized | {name: size(args[name]) for name in scales if args.get(name) is not None}


def same_on_magnitudes(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a sum of products, the op itself adds up the sizes of its terms."""
    return op(**_magnitudes(args))


def scaled_product(op: Any, args: Args, results: list[Tensor]) -> Any:
    """Unbounded where one order of multiplying leaves the range of fp32 and another does not."""
    sizes, limits = _magnitudes(args), torch.finfo(torch.float32)
    terms = op(**sizes)
    unscaled = op(**sizes | {"self": torch.zeros_like(terms), "value": 1})
    for part in (unscaled, sizes["tensor1"] * sizes.get("value", 1)):
        leaves = (part > limits.max) | ((part > 0) & (part < limits.tiny))
        terms = torch.where(leaves, torch.inf, terms)
    return terms


def _floats(args: Args) -> list[Tensor]:
    return [a for a in args.values() if isinstance(a, Tensor) and a.is_floating_point()]


def formula_of(formula: Callable[..., Any], *names: str) -> Terms:
    """Terms from the magnitudes of the named arguments; one that is left out counts as 1."""
    return lambda op, args, results: formula(
        *(1 if args.get(name) is None else abs(args[name]) for name in names)
    )


def size_of(*names: str) -> Terms:
    return formula_of(lambda *sizes: sum(sizes), *names)


def one(op: Any, args: Args, results: list[Tensor]) -> Any:
    return 1.0


def peak(tensor: Tensor) -> Any:
    return tensor.double().abs().amax() if tensor.numel() else 0.0


def largest_result(op: Any, args: Args, results: list[Tensor]) -> Any:
    return [peak(result) for result in results]


def largest_operand(op: Any, args: Args, results: list[Tensor]) -> Any:
    return sum(peak(tensor) for tensor in _floats(args)) + 1


def product_of_operands(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a loss or a normalisation, whose terms multiply an element of each operand."""
    size: Any = 1.0
    for tensor in _floats(args):
        size = size * (peak(tensor) + 1)
    return size


_SUM = 2  # in ATen's enumeration of reductions


def summed_loss(op: Any, args: Args, results: list[Tensor]) -> Any:
    summed = args.get("reduction") == _SUM
    return product_of_operands(op, args, results) * (args["self"].numel() if summed else 1)


def gradient_sum(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For a backward op that subtracts a sum of the incoming gradient from each element."""
    gradient, *_ = _floats(args)
    size = gradient.abs().sum()
    for name in ("weight", "rstd", "save_invstd"):
        if args.get(name) is not None:
            size = size * (peak(args[name]) + 1)
    return size


def partial_products(
    op: Any, args: Args, results: list[Tensor], held_in: torch.dtype = torch.float32
) -> Any:
    """Unbounded where some order of multiplying leaves the range of the accumulator."""
    sizes, limits = args["self"].abs(), torch.finfo(held_in)
    top = op(**args | {"self": sizes.clamp(min=1)})
    bottom = op(**args | {"self": torch.where(sizes == 0, 1.0, sizes.clamp(max=1))})
    return torch.where((top > limits.max) | (bottom < limits.tiny), torch.inf, 0.0)


def scattered(op: Any, args: Args, results: list[Tensor]) -> Any:
    if args.get("reduce") != "prod":
        return same_on_magnitudes(op, args, results)
    return partial_products(op, args | {"src": args["src"].abs().clamp(min=1)}, results)


def condition_number(op: Any, args: Args, results: list[Tensor]) -> Any:
    return torch.linalg.cond(args["A"]).amax() * peak(results[0])


def exponent(op: Any, args: Args, results: list[Tensor]) -> Any:
    """exp(y) computed from a rounded y is off by |y| units."""
    size = results[0].abs()
    return size * size.log().abs().nan_to_num(0, 0, 0)


def largest_of_all(op: Any, args: Args, results: list[Tensor]) -> Any:
    """For an op of which nothing is known: any operand may have cancelled in any result."""
    operands = sum(peak(tensor) for tensor in _floats(args))
    return [peak(result) + operands for result in results]
