"""Which tensors share memory, element by element and not merely by storage."""

from __future__ import annotations

import torch


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may be one location, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return bool(tensor.numel())
        reach += stride * (size - 1)
    return False


def same_storage(a: torch.Tensor, b: torch.Tensor) -> bool:
    first, second = (t.untyped_storage().data_ptr() for t in (a, b))
    return first == second and a.numel() > 0 and b.numel() > 0


def same_window(a: torch.Tensor, b: torch.Tensor) -> bool:
    is_alike = (a.dtype, a.shape, a.data_ptr()) == (b.dtype, b.shape, b.data_ptr())
    return is_alike and significant_strides(a) == significant_strides(b)


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether a write to one can be seen in the other."""
    if not same_storage(a, b):
        return False
    if a.data_ptr() == b.data_ptr():
        return True
    size = a.untyped_storage().nbytes()
    marks = torch.zeros(size, dtype=torch.bool, device=a.device)
    _bytes(marks, a).fill_(True)
    return bool(_bytes(marks, b).any())


def significant_strides(tensor: torch.Tensor) -> tuple[int, ...]:
    """Without those that no element depends on, which torch sets as it pleases."""
    pairs = zip(tensor.stride(), tensor.shape, strict=True)
    return tuple(stride for stride, size in pairs if size > 1 and tensor.numel())


def _bytes(marks: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
    width = tensor.element_size()
    stride = (*(step * width for step in tensor.stride()), 1)
    return marks.as_strided((*tensor.shape, width), stride, tensor.storage_offset() * width)
