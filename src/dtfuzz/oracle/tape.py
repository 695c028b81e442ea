"""One eager call, forward and backward, as functional steps that can be replayed on other values.

Each tensor is a `StorageView`, so a view needs no step of its own, and a write is a functional op
followed by a `copy` into its target. torch's own functionalisation is not used, because it can
change the dtype that an op computes in.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from dtfuzz.capture.modes import holding
from dtfuzz.capture.observe import Key, Results
from dtfuzz.capture.storages import StorageView

T = TypeVar("T")
Args = dict[str, Any]  # an op's arguments, by their names in its schema
_KERNELS: dict[tuple[str, object], str] = {
    ("bucketize", None): "searchsorted",
    ("div", "floor"): "floor_divide",
    ("div", "trunc"): "div_trunc",
    ("rsub", None): "sub",
}
_CASTS = {"copy": "src", "_to_copy": "self"}
_EMPTY = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_simulating = ContextVar("simulating", default=False)


class Untraceable(Exception):
    """The call uses a kind of tensor that a tape cannot hold."""


@dataclass(frozen=True)
class Precision:
    """What the user's flags let a matrix product or a convolution give up."""

    operand_bits: int | None = None  # of the fraction of an fp32 operand: 10 under TF32
    partial_sums: bool = False  # the parts of a split sum may be stored in 16 bits
    accumulator: bool = False  # the whole sum may be kept in fp16


@dataclass(frozen=True, eq=False)
class Step:
    """One functional op, with the views that it reads and writes."""

    op: Any  # an ATen overload, or a `BlackBox`
    name: str  # of a black box, with its namespace: it must not pass for the ATen op of that name
    args: Args  # with a StorageView for each tensor
    outs: tuple[StorageView | None, ...]
    source: str | None  # the user's line; for a backward op, that of its forward op
    backward: bool
    precision: Precision = Precision()

    @property
    def kernel_name(self) -> str:
        return kernel_of(self.name.removeprefix("aten::"), self.args)

    @property
    def leaves_uninitialised(self) -> bool:
        return self.name.removeprefix("aten::") in _EMPTY

    @property
    def cast_source(self) -> StorageView | None:
        """What it converts or copies, if that is all it does."""
        return self.args[_CASTS[self.name]] if self.name in _CASTS else None


@dataclass
class Tape:
    steps: list[Step] = field(default_factory=list)
    storages: list[tuple[torch.dtype, int]] = field(default_factory=list)  # with their lengths
    inputs: dict[int, int] = field(default_factory=dict)  # storage -> position in the arguments
    constants: dict[int, torch.Tensor] = field(default_factory=dict)  # storage -> its contents
    results: dict[Key, StorageView] = field(default_factory=dict)
    values: Results = field(default_factory=dict)  # what the recorded call itself gave
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    set_specific: bool = False  # it holds random draws or values that were read into Python
    draws: bool = False
    reads: list[StorageView] = field(default_factory=list)  # the computed values that Python read
    is_simulated: bool = field(default_factory=_simulating.get)

    @property
    def on_accelerator(self) -> bool:
        return self.device.type != "cpu" or self.is_simulated


def simulating(is_simulated: bool) -> AbstractContextManager[None]:
    """Inside it, the CPU's eager stands in for that of an accelerator which is simulated."""
    return holding(_simulating, is_simulated)


def kernel_of(op: str, args: dict[str, Any]) -> str:
    """One name for each of ATen's kernels: `div` has three, and some ops share one."""
    return _KERNELS.get((op, args.get("rounding_mode")), op)


def items_in(values: Iterable[Any], kind: type[T]) -> list[T]:
    """The arguments, and the items of list arguments, of this kind."""
    items = (i for v in values for i in (v if isinstance(v, list | tuple) else [v]))
    return [item for item in items if isinstance(item, kind)]


def views_in(*values: Any) -> list[StorageView]:
    return items_in(values, StorageView)


def map_items(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to an argument, or to the items of a list argument, of this kind."""
    if isinstance(value, list | tuple):
        return [change(item) if isinstance(item, kind) else item for item in value]
    return change(value) if isinstance(value, kind) else value


def map_args(args: Args, kind: type, change: Callable[[Any], Any]) -> Args:
    return {name: map_items(value, kind, change) for name, value in args.items()}
