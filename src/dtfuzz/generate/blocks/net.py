"""The model under construction, from which a block gets its weights, inputs and choices.

A *block* is a few lines of ordinary PyTorch from one activation to the next. Like a move, it need
not know when it is valid: if eager refuses a call, the whole block is undone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, TypeVar

import torch
from torch import Tensor

from dtfuzz.dtypes import ARITHMETIC, Domain, DType, Number
from dtfuzz.generate.blocks.tracer import Tracer
from dtfuzz.generate.builder import Refused, Value
from dtfuzz.generate.choices import Choices
from dtfuzz.inputs.dtypes import DTYPES, TORCH_DTYPES
from dtfuzz.program import graph
from dtfuzz.program.graph import Draw, Layout, Program, Recipe, Role, Scalar
from dtfuzz.program.scope import Scope

T = TypeVar("T")
Block = Callable[["Net", Tensor], Tensor]
_SEEDS = 10_000
_SHARED_CHANCE = 0.15  # that a weight or an input is an earlier one, where one fits
_FROZEN_CHANCE = 0.12  # that a weight takes no gradient in training
_ODD_LAYOUTS = (Layout.TRANSPOSED,) * 3 + (Layout.SLICED, Layout.MISALIGNED, Layout.CHANNELS_LAST)


class Takes(Enum):
    """The activation that a block works on. It gives one of the same kind."""

    FEATURES = auto()  # (..., width)
    TOKENS = auto()  # (batch, length, width)
    IMAGE = auto()  # (batch, channels, ...) with one to three more dimensions
    LAST = auto()  # features, at the end of a model: it may give anything


@dataclass(frozen=True)
class Scale:
    """The sizes that one model draws from."""

    batches: tuple[int, ...]
    lengths: tuple[int, ...]
    widths: tuple[int, ...]
    channels: tuple[int, ...]
    sides: tuple[int, ...]
    classes: tuple[int, ...]
    room: int  # the most elements in one tensor
    depth: int = 4


@dataclass(frozen=True)
class Style:
    """How one model is written, throughout."""

    scale: Scale
    dtype: DType  # of its weights
    trains: bool = False
    autocast: DType | None = None  # around each block, where the program has none around it all
    role: Role = Role.PARAMETER  # of its weights
    channels_last: bool = False
    is_frozen: bool = False  # it keeps no state, so that the compiler may fold all its tensors


BLOCKS: dict[Block, tuple[Takes, float]] = {}
DEPLOYED: set[Block] = set()  # they are mostly compiled with frozen weights


def block(takes: Takes, weight: float, deployed: bool = False) -> Callable[[Block], Block]:
    def register(function: Block) -> Block:
        BLOCKS[function] = takes, weight
        DEPLOYED.update([function] if deployed else [])
        return function

    return register


class Net(Tracer):
    def __init__(
        self, choices: Choices, scope: Scope, header: Program, calls: int, style: Style
    ) -> None:
        super().__init__(choices, scope, header, calls, style.scale.room)
        self.style, self.scale, self.trains = style, style.scale, style.trains
        self.dtype = TORCH_DTYPES[style.dtype]
        self.kept: list[Value] = []  # outputs beside the last activation
        self._made: list[tuple[object, Value]] = []

    def pick(self, *items: T) -> T:
        return self.choices.pick(items)

    def chance(self, probability: float) -> bool:
        return self.choices.chance(probability)

    def width(self, like: int | None = None) -> int:
        """A layer's width: often `like`, as equal widths allow residuals and shared weights."""
        return like if like and self.chance(0.5) else self.pick(*self.scale.widths)

    def divisor(self, size: int, most: int = 8) -> int:
        return self.pick(
            *(n for n in range(1, most + 1) if size % n == 0 for _ in range(min(n, 3)))
        )

    def keep(self, *tensors: Tensor) -> None:
        self.kept += map(self.value_of, tensors)

    def tap(self, x: Tensor, chance: float = 0.06) -> Tensor:
        """Now and then make `x` an output too, which the compiler's rewrites must preserve."""
        if self.chance(chance):
            self.keep(x)
        return x

    @property
    def autocasts(self) -> bool:
        return (self._region.get("autocast") or self.header.autocast) not in (None, DType.FP32)

    @property
    def may_write(self) -> bool:
        return self.scope.mutates and not self.style.is_frozen

    def fit(self, x: Tensor) -> Tensor:
        """Cast `x` to the weights' dtype, unless autocast will."""
        return x if x.dtype == self.dtype or self.autocasts else x.to(self.dtype)

    def weight(
        self, *shape: int, std: float = 0, mean: float = 0, dtype: torch.dtype | None = None
    ) -> Tensor:
        """A weight of normal values. The default `std` keeps the scale of `F.linear`'s input."""
        std = std or torch.Size(shape[1:] or (16,)).numel() ** -0.5
        last = self.style.channels_last and len(shape) > 3
        layout = Layout.CHANNELS_LAST if last else self._layout(len(shape), 0.04)
        learns = self.trains and not self.chance(_FROZEN_CHANCE)
        drawn = (Draw.NORMAL, mean, float(f"{std:.2g}"))
        return self._tensor(shape, dtype, drawn, self.style.role, layout, learns)

    def gain(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return self.weight(*shape, std=0.2, mean=1, dtype=dtype)

    def bias(self, size: int, chance: float = 0.6) -> Tensor | None:
        return self.weight(size) if self.chance(chance) else None

    def constant(
        self, *shape: int, low: float = -1.0, high: float = 1.0, dtype: torch.dtype | None = None
    ) -> Tensor:
        """A tensor of the model that is neither trained nor written."""
        role = self.style.role
        if role is Role.PARAMETER and self.chance(0.5):
            role = Role.BUFFER if self.may_write else Role.ATTRIBUTE
        return self._tensor(shape, dtype, _between(low, high), role)

    def state(
        self, *shape: int, low: float = -1.0, high: float = 1.0, dtype: torch.dtype | None = None
    ) -> Tensor:
        """A tensor to write to."""
        if not self.may_write:
            raise Refused
        role = (
            Role.ARGUMENT if self.style.role is Role.ARGUMENT or self.chance(0.3) else Role.BUFFER
        )
        return self._tensor(shape, dtype, _between(low, high), role, shares=False)

    def input(self, *shape: int, dtype: torch.dtype | None = None, image: bool = False) -> Tensor:
        last = image and self.style.channels_last != self.chance(0.1)
        layout = Layout.CHANNELS_LAST if last else self._layout(len(shape), 0.1)
        learns = self.trains and self.chance(0.6)
        return self._tensor(shape, dtype, (Draw.NORMAL, 0, 1), Role.ARGUMENT, layout, learns)

    def given(
        self, *shape: int, low: float, high: float, dtype: torch.dtype | None = None
    ) -> Tensor:
        """An argument that takes no gradient, such as a target or a mask."""
        return self._tensor(shape, dtype, _between(low, high), Role.ARGUMENT)

    def ranged(self, *shape: int, low: float, high: float, learns: bool) -> Tensor:
        """An argument in any layout, with values that an op is defined on."""
        layout, drawn = self._layout(len(shape), 0.2), (Draw.UNIFORM, low, high)
        return self._tensor(shape, None, drawn, Role.ARGUMENT, layout, learns and self.trains)

    def listed(self, *shape: int, values: Sequence[Number], dtype: torch.dtype) -> Tensor:
        """An argument that must hold just these values. Mutation and reduction leave them be."""
        own = DTYPES[dtype]
        if own not in self.scope.dtypes and own is not DType.INT64:
            raise Refused
        item = graph.Tensor("", own, shape, tuple(values), domain=Domain.INDEX)
        item = replace(item, limit=int(max(0, *values)) + 1 if own is DType.INT64 else 0)
        with self.paused():
            value = self.declare([item] * self.calls, usable=False)
        return self.stand_in(value)  # type: ignore[no-any-return]

    def indices(self, *shape: int, limit: int, dtype: torch.dtype = torch.int64) -> Tensor:
        drawn = (Draw.WHOLE, 0, min(self.in_each_call(limit)) - 1)
        return self._tensor(shape, dtype, drawn, Role.ARGUMENT, limit=drawn[2] + 1)

    def number(self, *values: T) -> T:
        """One of these: a literal, or an argument that may change from call to call."""
        if not self.chance(0.3 if self.calls > 1 else 0.05):
            return self.pick(*values)
        return self.argument([self.pick(*values) for _ in range(self.calls)])

    def argument(self, values: Sequence[T]) -> T:
        scalars: list[Any] = list(values)
        return self.stand_in(self.declare([Scalar("", value) for value in scalars]))  # type: ignore[no-any-return]

    def _layout(self, rank: int, chance: float) -> Layout:
        layout = self.pick(*_ODD_LAYOUTS) if self.chance(chance) else Layout.CONTIGUOUS
        return layout if rank >= layout.min_rank else Layout.CONTIGUOUS

    def _tensor(
        self,
        shape: Sequence[int],
        dtype: torch.dtype | None,
        drawn: tuple[Draw, float, float],
        role: Role,
        layout: Layout = Layout.CONTIGUOUS,
        learns: bool = False,
        limit: int = 0,
        shares: bool = True,
    ) -> Tensor:
        own = DTYPES[dtype or self.dtype]
        if own in ARITHMETIC and own not in self.scope.dtypes and not limit:
            raise Refused
        shapes = list(zip(*map(self.in_each_call, shape), strict=True)) or [()] * self.calls
        if len(set(shapes)) > 1:
            role = Role.ARGUMENT
        kind, alive = (shapes, own, drawn, role), {item.name for item in self.inputs}
        twins = [value for made, value in self._made if made == kind and value.name in alive]
        if shares and twins and self.chance(_SHARED_CHANCE):
            return self.stand_in(self.pick(*twins))  # type: ignore[no-any-return]
        item = graph.Tensor("", own, (), (), layout, role, requires_grad=learns and own.is_float)
        item = replace(item, domain=Domain.INDEX if limit else Domain.ANY, limit=limit)
        seed, variants = self.choices.below(_SEEDS), []
        for n, sizes in enumerate(shapes):
            differs = role is Role.ARGUMENT and n < self.calls - 1
            made = replace(item, shape=sizes, recipe=Recipe(*drawn, seed + (n + 1) * differs))
            if differs and self.chance(0.06):
                made = replace(made, layout=self._layout(len(sizes), 0.7))
            variants.append(made)
        with self.paused():
            value = self.declare(variants, usable=role is Role.ARGUMENT and not limit)
        if shares:
            self._made.append((kind, value))
        return self.stand_in(value)  # type: ignore[no-any-return]


def _between(low: float, high: float) -> tuple[Draw, float, float]:
    """Whole numbers if the limits are `int`s."""
    return Draw.WHOLE if isinstance(low, int) else Draw.UNIFORM, low, high
