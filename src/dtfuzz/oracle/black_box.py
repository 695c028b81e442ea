"""A call that the oracle cannot look into, and can only make again on other operands.

Custom ops, random ops, higher-order ops and ops on complex numbers are such calls. Their kernels
may assume a dtype, a device or a layout, so each operand is handed over just as it was recorded.
"""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.generators import RandomState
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
