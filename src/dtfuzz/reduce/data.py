"""Candidates with smaller shapes and plainer values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dtfuzz.dtypes import Domain, Number, Shape
from dtfuzz.program import edit
from dtfuzz.program.graph import Layout, Program, Scalar, Tensor
from dtfuzz.program.value_classes import class_of, classes_of
from dtfuzz.results.verdict import Evidence

_SMALL = 2  # a window keeps two elements, so that a reduction still has something to combine


def _array(tensor: Tensor) -> np.ndarray:
    values = np.array(tensor.values or (0,), dtype=object)
    array = np.resize(values, tensor.numel).reshape(tensor.shape)
    return (
        np.broadcast_to(array[..., :1], tensor.shape) if tensor.layout is Layout.EXPANDED else array
    )


def _holding(tensor: Tensor, array: np.ndarray) -> Tensor:
    values = tuple(array.flatten().tolist())
    values = values[:1] if len(set(map(repr, values))) == 1 else values
    layout = tensor.layout if array.ndim >= tensor.layout.min_rank else Layout.CONTIGUOUS
    return replace(tensor, shape=array.shape, values=values, layout=layout)


def _in_last_call(program: Program, change: Callable[[Tensor], Tensor]) -> Program:
    """Its sizes change, so of the earlier calls only those with other scalars are left."""
    scalars = (tuple(i for i in call if isinstance(i, Scalar)) for call in program.earlier)
    return edit.map_tensors(replace(program, earlier=tuple(filter(None, scalars))), change)


def settled(program: Program) -> Program:
    """With the values that the function sees, so that dropping a layout or alias keeps them."""
    arrays = {t.name: _array(t) for t in program.tensors}
    for tensor in program.tensors:
        program = edit.with_input(program, _holding(tensor, arrays[tensor.alias_of or tensor.name]))
    return program


def pinned(
    program: Program, evidence: Evidence | None, shape: Shape | None, keep_0d: bool = False
) -> Program:
    """Every input filled with the one value that it has at the wrong element."""
    index = evidence.index if evidence else ()

    def pin(tensor: Tensor) -> Tensor:
        if not tensor.numel:
            return tensor
        aligned = ((0,) * len(tensor.shape) + index)[len(index) :]
        value = _array(tensor)[tuple(i % n for i, n in zip(aligned, tensor.shape, strict=True))]
        stays = shape is None or (keep_0d and not tensor.shape)
        filled = np.full(tensor.shape if stays else shape or (), value, dtype=object)
        return replace(_holding(tensor, filled), on_cpu=tensor.on_cpu and not filled.ndim)

    return _in_last_call(program, pin)


def smaller_shapes(program: Program, evidence: Evidence | None) -> Iterator[Program]:
    """Dimensions of one size are cut together, since they probably have to agree."""
    sizes = sorted({n for tensor in program.tensors for n in tensor.shape if n > 1}, reverse=True)
    wrong_at = dict(zip(evidence.shape, evidence.index, strict=False)) if evidence else {}
    focus = {size: _strangest_position(program, size) for size in sizes} | wrong_at
    bold = {
        n: (focus[n], 1) if n in wrong_at else (min(focus[n], n - _SMALL), _SMALL) for n in sizes
    }
    yield _windowed(program, bold)
    for size in sizes[:2]:
        half = (size + 1) // 2
        yield _windowed(program, {size: bold[size]})
        if size > 2 * _SMALL:
            yield _windowed(program, {size: (0 if focus[size] < half else size - half, half)})


def _strangest_position(program: Program, size: int) -> int:
    def strangeness(value: Number, tensor: Tensor) -> float:
        return (class_of(value, tensor.dtype) is not None) + (not math.isfinite(value))

    for tensor in program.tensors:
        if size in tensor.shape and tensor.numel and tensor.domain is Domain.ANY:
            flat = max(
                range(len(tensor.values)),
                key=lambda n: strangeness(tensor.values[n], tensor),
                default=0,
            )
            return int(
                np.unravel_index(flat % tensor.numel, tensor.shape)[tensor.shape.index(size)]
            )
    return 0


def _windowed(program: Program, windows: dict[int, tuple[int, int]]) -> Program:
    def cut(tensor: Tensor) -> Tensor:
        spans = (windows.get(size, (0, size)) for size in tensor.shape)
        window: Any = (*(slice(a, a + n) for a, n in spans), ...)
        array = np.asarray(_array(tensor)[window])
        if tensor.domain is Domain.INDEX and tensor.limit in windows:
            start, length = windows[tensor.limit]
            return replace(_holding(tensor, np.asarray((array - start) % length)), limit=length)
        return _holding(tensor, array)

    return _in_last_call(program, cut)


def plainer_values(program: Program) -> Iterator[Callable[[Program], Program]]:
    """Edits that need no new compilation: one tensor's values, or one class of them, made plain."""

    def mapping(name: str, change: Callable[[Number], Number]) -> Callable[[Program], Program]:
        def on(t: Tensor) -> Tensor:
            if name not in (t.name, t.alias_of):
                return t
            values = tuple(t.dtype.fit(change(value)) for value in t.values)
            return replace(t, values=values[:1] if len(set(map(repr, values))) == 1 else values)

        return lambda p: edit.map_tensors(p, on)

    for tensor in (t for t in program.tensors if t.domain is not Domain.INDEX and not t.alias_of):
        yield mapping(tensor.name, lambda v: float(f"{v:.2g}") if isinstance(v, float) else v)
        for name in sorted(classes_of(tensor.values, tensor.dtype)):
            yield mapping(
                tensor.name,
                lambda v, name=name, dtype=tensor.dtype: 3 if class_of(v, dtype) == name else v,  # type: ignore[misc]
            )
        yield mapping(tensor.name, lambda v: 1)
