"""The storages of a replay: one row per sample, floats held in fp64, with their masks."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dtfuzz.capture.storages import StorageView
from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle.compare import is_fp8
from dtfuzz.oracle.masks import Mask, marked, merged, out_of_range, worst_in_row
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import per_row
from dtfuzz.oracle.tape import Tape


def widened(tensor: Tensor) -> Tensor:
    return tensor.double() if tensor.is_floating_point() else tensor


class Memory:
    def __init__(self, tape: Tape, inputs: dict[int, Tensor], samples: int, rows: int) -> None:
        """`inputs` holds each input storage's contents, one row per input set."""
        self._tape, self._rows = tape, rows
        self._values = {s: widened(sets).repeat(samples, 1) for s, sets in inputs.items()}
        self._values |= {s: widened(flat).expand(rows, -1) for s, flat in tape.constants.items()}
        self._masks: dict[int, Tensor] = {}
        self.writer: dict[int, Plan] = {}  # the step that last wrote each storage
        self._unsettled: dict[int, torch.dtype | None] = {}
        self._products: dict[int, bool] = {}

    def read(self, view: StorageView) -> Tensor:
        dtype, _ = self._tape.storages[view.storage]
        if view.dtype == dtype:
            return _view(self._storage(view.storage), view)
        # A bit-cast sees the bits of the storage's own dtype.
        stored = self._storage(view.storage).to(dtype).contiguous().view(torch.uint8)
        whole = stored.shape[1] - stored.shape[1] % view.dtype.itemsize
        cast = stored[:, :whole].reshape(-1).view(view.dtype).view(self._rows, -1)
        return widened(_view(cast, view))

    def mask(self, view: StorageView) -> Tensor | None:
        mask = self._masks.get(view.storage)
        dtype, _ = self._tape.storages[view.storage]
        if view.dtype != dtype:
            return self._bit_cast_mask(view, mask, dtype)
        return None if mask is None else _view(mask, view)

    def unsettled_dtype(self, view: StorageView) -> torch.dtype | None:
        """The 16-bit dtype to which a computed value may or may not have been rounded."""
        return self._unsettled.get(view.storage)

    def may_be_product(self, view: StorageView) -> bool:
        """Exact steps since the product, such as a cast that is skipped, do not hide it."""
        return self._products.get(view.storage, False)

    def is_bit_cast(self, view: StorageView) -> bool:
        return view.dtype != self._tape.storages[view.storage][0]

    def write(self, view: StorageView, values: Tensor, mask: Tensor | None, writer: Plan) -> None:
        _, length = self._tape.storages[view.storage]
        self.writer[view.storage] = writer
        passes_one_on = not writer.bound.ulps and any(map(self.may_be_product, writer.operands))
        self._products[view.storage] = writer.may_end_in_product or passes_one_on
        if view.dtype in HALVES:
            self._unsettled[view.storage] = view.dtype
        elif source := writer.step.cast_source:
            self._unsettled[view.storage] = self.unsettled_dtype(source)
        if is_fp8(view.dtype):  # a cast to fp8 is a quantisation, which no compiler may skip
            mask = merged(mask, marked(out_of_range(values, view.dtype), Mask.UNDEFINED))
            values = values.to(view.dtype).double()
        if self.is_bit_cast(view):
            self._masks[view.storage] = self._filled(length, Mask.NO_BOUND)
            return
        if math.prod(view.shape) == length and _is_contiguous(view):
            shape = (self._rows, *view.shape)
            self._values[view.storage] = values.expand(shape).reshape(self._rows, length)
        else:
            self._values[view.storage] = _updated(self._storage(view.storage), view, values)
        old = self._masks.get(view.storage)
        if mask is not None or old is not None:
            old = self._filled(length, Mask.NONE) if old is None else old
            new = torch.zeros((), dtype=torch.uint8) if mask is None else mask
            self._masks[view.storage] = _updated(old, view, new)

    def _storage(self, storage: int) -> Tensor:
        if storage not in self._values:
            dtype, length = self._tape.storages[storage]
            self._values[storage] = widened(torch.zeros(self._rows, length, dtype=dtype))
        return self._values[storage]

    def _filled(self, length: int, reason: Mask) -> Tensor:
        return torch.full((self._rows, length), int(reason), dtype=torch.uint8)

    def _bit_cast_mask(
        self, view: StorageView, mask: Tensor | None, dtype: torch.dtype
    ) -> Tensor | None:
        """The bits of a computed float are not fixed: its last one, or a NaN's, may differ."""
        if not math.prod(view.shape):
            return None
        worst = self._filled(1, Mask.NONE)[:, 0] if mask is None else worst_in_row([mask])
        if dtype.is_floating_point:
            has_nan = self._storage(view.storage).isnan().any(1)
            worst = torch.maximum(worst, has_nan.to(torch.uint8) * int(Mask.UNDEFINED))
            if view.storage in self.writer and view.dtype.itemsize != dtype.itemsize:
                worst = worst.clamp(min=int(Mask.WIDE))
        shaped = torch.empty(()).expand(self._rows, *view.shape)
        return per_row(worst, shaped).expand(shaped.shape) if worst.any() else None


def _view(storage: Tensor, view: StorageView) -> Tensor:
    if storage.shape[1] > 1 and storage.stride(1) != 1:
        storage = storage.contiguous()
    shape, stride = (len(storage), *view.shape), (storage.stride(0), *view.stride)
    return storage.as_strided(shape, stride, storage.storage_offset() + view.offset)


def _updated(storage: Tensor, view: StorageView, values: Tensor) -> Tensor:
    # Earlier results may share memory with the storage, so it is never written in place.
    storage = storage.clone(memory_format=torch.contiguous_format)
    _view(storage, view).copy_(values)
    return storage


def _is_contiguous(view: StorageView) -> bool:
    like = torch.empty_strided(view.shape, view.stride, device="meta")
    return view.offset == 0 and like.is_contiguous()
