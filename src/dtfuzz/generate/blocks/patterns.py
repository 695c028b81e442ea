"""The compiler's own patterns as blocks, so that one added upstream is fuzzed with no change here.

A pattern that was traced from Python is called on inputs like its examples. Any other is a tree of
ATen calls with holes, which are filled by their types until eager accepts the call. Many fillings
are ones that the pattern's guard must refuse, and that is where guards are wrong.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dtfuzz.generate.blocks.convolution import convolve
from dtfuzz.generate.blocks.dense import projection
from dtfuzz.generate.blocks.joins import batched, chained
from dtfuzz.generate.blocks.net import Net
from dtfuzz.generate.builder import Refused
from dtfuzz.targets.patterns import (
    Batch,
    Chain,
    Example,
    Form,
    Hole,
    PatternStep,
    namespace,
    parameters,
)
from dtfuzz.targets.private.pytree import tree_leaves

_FILLINGS = 12  # tried for each call
_MOST_HOLES = 5  # in one call: a kernel that takes more seldom checks them all
_FLAT_CHANCE = 0.9
_ALIKE_CHANCE, _UNINTENDED_CHANCE = 0.9, 0.1
_CAST = torch.ops.prims.convert_element_type.default
_END = 2**63 - 1  # of a slice that runs to the end


def instance(form: Form, n: Net) -> Tensor:
    """The pattern's first result. The others are kept."""
    match form:
        case Example():
            made = _called(n, form)
        case Chain(functions):
            made = chained(n, functions)
        case Batch(function):
            made = batched(n, function)
        case _:
            made = _Tree(n).built(list(form))
    first, *others = (leaf for leaf in tree_leaves(made) if isinstance(leaf, Tensor))
    n.keep(*others)
    # In a model it goes on into other layers, whatever strides the compiler has given it.
    first = first.flatten() if first.dim() > 1 and n.chance(_FLAT_CHANCE) else first
    is_enough = first.is_floating_point() and n.inputs and n.chance(0.7)
    return first if is_enough else first * n.input(*first.shape)


def _called(n: Net, example: Example) -> Any:
    """Sizes that are equal in the example stay equal."""
    tensors = [value for value in example.arguments.values() if isinstance(value, Tensor)]
    with n.paused():
        known = sorted({size for tensor in tensors for size in tensor.shape} - {1})
    sizes = {1: 1} | {
        size: n.pick(*(n.scale.widths if size > 8 else (2, 3, 4, 8, 5))) for size in known
    }
    return example.function(
        **{name: _like(n, name, value, sizes) for name, value in example.arguments.items()}
    )


def _like(n: Net, name: str, example: Any, sizes: dict[int, int]) -> Any:
    with n.paused():
        is_number = not isinstance(example, Tensor) or not example.dim()
        if not is_number:
            order = sorted(range(example.dim()), key=example.stride, reverse=True)
            shape, dtype = [sizes[size] for size in example.shape], example.dtype
            is_dense, learns = example.is_contiguous(), example.requires_grad
    if name == "dropout_p":
        return 0.1 if n.trains and n.chance(0.9) else 0.0
    if is_number:
        if isinstance(example, Tensor) and n.chance(0.1):
            return n.given(low=1.0, high=4.0)
        return n.number(4.0, 0.25, math.sqrt(8), 2, 1.0)
    if not dtype.is_floating_point:
        return n.given(*shape, low=0, high=3, dtype=torch.int8).to(dtype)
    if learns and is_dense:
        return n.input(*shape)
    if learns:
        return n.input(*(shape[d] for d in order)).permute(*map(order.index, range(len(order))))
    # A mask: of zeros and ones, or a bias, or one that leaves out keys.
    wide = torch.float32 if n.chance(0.2) else None
    if n.chance(0.4):
        return n.given(*shape, low=-2.0, high=2.0, dtype=wide)
    mask = n.given(*shape, low=0, high=1, dtype=wide)
    return mask if n.chance(0.5) else mask * n.pick(-10000.0, torch.finfo(mask.dtype).min)


class _Tree:
    def __init__(self, n: Net) -> None:
        self.n = n
        self._made: dict[PatternStep | str, Any] = {}
        self._fillings: dict[tuple[Any, str], Tensor] = {}  # the last, by op and parameter
        self._shapes: list[tuple[int, ...]] = []
        # Operands that were drawn apart fit together only if few sizes are in use.
        self._sizes = [n.width(), *([] if n.chance(0.6) else [n.pick(*n.scale.lengths)])]

    def built(self, part: Any) -> Any:
        """With every step in it run, and its holes still open."""
        if isinstance(part, list):
            return [self.built(item) for item in part]
        if isinstance(part, PatternStep) and part not in self._made:
            self._made[part] = (
                self.n.tap(made, 0.02) if torch.is_tensor(made := self._run(part)) else made
            )
        return self._made[part] if isinstance(part, PatternStep) else part

    def _run(self, step: PatternStep) -> Any:
        n, name = self.n, str(step.ops[0])
        if "convolution" in name or ("linear" in name and namespace(step.ops[0]) != "aten"):
            return self._layer(is_image="convolution" in name)
        args = self.built(list(step.args))
        keywords = {key: self.built(value) for key, value in step.keywords.items()}
        if step.ops[0] is operator.getitem:
            return args[0][args[1] if isinstance(args[1], int) else n.choices.below(len(args[0]))]
        if sum(isinstance(leaf, Hole) for leaf in tree_leaves((args, keywords))) > _MOST_HOLES:
            raise Refused
        results: list[Any] = []
        # Tracing turns most other overloads into that one.
        usual = [op for op in step.ops if str(op).endswith(".Tensor")] or step.ops
        for count in range(_FILLINGS):
            op = n.pick(*(step.ops if count % 2 else usual))
            if n.attempt(partial(self._call, op, args, keywords, results)):
                return results[0]
        raise Refused

    def _layer(self, is_image: bool) -> Tensor:
        """The compiler's own convolutions and linear layers are made of ordinary ones."""
        n, batch = self.n, self.n.pick(*self.n.scale.batches)
        if not is_image:
            x = n.input(*n.pick((batch,), (batch, n.pick(*n.scale.lengths))), self._sizes[0])
            return projection(n, x.size(-1), n.width())(x)
        sides = [n.pick(*n.scale.sides)] * n.pick(2, 2, 2, 1)
        x = n.input(batch, n.pick(*n.scale.channels), *sides, image=True)
        return convolve(n, x, n.pick(*n.scale.channels))

    def _call(self, op: Any, args: list[Any], keywords: dict[str, Any], results: list[Any]) -> None:
        bound, fillings, kinds = dict(self._made), dict(self._fillings), dict(parameters(op))
        if len(args) > len(kinds):
            raise Refused
        known = (bound.get(a.name or "") if isinstance(a, Hole) else a for a in tree_leaves(args))
        near = list(filter(torch.is_tensor, known))

        def filled(name: str, part: Any) -> Any:
            if isinstance(part, list):
                return [filled(f"{name}[]", item) for item in part]
            if not isinstance(part, Hole):
                return part
            if part.name in bound:
                return bound[part.name]
            kind = kinds.get(name) or kinds.get(name[:-2], "").replace("List", "")
            value = self._like_before(op, name)
            if value is None and "Tensor" in kind and "List" not in kind:
                value = self._named(op, part.name or name, near[0] if near else None)
            if value is None:
                value = self._operand(name, kind, near[0] if near else None)
            fillings.update({(op, name): value} if torch.is_tensor(value) else {})
            near.extend(filter(torch.is_tensor, [value]))
            bound.update({part.name: value} if part.name else {})
            return value

        given = [filled(name, part) for name, part in zip(kinds, args, strict=False)]
        named = {key: filled(key, part) for key, part in keywords.items()}
        if op is _CAST:
            result = given[0].to(given[1])
        elif namespace(op) == "aten":
            result = op(*given, **named)
        else:
            raise Refused
        self._made, self._fillings = bound, fillings
        self._shapes += (tuple(t.shape) for t in (*near, result) if isinstance(t, Tensor))
        results.append(result)

    def _like_before(self, op: Any, name: str) -> Tensor | None:
        """A pattern that repeats a call is about parallel layers."""
        before = self._fillings.get((op, name))
        if before is None or not before.is_floating_point() or not self.n.chance(_ALIKE_CHANCE):
            return None
        return self.n.weight(*before.shape)

    def _named(self, op: Any, name: str, near: Tensor | None) -> Tensor | None:
        """The names in a pattern say what its author had in mind, which is mostly taken."""
        n = self.n
        if name in ("index", "selector") and near is not None and near.dim():
            return n.indices(*near.shape[:-1], n.pick(1, 1, 2), limit=min(near.shape))
        if "_int_" in str(op) and near is None:
            return n.given(*self._shape(None), low=-9, high=9, dtype=torch.int8)
        if "_int_" in str(op) or (name == "weight" and n.chance(0.8)):
            return n.constant(*self._shape(near), low=-9, high=9, dtype=torch.int8)
        if n.chance(_UNINTENDED_CHANCE):
            return None
        if re.fullmatch(r"[bs]\d|bias|\w*scales?", name):
            return n.gain(self._sizes[0] if near is None or not near.dim() else near.size(-1))
        if re.fullmatch(r"w\d", name):
            return n.weight(self._sizes[0], self._sizes[0])
        if name in ("inp", "x"):
            return n.input(n.pick(*n.scale.lengths), self._sizes[0])
        if name == "other" and near is not None and n.chance(0.5):
            other = n.input(*near.shape, image=near.dim() > 3)
            return other.sin() if n.chance(0.5) else other  # only a computed one may be overwritten
        return None

    def _operand(self, name: str, kind: str, near: Tensor | None) -> Any:
        n, rank = self.n, near.dim() if near is not None else 2
        dim = n.pick(-1, rank - 1, rank - 1, *range(rank))
        if "Tensor" in kind:
            if "List" in kind:
                shape = self._tensor(near).shape
                return [n.input(*shape) for _ in range(n.pick(2, 3))]
            return (
                self._tensor(near) if near is None or n.chance(0.75) else n.number(2.0, 0.3, -1.5)
            )
        if "List" in kind:
            if name == "dims":
                return n.pick(*_swaps(rank))
            return [dim] if name == "dim" else list(n.pick(*self._reshapes(near)))
        if "ScalarType" in kind:
            is_own = near is not None and near.dtype == n.dtype
            return n.pick(*[torch.float32 if is_own else n.dtype] * 4, torch.bfloat16, torch.half)
        if "int" in kind.lower():
            return dim if "dim" in name else n.pick(0, 1, 2, _END, *self._sizes)
        if "bool" in kind:
            return name != "pin_memory" and n.chance(0.75)
        if "number" in kind or "float" in kind:
            return n.pick(1, 0.5, 2.0, 0, -1.0, 3.0)
        if "Device" in kind:
            return torch.device("cpu")  # which stands for the program's own
        return None

    def _tensor(self, near: Tensor | None) -> Tensor:
        n, shape = self.n, self._shape(near)
        if near is None or not near.dim() or n.chance(0.3):
            return n.input(*shape)
        return n.gain(*shape) if len(shape) != 2 else n.weight(*shape)

    def _shape(self, near: Tensor | None) -> tuple[int, ...]:
        n = self.n
        size = partial(n.pick, *self._sizes)
        if near is None or not near.dim():
            return (*n.pick((), (), (), (1,), (3,)), n.pick(size(), size(), 1, 512), size())
        shape = tuple(near.shape)
        per_channel = (*shape[1:2], *[1] * (len(shape) - 2))
        factor = (*shape[:-2], shape[-1], size())
        return n.pick(shape, shape, shape[-1:], per_channel, factor, factor, (size(), size()), ())

    def _reshapes(self, near: Tensor | None) -> Sequence[tuple[int, ...]]:
        if near is None or not near.dim():
            return [(self.n.pick(*self._sizes), self._sizes[0])]
        shape = tuple(near.shape)
        earlier = [s for s in self._shapes if math.prod(s) == near.numel()]
        return [shape, (-1, shape[-1]), (1, *shape), (2, -1, shape[-1]), *earlier, *earlier]


def _swaps(rank: int) -> Iterator[list[int]]:
    for first in range(rank):
        for second in range(first + 1, rank):
            order = list(range(rank))
            order[first], order[second] = second, first
            yield order
    yield [*range(1, rank), 0]
