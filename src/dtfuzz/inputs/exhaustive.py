"""Inputs for an elementwise program that try every value at once.

An input has three parts. The *run* holds every value of an 8-bit or 16-bit type, or a spread over
all magnitudes of a wider one; beside it, a second operand is equal, adjacent, a divisor or
unrelated. The *cross* pairs each edge value of the first operand with each of the second. The
*tail* makes the length ragged, so that a kernel's last, partial vector is run too.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache, lru_cache

import torch

from dtfuzz.dtypes import Domain, DType, Number
from dtfuzz.inputs import numbers
from dtfuzz.inputs.dtypes import TORCH_DTYPES
from dtfuzz.inputs.runnable import Values
from dtfuzz.program import edit
from dtfuzz.program.graph import Program, Tensor

_EDGES, _TAIL = 64, 19
SMALL = _EDGES + _TAIL  # a length with the same vector body and tail as the whole input has
_EVERY, _SPREAD = 2**16, 2**12  # lengths of the run
_NEAR_SCALARS = 12  # of the edges


def resized(program: Program, old: int, new: int) -> Program:
    return edit.map_tensors(program, lambda t: replace(t, shape=(new,)) if t.shape == (old,) else t)


def length(program: Program) -> int:
    """What the inputs of length `SMALL` are widened to."""
    bits = [tensor.dtype.bits for tensor in _operands(program, SMALL)]
    return (_EVERY if bits[0] == 16 or bits[:2] == [8, 8] else _SPREAD) + _EDGES**2 + _TAIL


def value_sets(program: Program, size: int) -> list[Values]:
    """For a program that is widened to `size`: all values, then milder sets in case eager refuses.

    The second has no integer that a division can trap on, and the third only small positive values.
    """
    operands, scalars = _operands(program, size), tuple(numbers.scalars_of(program))
    first, run = operands[0].dtype, size - _EDGES**2 - _TAIL
    every = {}
    for n, tensor in enumerate(operands):
        cross = _edges(tensor.dtype, scalars)
        cross = cross.repeat_interleave(_EDGES) if n == 0 else cross.roll(n - 1).repeat(_EDGES)
        whole = torch.cat(
            [_run(first, tensor.dtype, n, run), cross, _ordinary(tensor.dtype, n, _TAIL)]
        )
        if tensor.dtype.is_float:  # a reproducer cannot spell a signalling NaN
            whole = whole.masked_fill(whole.isnan(), math.nan)
        every[tensor.name] = _within(whole, tensor.domain)
    if all(value.is_floating_point() for value in every.values()):
        return [every]
    safe = {name: _without_traps(value) for name, value in every.items()}
    return [every, safe, {name: _small(value) for name, value in safe.items()}]


def _operands(program: Program, size: int) -> list[Tensor]:
    return [tensor for tensor in program.tensors if tensor.shape == (size,)]


@cache
def _run(first: DType, dtype: DType, position: int, size: int) -> torch.Tensor:
    """The run of the operand at this position, where the first operand is of dtype `first`."""
    if position == 0 or (first.bits == dtype.bits == 8 and position == 1):
        return _spread(dtype, position, size)
    lead, own = _run(first, first, 0, size), TORCH_DTYPES[dtype]
    wide = lead.double().nan_to_num(0) if first.is_float else lead.long()
    equal = (wide if dtype.is_float else wide.clamp(-(2**62), 2**62)).to(own)
    if dtype is DType.BOOL:
        return _ordinary(dtype, position, size)
    adjacent = equal.nextafter(torch.full_like(equal, math.inf)) if dtype.is_float else equal + 1
    divisor = equal / 3 if dtype.is_float else equal // 3
    unrelated = _spread(dtype, position, size)[_shuffle(position, size)]
    ways = torch.stack([equal, adjacent, divisor, unrelated, _ordinary(dtype, position, size)])
    return ways.gather(0, (_shuffle(position, size) % len(ways))[None])[0]


def _spread(dtype: DType, position: int, size: int) -> torch.Tensor:
    own, counted = TORCH_DTYPES[dtype], torch.arange(size)
    if dtype.bits == 16:
        return (counted * (_EVERY // min(size, _EVERY))).to(torch.int16).view(own)
    if dtype.bits == 8:
        every = counted >> 8 if position else counted
        return every % 2 == 1 if dtype is DType.BOOL else every.to(own)
    drawn = torch.randint(-(2**63), 2**63 - 1, (size,), generator=_seeded(position))
    if dtype.is_float:
        wide = drawn.to(torch.int64 if dtype.bits == 64 else torch.int32).view(own)
    else:
        wide = drawn.to(own) >> (counted % dtype.bits).to(own)
    return torch.where(counted % 2 == 0, wide, _ordinary(dtype, position, size))


@cache
def _ordinary(dtype: DType, position: int, size: int) -> torch.Tensor:
    drawn = torch.randn(size, generator=_seeded(position + 1), dtype=torch.float64)
    if dtype is DType.BOOL:
        return drawn > 0
    scaled = drawn * 4.0 ** (torch.arange(size) % 3)
    return (scaled if dtype.is_float else (scaled * 4).long()).to(TORCH_DTYPES[dtype])


@lru_cache(maxsize=1024)
def _edges(dtype: DType, scalars: tuple[Number, ...]) -> torch.Tensor:
    near = list(dict.fromkeys(numbers.around(scalars, dtype)))[:_NEAR_SCALARS]
    special = (math.inf, -math.inf, math.nan, -0.0) if dtype.is_float else ()
    listed = [*near, *special, dtype.fit(3), dtype.fit(-3), dtype.fit(7), *numbers.edges(dtype)]
    known = torch.tensor(listed[:_EDGES], dtype=TORCH_DTYPES[dtype])
    return torch.cat([known, _ordinary(dtype, 0, _EDGES)])[:_EDGES]


def _within(values: torch.Tensor, domain: Domain) -> torch.Tensor:
    if domain is Domain.ANY or values.dtype is torch.bool:
        return values
    counted = torch.arange(len(values))
    if domain is Domain.SIGN:
        return (counted % 2 * 2 - 1).to(values.dtype)
    if domain is Domain.UNIT:
        return torch.where(values.abs() <= 1, values.abs(), (counted % 9 / 8).to(values.dtype))
    return values.abs()


def _without_traps(values: torch.Tensor) -> torch.Tensor:
    if values.is_floating_point():
        return values
    if values.dtype is torch.bool:
        return torch.ones_like(values)
    is_least = values == torch.iinfo(values.dtype).min
    return values.masked_fill((values == 0) | is_least, 1)


def _small(values: torch.Tensor) -> torch.Tensor:
    return (torch.arange(len(values)) % 7 + 1).to(values.dtype)


def _shuffle(seed: int, size: int) -> torch.Tensor:
    return torch.randperm(size, generator=_seeded(seed))


def _seeded(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)
