"""Random moves that stand for the roundings which a correct compiler may make.

A `Shadow` with noise moves each use of a value that might have been rounded, by a few times that
rounding. The spread of a few such runs is the room that a correct result has. No op needs an entry
for that. A noise serves one run, and its seed settles every move.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from typing import Any

import torch
from torch import Tensor

from dtfuzz.oracle.depth import precision
from dtfuzz.targets.private.pytree import tree_map_only

# Noise is this many times a rounding, so that a few runs cross every threshold that rounding can.
_AMPLITUDE = 4
_COHERENT_AMPLITUDE = 0.5  # with a result's margin, the mean of errors that are each the largest
_FIRST_SEED = 1_618_033_988  # with a small one, the noise would repeat the user's own draws


class Noise:
    def __init__(self, seed: int) -> None:
        self._seed = _FIRST_SEED + seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def moved(self, values: Tensor, dtype: torch.dtype, rounding: float) -> Tensor:
        """One use of values of this dtype, which may be off by this share."""
        return values + (values.abs() * rounding * self._moves(values)).nan_to_num(0, 0, 0)

    def in_fp32(self, values: Tensor) -> Tensor:
        """An inexact value is rounded to fp32 before it is stored, which may tip it."""
        moved = values * (1 + precision.rounding(torch.float32) * self._moves(values))
        return torch.where(values.float() == values, values, moved)

    def _moves(self, like: Tensor) -> Tensor:
        moves = torch.empty(like.shape, dtype=torch.float32, device=like.device)
        return moves.uniform_(-_AMPLITUDE, _AMPLITUDE, generator=self._generator(like.device))

    def _pick(self, *options: float) -> float:
        generator = self._generator(torch.device("cpu"))
        return options[int(torch.randint(len(options), (), generator=generator, device="cpu"))]

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]


class KernelNoise(Noise):
    """What kernels may do: round at every op, each in its own dtype."""

    def __init__(self, seed: int, is_coherent: bool = False) -> None:
        super().__init__(seed)
        # Errors need not average out: adding a bias to 16-bit values rounds them all one way.
        self.is_coherent = is_coherent

    def moved(self, values: Tensor, dtype: torch.dtype, rounding: float) -> Tensor:
        limits, size = torch.finfo(dtype), values.abs()
        # Subnormal numbers are coarser, or flushed to zero.
        smallest = limits.tiny if limits.tiny > 1e-30 else limits.tiny / rounding
        size = torch.where(size == 0, size, size.clamp(min=smallest))
        is_one_way = self.is_coherent and limits.bits < 32
        moves = _COHERENT_AMPLITUDE * self._pick(1, -1) if is_one_way else self._moves(values)
        return values + (size * rounding * moves).nan_to_num(0, 0, 0)

    def scalar(self, value: float, dtype: torch.dtype, emulates_casts: bool) -> float:
        """Kernels may or may not round a Python number to their dtype."""
        if not abs(value) < torch.finfo(dtype).max:
            return value
        error = torch.tensor(value, dtype=torch.float64).to(dtype).item() - value
        shares = (0, 1) if emulates_casts else (0, 1, _AMPLITUDE, -1)
        return value + error * self._pick(*shares) if error else value

    def result(
        self, func: Any, name: str, args: dict[str, Any], value: Tensor, dtype: torch.dtype
    ) -> Tensor:
        """An op's `value`, with the errors that no relative change of an operand stands for."""
        limits = torch.finfo(dtype)
        if limits.bits < 32 and precision.is_running_sum(name, args):
            size = func(**_with_floats(Tensor.abs, args))
            if name != "cumsum":  # terms of one sign round a large sum each, one after another
                terms = func(**_with_floats(torch.ones_like, args)).abs()
                size = size + terms.sqrt() * value.abs() / 2
            error = size * limits.eps / 2 * self._moves(value)
            value = value + error.nan_to_num(0, 0, 0)
        is_huge = value.abs() > limits.max * (1 + limits.eps / 4)
        return torch.where(is_huge, value * torch.inf, value) if limits.bits > 8 else value


class RewriteNoise(Noise):
    """What a rewrite may do: fold constants, and call ops that have no fp64 form."""

    def __init__(self, seed: int, familiar: Collection[Hashable]) -> None:
        super().__init__(seed)
        self.familiar = familiar  # the `Shadow.sources` that the original has too

    def constant(self, value: float, dtype: torch.dtype) -> float:
        """A fill that may be what folding left of several ops, each rounded."""
        if value in self.familiar:
            return value
        return value * (1 + precision.rounding(dtype) * _AMPLITUDE * self._pick(1, -1))


def _with_floats(change: Callable[[Tensor], Tensor], args: dict[str, Any]) -> Any:
    return tree_map_only(Tensor, lambda t: change(t) if t.is_floating_point() else t, args)
