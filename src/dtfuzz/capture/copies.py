"""Copies of tensors that keep what a compiler can see of them: strides, offsets and aliasing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, UntypedStorage

from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves


def tensors_in(tree: Any) -> list[Tensor]:
    if isinstance(tree, Tensor):  # what most ops return
        return [tree]
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_plain(tensor: Tensor) -> bool:
    odd = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    wraps = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    wraps |= dispatch.is_functorch_wrapped(tensor)
    return tensor.layout == torch.strided and not (odd or wraps or tensor.is_meta)


class Copier:
    """Copies of tensors that share memory with each other just as the originals do."""

    def __init__(self, device: str | None = None) -> None:
        """The copies are on `device`, or else where the originals are."""
        self._device = device
        self._copies: dict[UntypedStorage, UntypedStorage] = {}

    def __call__(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage not in self._copies:
            moves = self._device is not None and storage.device.type != self._device
            self._copies[storage] = (
                _bytes(storage).to(self._device).untyped_storage() if moves else storage.clone()
            )
        with torch.inference_mode(tensor.is_inference()):
            return _like(tensor, self._copies[storage])


class Archive:
    """Keeps values as they are now. Memory that is kept again unchanged is not copied again."""

    def __init__(self) -> None:
        self._latest: WeakKeyDictionary[UntypedStorage, UntypedStorage] = WeakKeyDictionary()

    def keep(self, values: Iterable[Any]) -> list[Any]:
        """The copies are leaves, and are never to be written to."""
        storages: dict[UntypedStorage, UntypedStorage] = {}
        tensors: dict[int, Tensor] = {}
        values = list(values)
        with torch.inference_mode(False):
            for value in values:
                if isinstance(value, Tensor) and is_plain(value) and id(value) not in tensors:
                    storage = value.untyped_storage()
                    if storage not in storages:
                        storages[storage] = self._copy(storage)
                    copy = _like(value, storages[storage])
                    tensors[id(value)] = copy.requires_grad_(value.requires_grad)
        return [tensors.get(id(value), value) for value in values]

    @staticmethod
    def window(tensor: Tensor, device: torch.device | str) -> Tensor:
        """A copy of only the memory that `tensor` spans, with its strides."""
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        span = 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
        with torch.inference_mode(False):
            flat = tensor.detach().as_strided((span,), (1,)).to(device, copy=True)
            return flat.as_strided(tensor.shape, tensor.stride())

    def _copy(self, storage: UntypedStorage) -> UntypedStorage:
        earlier = self._latest.get(storage)
        if earlier is None or not torch.equal(_bytes(earlier), _bytes(storage)):
            earlier = self._latest[storage] = storage.clone()
        return earlier


def _like(tensor: Tensor, storage: UntypedStorage) -> Tensor:
    blank = torch.empty(0, dtype=tensor.dtype, device=storage.device)
    return blank.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def _bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
