"""Edits to a program's inputs: smaller shapes and plainer values.

A plain chain's inputs are cut down around the wrong element, so that its values survive. In other
programs sizes also stand in views and arguments, so a size is changed wherever it occurs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Draw,
    Group,
    Layout,
    Literal,
    Operand,
    Program,
    Recipe,
    Role,
    Scalar,
    Span,
    Tensor,
)
from dtfuzz.program.value_classes import class_of, classes_of
from dtfuzz.reduce import simplify
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.order import FEW_VALUES, TAIL, VECTOR
from dtfuzz.reduce.simplify import Edit
from dtfuzz.results.verdict import Evidence, Method

_SMALL = 2  # a window keeps two elements, so that a reduction still has something to combine
_RACY = 2**20  # elements
_NEAR = 3  # sizes this close to each other are probably one size and slices of it
_FEW_ELEMENTS, _PRINTABLE = 512, 16


# Plain chains


def canonical_guesses(failure: Failure) -> Iterator[Edit]:
    """Go straight to the canonical form of a pointwise bug, or part of the way."""
    plain = simplify.plainest_call(_settled(failure.program))
    pinned = _pinned(plain, failure.judgement.evidence, VECTOR)
    retyped = simplify.plainest_operands(pinned)
    # Eager's vector loop takes more 16-bit elements than fp32 ones, and may share a bug.
    has_half = any(tensor.dtype.is_half for tensor in plain.tensors)
    return _either(retyped, *[_pinned(retyped, None, TAIL)] * has_half, pinned, plain)


def pinned_shapes(failure: Failure) -> Iterator[Edit]:
    """Fill every input with its value at the wrong element, in whole vectors or with a tail."""
    pin = partial(_pinned, _settled(failure.program), failure.judgement.evidence)
    return _either(pin(VECTOR), pin(TAIL), pin(VECTOR, keep_0d=True))


def windows(failure: Failure) -> Iterator[Edit]:
    """Cut the inputs down to a window around the wrong element, or around their strangest value."""
    program = failure.program
    if all(len(t.values) == 1 and t.shape in (VECTOR, TAIL, ()) for t in program.tensors):
        return pinned_shapes(failure)
    return _either(*_smaller_shapes(_settled(program), failure.judgement.evidence))


def _either(*programs: Program) -> Iterator[Edit]:
    """Edits that exclude each other: each ignores the program that it is given."""
    return (partial(lambda chosen, _: chosen, program) for program in programs)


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
    """Resize the last call's tensors. Earlier calls keep only their scalars."""
    scalars = (tuple(i for i in call if isinstance(i, Scalar)) for call in program.earlier)
    return edit.map_tensors(replace(program, earlier=tuple(filter(None, scalars))), change)


def _settled(program: Program) -> Program:
    """List the values that the function sees, so that dropping a layout or alias keeps them."""
    arrays = {t.name: _array(t) for t in program.tensors}
    for tensor in program.tensors:
        program = edit.with_input(program, _holding(tensor, arrays[tensor.alias_of or tensor.name]))
    return program


def _pinned(
    program: Program, evidence: Evidence | None, shape: Shape, keep_0d: bool = False
) -> Program:
    index = evidence.index if evidence else ()

    def pin(tensor: Tensor) -> Tensor:
        if not tensor.numel:
            return tensor
        aligned = ((0,) * len(tensor.shape) + index)[len(index) :]
        value = _array(tensor)[tuple(i % n for i, n in zip(aligned, tensor.shape, strict=True))]
        filled = np.full(() if keep_0d and not tensor.shape else shape, value, dtype=object)
        return replace(_holding(tensor, filled), on_cpu=tensor.on_cpu and not filled.ndim)

    return _in_last_call(program, pin)


def _smaller_shapes(program: Program, evidence: Evidence | None) -> Iterator[Program]:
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


def plainer_values(failure: Failure) -> Iterator[Edit]:
    """Round one tensor's values, replace one class of them, or make them all 1."""
    program = failure.program

    def mapping(name: str, change: Callable[[Number], Number]) -> Edit:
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


# Other programs


def tiny_sizes(failure: Failure) -> Iterator[Edit]:
    """Make each of the largest sizes 2."""
    return (partial(_resized, {size: 2}) for size in _largest_sizes(failure))


def halved_sizes(failure: Failure) -> Iterator[Edit]:
    """Halve each of the largest sizes, which shows where a threshold lies, or drop a dimension.

    A race shows ever less often as sizes fall. So a program that is large enough for one is made
    small at once, or not at all.
    """
    may_race = any(tensor.numel >= _RACY for tensor in failure.program.tensors)
    for size in _largest_sizes(failure):
        for new in {2, min(4, size - 1), math.isqrt(size) if may_race else (size + 1) // 2}:
            yield partial(_resized, {size: new})
            near = range(max(size - new, size - _NEAR) + 1, size + _NEAR + 1)
            yield partial(_resized, {n: n - size + new for n in near})
    rank = max(map(len, _shapes_to_shrink(failure)), default=0)
    for dim in range(rank) if rank > 1 else ():
        yield partial(_without_dim, rank, dim)


def _largest_sizes(failure: Failure) -> list[int]:
    return sorted({n for shape in _shapes_to_shrink(failure) for n in shape if n > 2})[::-1][:3]


def _shapes_to_shrink(failure: Failure) -> list[Shape]:
    """None if all can be read whole, or of a small model, whose sizes must fit each other."""
    tensors = [t for t in failure.program.tensors if t.role is not Role.STORAGE]
    is_model = failure.judgement.method in (Method.DEPTH, Method.RANGE)
    is_small = all(t.numel <= (_FEW_ELEMENTS if is_model else _PRINTABLE) for t in tensors)
    return [] if is_small else [tensor.shape for tensor in tensors]


def _resized(sizes: dict[int, int], program: Program) -> Program:
    def tensor(t: Tensor) -> Tensor:
        t = replace(t, shape=tuple(sizes.get(n, n) for n in t.shape))
        if t.recipe:
            t = replace(t, recipe=replace(t.recipe, pins=()))
        if t.domain is not Domain.INDEX or t.limit not in sizes:
            return t
        limit = sizes[t.limit]
        recipe = t.recipe and replace(t.recipe, b=limit - 1)
        return replace(
            t, limit=limit, recipe=recipe, values=tuple(v for v in t.values if v < limit)
        )

    def operand(arg: Operand) -> Operand:
        match arg:
            case Group(items) | Span(items):
                return type(arg)(tuple(map(operand, items)))
            case Literal(tuple(shape)):
                return Literal(tuple(sizes.get(n, n) for n in shape))
            case Literal(int(n)) if abs(n) > _NEAR and abs(n) in sizes:
                return Literal(sizes[n] if n > 0 else -sizes[-n])
        return arg

    nodes = tuple(node.with_operands(operand) for node in program.nodes)
    last = {t.name: tensor(t) for t in program.tensors}
    return replace(program, nodes=nodes, inputs=tuple(last.get(i.name, i) for i in program.inputs))


def _without_dim(rank: int, dim: int, program: Program) -> Program:
    def tensor(t: Tensor) -> Tensor:
        if len(t.shape) != rank or t.stride or t.layout.min_rank == rank:
            return t
        return replace(t, shape=(*t.shape[:dim], *t.shape[dim + 1 :]), dynamic_dims=())

    return edit.map_tensors(program, tensor)


def whole_numbers(failure: Failure) -> Iterator[Edit]:
    """On small whole numbers a program may be exact, and any wrong value then shows."""

    def whole(tensor: Tensor) -> Tensor:
        if not tensor.recipe or tensor.recipe.draw is not Draw.NORMAL:
            return tensor
        return replace(
            tensor, recipe=Recipe(Draw.WHOLE, -FEW_VALUES, FEW_VALUES, tensor.recipe.seed)
        )

    if any(node.written for node in failure.program.nodes):
        yield partial(edit.map_tensors, change=whole)


def listed_values(failure: Failure) -> Iterator[Edit]:
    """List a few values in place of a recipe. Whole numbers stay whole, and so exact."""
    counted = range(1, FEW_VALUES + 1)
    for tensor in failure.program.tensors:
        if tensor.domain is Domain.INDEX or tensor.alias_of:
            continue
        is_whole = failure.judgement.method is Method.EQUALITY or (
            tensor.recipe is not None and tensor.recipe.draw is Draw.WHOLE
        )
        listed = counted if is_whole else [n / 4 - 1 for n in counted]
        values = map(tensor.dtype.fit, (1, 0, 0) if tensor.dtype is DType.BOOL else listed)
        yield simplify.on_tensor(tensor.name, recipe=None, values=tuple(values))
