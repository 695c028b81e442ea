"""A call that the oracle cannot look into, and can only make again on other operands.

Custom ops, random ops, higher-order ops and ops on complex numbers are such calls. Their kernels
may assume a dtype, a device or a layout, so each operand is handed over just as it was recorded.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.recorder import AtenCall
from dtfuzz.capture.storages import StorageView
from dtfuzz.targets.private.pytree import tree_flatten, tree_leaves, tree_unflatten


def as_real(tensor: Tensor) -> Tensor:
    """The memory of a complex tensor, as pairs of floats."""
    return (
        torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
        if tensor.is_complex()
        else tensor
    )


def laid_out(values: Tensor, window: StorageView) -> Tensor:
    """A copy with the window's dtype, device and strides."""
    copy = torch.empty_strided(
        window.shape, window.stride, dtype=window.dtype, device=window.device
    )
    distinct = tuple(slice(None if stride else 1) for stride in window.stride)  # not the expanded
    copy[distinct] = values[distinct]
    return copy


class RandomState:
    """Where the generators that a call could draw from stand."""

    def __init__(self, call: AtenCall) -> None:
        leaves = tree_leaves((call.args, call.kwargs))
        devices = {leaf.device for leaf in leaves if isinstance(leaf, Tensor)}
        devices |= {torch.device(call.kwargs.get("device") or "cpu"), torch.device("cpu")}
        self._generators = [leaf for leaf in leaves if isinstance(leaf, torch.Generator)]
        self._generators += map(_default_generator, devices)
        self._states = [generator.get_state() for generator in self._generators]

    def has_moved(self) -> bool:
        pairs = zip(self._generators, self._states, strict=True)
        return not all(torch.equal(generator.get_state(), state) for generator, state in pairs)

    @contextlib.contextmanager
    def restored(self, seed: int | None) -> Iterator[None]:
        """Draw the same numbers again or, given a seed, others, without using up the user's."""
        now = [generator.get_state() for generator in self._generators]
        try:
            for generator, state in zip(self._generators, self._states, strict=True):
                generator.set_state(state) if seed is None else generator.manual_seed(seed)
            yield
        finally:
            for generator, state in zip(self._generators, now, strict=True):
                generator.set_state(state)


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    torch.empty(0, device=device)  # a device has no generators until it has started
    index = torch.accelerator.current_device_index() if device.index is None else device.index
    generator: torch.Generator = torch.get_device_module(device).default_generators[index]
    return generator


class BlackBox:
    """A function from a call's tensor operands to what it writes and returns, all as reals."""

    def __init__(self, call: AtenCall, written: list[Tensor]) -> None:
        self.func = call.func
        self.drew_from: RandomState | None = None
        leaves, self._structure = tree_flatten((call.args, call.kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self._forms = [(tensor.is_complex(), tensor.is_conj()) for tensor in tensors]
        self._written = [n for n, t in enumerate(tensors) if any(t is w for w in written)]
        self._leaves = [Tensor if isinstance(leaf, Tensor) else leaf for leaf in leaves]

    def __call__(self, operands: list[Tensor], seed: int | None = None) -> list[Tensor | None]:
        tensors = []
        for operand, (is_complex, is_conj) in zip(operands, self._forms, strict=True):
            tensor = torch.view_as_complex(operand) if is_complex else operand
            tensors.append(tensor.conj() if is_conj else tensor)
        supply = iter(tensors)
        leaves = [next(supply) if leaf is Tensor else leaf for leaf in self._leaves]
        args, kwargs = tree_unflatten(leaves, self._structure)
        with self.drew_from.restored(seed) if self.drew_from else contextlib.nullcontext():
            return self.outs(tensors, self.func(*args, **kwargs))

    def outs(self, operands: list[Tensor], result: Any) -> list[Tensor | None]:
        written = [operands[n] for n in self._written]
        new = [leaf for leaf in tree_leaves(result) if not any(leaf is t for t in operands)]
        return [as_real(out) if isinstance(out, Tensor) else None for out in (*written, *new)]
