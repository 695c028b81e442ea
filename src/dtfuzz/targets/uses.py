"""Put into words what a part of the compiler did to a graph, and where its code is."""

from __future__ import annotations

import functools
import inspect
import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch._inductor import ir, lowering
from torch._inductor.fx_utils import get_node_storage
from torch.utils._pytree import tree_leaves

from dtfuzz.results.switch import Use
from dtfuzz.targets.optimisations import find

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_CLONED_OPERANDS = "only_clone_these_tensors"  # all that reinplacing changes in a custom op
Parts = dict[fx.Node, tuple[object, ...]]


def described(node: fx.Node, entry: Any) -> str:
    """Name a node's op and, if a pass would make it write in place, what it would write to.

    Each such case is checked by code of its own, and so can be a cause of its own.
    """
    name = op_name(node.target)
    if not hasattr(entry, "mutated_arg"):
        return name
    operands = list(node.args)
    written = _storages(operands.pop(entry.mutated_arg))
    is_input = written & _storages(list(node.graph.find_nodes(op="placeholder")))
    overlap = " that it also reads" if written & _storages(operands) else ""
    return f"{name} of {'an input' if is_input else 'an intermediate'}{overlap}"


def _storages(operands: Any) -> set[int | None]:
    nodes = (leaf for leaf in tree_leaves(operands) if isinstance(leaf, fx.Node))
    return set(map(get_node_storage, nodes)) - {None}


def with_emitters(use: Use, op: Any, values: list[Any]) -> Use:
    """Point a pointwise op's source at the code that prints its primitive.

    Most pointwise ops share one lowering, whose line would tell nothing.
    """
    own = set(use.makes) - {"to_dtype"}
    if len(own) != 1:
        return use
    (primitive,) = own
    tensors = (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))
    if devices := {tensor.device.type for tensor in tensors} - {"cpu"}:
        owner = "mps:MetalOverrides" if "mps" in devices else "triton:TritonKernelOverrides"
        scalar, vector = find(f"_inductor.codegen.{owner}.{primitive}"), None
    else:
        scalar = find(f"_inductor.codegen.cpp:CppOverrides.{primitive}")
        vector = find(f"_inductor.codegen.cpp:CppVecOverrides.{primitive}")
    name = getattr(unwrapped(lowering.lowerings.get(op)), "__qualname__", "")
    source = source_of(scalar) if name.startswith("make_pointwise.") else None
    return replace(use, source=source or use.source, vector_source=source_of(vector))


def pattern_name(function: Any) -> str:
    """Name a pattern's handler. A closure called `fn` is named after the function that made it."""
    *makers, name = getattr(function, "__qualname__", "unnamed").split(".<locals>.")
    return f"{makers[-1]}.{name}" if makers and name in ("fn", "<lambda>") else str(name)


def op_name(op: Any) -> str:
    if isinstance(op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(getattr(op, "overloadpacket", op))
    return str(getattr(op, "__name__", op))


def calls_in(graph: fx.Graph) -> Counter[str]:
    return Counter(op_name(node.target) for node in graph.nodes if node.op.startswith("call"))


def parts_of(graph: fx.Graph) -> Parts:
    """Each node's target and operands. Compare them by identity: by value could add guards."""
    return {n: (n.target, n.args, n.kwargs, n.meta.get(_CLONED_OPERANDS)) for n in graph.nodes}


def identities(parts: Parts) -> list[tuple[int, ...]]:
    return [tuple(map(id, (node, *own))) for node, own in parts.items()]


def altered(before: Parts, after: Parts) -> tuple[str, ...]:
    kept = (node for node in after if node in before and node.op.startswith("call"))
    return tuple(op_name(n.target) for n in kept if repr(before[n][1:]) != repr(after[n][1:]))


def type_classes(values: Iterable[Any]) -> tuple[str, ...]:
    """The classes of dtype among the values, such as "16-bit floats", that get their own code."""
    dtypes = {value.dtype for value in tree_leaves(list(values)) if isinstance(value, torch.Tensor)}
    return tuple(map(_type_class, dtypes))


def _type_class(dtype: torch.dtype) -> str:
    if dtype is torch.bool:
        return "bools"
    name = "floats" if dtype.is_floating_point else "ints"
    return f"{8 * dtype.itemsize}-bit {name}" if dtype.itemsize < torch.int32.itemsize else name


def primitives(values: Iterable[Any]) -> set[str]:
    found: set[str] = set()
    for value in values:
        while isinstance(value, ir.MutableBox | ir.BaseView | ir.ComputedBuffer):
            value = value.data
        if isinstance(value, ir.Loops):
            found |= {
                *value.inner_fn_opcount().used_ops,
                *filter(None, [value.get_reduction_type()]),
            }
    return found


def unwrapped(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    # Attention patterns with dropout are bound by a closure that only borrows their name.
    if inspect.isfunction(function) and function.__name__ != function.__code__.co_name:
        for held in inspect.getclosurevars(function).nonlocals.values():
            if isinstance(held, functools.partial):
                return unwrapped(held)
    return function


def source_of(function: Any) -> str | None:
    code = getattr(unwrapped(function), "__code__", None)
    if code is None:
        return None
    path = code.co_filename.removeprefix(_TORCH_FOLDER)
    path = os.path.basename(path) if path == code.co_filename else f"torch/{path}"
    return f"{path}:{code.co_firstlineno}"
