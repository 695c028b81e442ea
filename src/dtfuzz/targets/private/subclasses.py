"""Turn a graph on tensor subclasses into one on the plain tensors beneath them.

A `DTensor` or a jagged tensor only wraps plain tensors, and its ops end as ops on those. The new
graph wraps its inputs again, and unwraps its outputs, in a way that autograd follows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map

from dtfuzz.targets.private.isolation import Unrepeatable

Function = Callable[..., Any]


def is_wrapper(value: object) -> bool:
    return is_traceable_wrapper_subclass(value)


@dataclass(frozen=True)
class _Wrapping:
    """How to make a wrapper again from the tensors that `plain_parts` gives of it."""

    kind: Any
    context: Any
    size: Any
    stride: Any
    members: dict[str, _Wrapping | None]  # None for a plain tensor
    fixed: dict[str, Any]

    @classmethod
    def of(cls, tensor: Any) -> _Wrapping:
        names, context = tensor.__tensor_flatten__()
        inner = _members(tensor)
        members = {name: cls.of(m) if is_wrapper(m) else None for name, m in inner.items()}
        fixed = {name: getattr(tensor, name) for name in names if name not in inner}
        return cls(type(tensor), context, tensor.size(), tensor.stride(), members, fixed)

    def wrap(self, parts: Iterator[Any]) -> Any:
        inner = {name: w.wrap(parts) if w else next(parts) for name, w in self.members.items()}
        return self.kind.__tensor_unflatten__(
            inner | self.fixed, self.context, self.size, self.stride
        )


def _members(tensor: Any) -> dict[str, Tensor]:
    """Not the offsets of a jagged tensor: its ragged size is tied to that very object."""
    names = ["_values"] if tensor.is_nested else tensor.__tensor_flatten__()[0]
    return {name: m for name in names if isinstance(m := getattr(tensor, name), Tensor)}


def plain_parts(value: Any) -> list[Any]:
    """The plain tensors inside a wrapper, or else the value itself."""
    if not is_wrapper(value):
        return [value]
    if hasattr(value, "trigger_wait"):  # the result of a collective that may still be running
        value.trigger_wait()
    return [part for member in _members(value).values() for part in plain_parts(member)]


class _Wrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wrapping: _Wrapping, *parts: Tensor) -> Any:
        ctx.count = len(parts)
        return wrapping.wrap(part.detach() for part in parts)

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        parts = plain_parts(gradient)
        if len(parts) != ctx.count:
            raise Unrepeatable("a subclass's gradient is of another class")
        return None, *parts


class _Unwrap(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any) -> Any:
        # The compiler expects the gradient of a partial sum to be whole on every rank.
        tangent = tensor.detach()
        tangent = getattr(tangent, "__coerce_tangent_metadata__", lambda: tangent)()
        ctx.wrapping = _Wrapping.of(tangent)
        return tuple(part.detach() for part in plain_parts(tensor))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        return ctx.wrapping.wrap(gradient.contiguous() for gradient in gradients)


def _unwrapped(outputs: Any) -> list[Any]:
    unwrap: Function = _Unwrap.apply
    return tree_leaves(tree_map(lambda o: unwrap(o) if is_wrapper(o) else o, outputs))


def _wrapper_of(value: Any) -> Function:
    """A function from the plain parts of `value` to a value like it."""
    wrapping = _Wrapping.of(value) if is_wrapper(value) else None
    apply: Function = _Wrap.apply

    def wrap(*parts: Any) -> Any:
        return apply(wrapping, *parts) if wrapping else parts[0]

    return wrap


def beneath(
    module: fx.GraphModule, compiled: Function, inputs: Sequence[Any]
) -> tuple[fx.GraphModule, Function]:
    """The graph and its compiled form, both as functions of the `plain_parts` of `inputs`."""
    counts, wrappers = [len(plain_parts(value)) for value in inputs], list(map(_wrapper_of, inputs))
    graph, placeholders = fx.Graph(), module.graph.find_nodes(op="placeholder")
    groups = [
        [graph.placeholder(f"{node.target}{n or ''}") for n in range(count)]
        for node, count in zip(placeholders, counts, strict=True)
    ]
    wrapped = map(graph.call_function, wrappers, map(tuple, groups))
    outputs = graph.graph_copy(module.graph, dict(zip(placeholders, wrapped, strict=True)))
    graph.output(graph.call_function(_unwrapped, (outputs,)))

    def call(*parts: Any) -> list[Any]:
        supply = iter(parts)
        pairs = zip(wrappers, counts, strict=True)
        return _unwrapped(compiled(*(wrap(*[next(supply) for _ in range(n)]) for wrap, n in pairs)))

    return _LazyGraphModule(module, graph), call
