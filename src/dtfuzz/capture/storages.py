"""The memory that a recorded call touches.

A tensor is a view of a storage: a dtype, a shape, strides and an offset. Recording it that way
makes aliasing and mutation come out right by themselves, since a write through one view is a write
to the storage that every other view reads.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, UntypedStorage

from dtfuzz.capture.copies import Copier, is_plain


@dataclass(frozen=True)
class StorageView:
    """Where the elements of a tensor lie. It holds no values."""

    storage: int  # its number among the `Storages`
    dtype: torch.dtype
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    offset: int
    device: torch.device

    @property
    def end(self) -> int:
        """One past its last element in the storage."""
        steps = zip(self.shape, self.stride, strict=True)
        return self.offset + 1 + sum((size - 1) * stride for size, stride in steps)


@dataclass(eq=False)
class Snapshot:
    """A tensor as it was at one moment. It becomes a copy only when the original is written to."""

    tensor: Tensor  # detached
    view: StorageView | None  # None for a tensor that is not plain memory, such as a sparse one
    requires_grad: bool


class Storages:
    """Numbers storages in the order that they are met, and keeps them alive."""

    def __init__(self) -> None:
        self._numbers: dict[UntypedStorage, int] = {}
        self._dtypes: list[torch.dtype] = []
        self._sharing: dict[int, list[Snapshot]] = defaultdict(list)  # those not yet copied
        self._first: dict[int, tuple[Tensor, Snapshot]] = {}  # by the identity of the tensor

    def number(self, tensor: Tensor) -> int | None:
        """None if its storage has not been met."""
        return self._numbers.get(tensor.untyped_storage())

    def view(self, tensor: Tensor) -> StorageView:
        number = self._numbers.setdefault(tensor.untyped_storage(), len(self._numbers))
        if number == len(self._dtypes):
            self._dtypes.append(tensor.dtype)
        geometry = tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())
        return StorageView(number, tensor.dtype, *geometry, tensor.device)

    def sizes(self) -> list[tuple[torch.dtype, int]]:
        """For each storage, the dtype of its first view and its present length in that dtype."""
        pairs = zip(self._numbers, self._dtypes, strict=True)
        return [(dtype, storage.nbytes() // dtype.itemsize) for storage, dtype in pairs]

    def snapshot(self, tensor: Tensor) -> Snapshot:
        view = self.view(tensor) if is_plain(tensor) else None
        snapshot = Snapshot(tensor.detach(), view, tensor.requires_grad)
        if view:
            self._sharing[view.storage].append(snapshot)
        return snapshot

    def first_seen(self, tensor: Tensor) -> Snapshot:
        """The snapshot that was taken when this was first asked of this very tensor."""
        if id(tensor) not in self._first:
            self._first[id(tensor)] = tensor, self.snapshot(tensor)
        return self._first[id(tensor)][1]

    def learning(self) -> list[Tensor]:
        """The tensors that required grad when they were `first_seen`."""
        return [tensor for tensor, snapshot in self._first.values() if snapshot.requires_grad]

    def before_write(self, tensors: Iterable[Tensor]) -> None:
        """Give the snapshots of these tensors' storages memory of their own."""
        copy = Copier()
        for tensor in filter(is_plain, tensors):
            for snapshot in self._sharing.pop(self.view(tensor).storage, ()):
                snapshot.tensor = copy(snapshot.tensor)


def contents(tensor: Tensor) -> Tensor:
    """The whole storage under `tensor`, flat."""
    length = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.detach().as_strided((length,), (1,), 0)
