"""Input sets: values matter most and cost least, so each compiled graph gets many."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dtfuzz.dtypes import Domain, DType, Number
from dtfuzz.inputs import numbers
from dtfuzz.inputs.dtypes import TORCH_DTYPES
from dtfuzz.inputs.runnable import Values, own_values
from dtfuzz.program.graph import Program, Role, Tensor
from dtfuzz.program.value_classes import classes_of

Array = NDArray[Any]
_ALL_16_BIT = 2**16


@dataclass(frozen=True)
class _Source:
    """Draws values for one input: rows are input sets, columns its elements."""

    rng: np.random.Generator
    dtype: DType
    size: tuple[int, int]
    scalars: list[Number]
    avoid: frozenset[str]

    def typed(self, values: Array) -> Array:
        if self.dtype.is_float:
            return values.astype(np.float64)
        if values.dtype.kind == "f":
            values = values.round().clip(-(2.0**62), 2.0**62)
        return values.astype(np.int64)

    def pool(self, values: list[Number] | tuple[Number, ...]) -> Array:
        allowed = [
            v for v in values if not self.avoid or not classes_of([v], self.dtype) & self.avoid
        ]
        return self.rng.choice(self.typed(np.array(allowed or [1])), self.size)

    def mixed(self, share: float, chosen: Array, rest: Array) -> Array:
        return np.where(self.rng.random(self.size) < share, chosen, rest)

    def per_set(self, *options: float) -> Array:
        return self.rng.choice(options, (self.size[0], 1))

    def scaled(self, low: float, high: float, per_element: bool) -> Array:
        """Normal values times 2 to a power between these shares of the dtype's range."""
        if self.avoid & {"huge", "tiny", "large"}:
            return ordinary(self)
        dtype = self.dtype
        bits = dtype.max_exponent - 3 if dtype.is_float else int(dtype.highest).bit_length() - 1
        low, high = (low, high) if dtype.is_float else (max(low, 0), abs(high))
        exponents = self.rng.uniform(low, high, self.size if per_element else (self.size[0], 1))
        values = self.typed(self.rng.standard_normal(self.size) * 2 ** (exponents * bits))
        return values if dtype.is_float else values | self.rng.integers(0, 4, self.size)


Themes = Mapping[Callable[[_Source], Array], int]


def ordinary(s: _Source) -> Array:
    scale = s.per_set(1, 1, 4, 20) if s.dtype.is_float else s.per_set(4, 10, 50)
    return s.typed(s.rng.standard_normal(s.size) * scale)


def positive(s: _Source) -> Array:
    return np.abs(ordinary(s))


def negative(s: _Source) -> Array:
    return -positive(s)


def unit_interval(s: _Source) -> Array:
    return s.typed(s.rng.uniform(s.per_set(0, -1), 1, s.size)) if s.dtype.is_float else ordinary(s)


def ties(s: _Source) -> Array:
    """So few values that operands are often equal, or exact multiples of each other."""
    return s.pool((-3, -2, -1, -0.5, 0, 0, 0.5, 1, 1, 1.5, 2, 2.5, 3, 6))


def near_scalars(s: _Source) -> Array:
    """The graph's own scalars, among the neutral values that let one through other ops."""
    near = numbers.around(s.scalars, s.dtype)
    return s.mixed(0.6, s.pool(near), s.pool((0, 0, 1, -1))) if near else ties(s)


def wide(s: _Source) -> Array:
    return s.scaled(-0.15, 0.25, per_element=True)


def large(s: _Source) -> Array:
    return s.scaled(0.2, 1, per_element=False)


def small(s: _Source) -> Array:
    return s.scaled(-1.1, -0.2, per_element=False)


def any_bits(s: _Source) -> Array:
    """Every exponent; for a 16-bit input that is long enough, every value."""
    if s.dtype.is_half and s.size[1] >= _ALL_16_BIT and not s.avoid:
        bits = torch.from_numpy(s.rng.permutation(s.size[1]).astype(np.int16))
        return np.tile(bits.view(TORCH_DTYPES[s.dtype]).double().numpy(), (s.size[0], 1))
    return s.scaled(-1.1, 1, per_element=True)


def edges(s: _Source) -> Array:
    return s.mixed(0.65, s.pool(numbers.edges(s.dtype)), s.mixed(0.5, ties(s), ordinary(s)))


def signed_zeros(s: _Source) -> Array:
    return s.pool((0.0, -0.0, -0.0, 1, -1, -0.25, 0.25))


def non_finite(s: _Source) -> Array:
    if not s.dtype.is_float:
        return s.mixed(0.5, ties(s), edges(s))
    rest = s.mixed(0.5, ties(s), ordinary(s))
    # One NaN hides a whole reduction, so some sets get very few.
    special = s.rng.random(s.size) < s.per_set(0.4, 0.4, 1.5 / max(s.size[1], 2))
    return np.where(special, s.pool((np.inf, -np.inf, np.nan)), rest)


# Input sets per theme. The plainest come first, as the oracle takes its evidence from the earliest.
THEMES: Themes = {
    ordinary: 5,
    positive: 3,
    negative: 1,
    unit_interval: 3,
    ties: 8,
    near_scalars: 13,
    wide: 5,
    large: 3,
    small: 2,
    any_bits: 3,
    edges: 9,
    signed_zeros: 2,
    non_finite: 6,
}
INPUT_SETS = 1 + sum(THEMES.values())  # with the program's own values, which go first
_KEEP_ZEROS_EVERY = 3  # an integer zero divisor makes eager reject the whole set


def own_set(program: Program) -> Values:
    return {t.name: own_values(t) for t in _varied(program)}


def input_sets(program: Program, seed: int, avoid: frozenset[str] = frozenset()) -> list[Values]:
    """The program's own values, then each theme's sets. `avoid` names classes of values."""
    return [own_set(program), *themed_sets(program, seed, THEMES, avoid)]


def themed_sets(
    program: Program,
    seed: int | np.random.Generator,
    themes: Themes,
    avoid: frozenset[str] = frozenset(),
) -> list[Values]:
    rng, scalars = np.random.default_rng(seed), numbers.scalars_of(program)
    with np.errstate(all="ignore"):
        stacks = {t.name: _stack(rng, t, scalars, themes, avoid).unbind() for t in _varied(program)}
    return [{name: rows[n] for name, rows in stacks.items()} for n in range(sum(themes.values()))]


def _varied(program: Program) -> list[Tensor]:
    passed = (t for t in program.tensors if t.role in (Role.ARGUMENT, Role.STORAGE))
    return [tensor for tensor in passed if tensor.alias_of is None]


def _stack(
    rng: np.random.Generator,
    tensor: Tensor,
    scalars: list[Number],
    themes: Themes,
    avoid: frozenset[str],
) -> torch.Tensor:
    dtype, size = tensor.dtype, (sum(themes.values()), tensor.numel)
    source = _Source(rng, dtype, size, scalars, avoid)
    values: Array
    if tensor.domain is Domain.INDEX:
        # Half are permutations, since the result of writing one element twice is unspecified.
        values = rng.random(size).argsort(1) % max(tensor.limit, 1)
        values[::2] = rng.integers(0, max(tensor.limit, 1), size)[::2]
    elif dtype is DType.BOOL:
        values = rng.random(size) < source.per_set(0.5, 0.5, 0.5, 0.9, 0.1, 0, 1)
    elif tensor.domain is Domain.SIGN:
        values = source.pool((1, -1))
    elif tensor.domain is Domain.UNIT:
        values = source.mixed(0.8, source.typed(rng.random(size)), source.pool((0, 1, 0.5)))
    else:
        themed = (
            theme(_Source(rng, dtype, (count, tensor.numel), scalars, avoid))
            for theme, count in themes.items()
        )
        values = np.concatenate(list(themed))
        if tensor.domain is Domain.POSITIVE:
            values = np.abs(values)
    result = torch.from_numpy(values).to(TORCH_DTYPES[dtype])
    if dtype.category == "int" and tensor.domain is Domain.ANY:
        without_zeros = torch.arange(size[0])[:, None] % _KEEP_ZEROS_EVERY != 0
        result = result.masked_fill(without_zeros & (result == 0), 1)
    return result.view(size[0], *tensor.shape)
