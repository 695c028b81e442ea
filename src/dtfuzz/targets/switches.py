"""Compile with some parts of Inductor turned off, and note which parts had a hand in the result.

Only what a program touches is worth turning off: the passes and patterns that changed its graph,
and the decompositions and lowerings that were called for it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import pkgutil
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._inductor import config, ir, lowering, pattern_matcher
from torch._inductor.fx_passes import joint_graph, post_grad, reinplace
from torch._inductor.fx_utils import get_node_storage
from torch._inductor.graph import GraphLowering
from torch.fx.experimental import proxy_tensor
from torch.fx.passes.graph_transform_observer import GraphTransformObserver
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.program.graph import Setting
from dtfuzz.results.switch import (
    DECOMPOSITION,
    INLINED_WRITES,
    JOINT,
    LAYOUT,
    LOWERING,
    PATTERN,
    POST_GRAD,
    PRE_GRAD,
    Switch,
    Use,
)
from dtfuzz.targets.dynamo import failure_from

_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
_STAGES = {"pre_grad_passes": PRE_GRAD, "joint_graph_passes": JOINT, "post_grad_passes": POST_GRAD}
# Steps that can be turned off apart from the pass that they are in, each with its tables of ops.
_STEPS: tuple[tuple[Any, str, tuple[str, ...]], ...] = (
    (joint_graph, "remove_no_ops", ()),
    (joint_graph, "remove_redundant_views", ()),
    (post_grad, "remove_noop_ops", ("noop_registry",)),
    (reinplace, "reinplace_inplaceable_ops_core", ("inplaceable_ops", "inplaceable_foreach_ops")),
)
# Optimisations that leave each op's own code as it is: the setting that turns each off, and where
# in `torch._inductor` it is done. In pipeline order.
_OPTIMISATIONS: dict[Switch, tuple[Setting, str]] = {
    Switch(LAYOUT, "channels-last convolutions"): (
        ("layout_optimization", False),
        "graph:GraphLowering.decide_layout_opt",
    ),
    Switch("scheduler", "fusion"): (("max_fusion_size", 1), "scheduler:Scheduler.fuse_nodes"),
    Switch(LAYOUT, "stride padding"): (
        ("comprehensive_padding", False),
        "ir:Layout._pad_strides",
    ),
    Switch("codegen", "split reductions"): (
        ("split_reductions", False),
        "ir:Reduction.create_multilayer",
    ),
    Switch("codegen", "index propagation"): (
        ("constant_and_index_propagation", False),
        "index_propagation:IndexPropagation.propagate_sympy",
    ),
    Switch("scheduler", "loop ordering"): (
        ("loop_ordering_after_fusion", False),
        "scheduler:Scheduler.shared_data_after_reordering_loop",
    ),
    Switch("scheduler", "reordering"): (
        ("reorder_for_peak_memory", False),
        "memory:reorder_for_peak_memory",
    ),
    Switch("memory", "buffer reuse"): (
        ("allow_buffer_reuse", False),
        "codegen.wrapper:PythonWrapperCodegen.memory_plan_reuse",
    ),
    Switch("memory", "in-place buffers"): (
        ("inplace_buffers", False),
        "scheduler:BaseSchedulerNode.decide_inplace_update",
    ),
}
_PATTERN_KINDS = ("GraphPatternEntry", "LoweringPatternEntry", "ReplacementPatternEntry")
_CLONED_OPERANDS = "only_clone_these_tensors"  # all that reinplacing changes in a custom op
_OPERAND_PRIMITIVES = {"load", "constant"}  # they tell only how an operand arrives
_FALLBACK = (  # the caches' keys do not cover it, so they would serve the wrong code again
    "from torch._inductor import config, lowering; config.force_disable_caches = True; "
    "lowering.make_fallback(torch.ops.{}, override_decomp=True)"
)
_CHANGES = ("takes", "makes", "alters")
Function = Callable[..., Any]
Parts = dict[fx.Node, tuple[object, ...]]


@contextlib.contextmanager
def turned_off(switches: Collection[Switch], uses: list[Use]) -> Iterator[None]:
    """Compile with these parts turned off, and add to `uses` what each of the others did.

    The parts are listed in the order that they began, so a step comes after the pass that holds it.
    """
    hooks = _Hooks(switches)
    with contextlib.ExitStack() as stack:

        def hook(owner: Any, name: str, replacement: Function, *args: Any) -> None:
            original = getattr(owner, name)
            call = functools.wraps(original)(lambda *a, **k: replacement(*args, original, *a, **k))
            stack.enter_context(patch.object(owner, name, call))

        settings = dict(_OPTIMISATIONS[s][0] for s in switches if s in _OPTIMISATIONS)
        stack.enter_context(config.patch(settings | {"force_disable_caches": True}))
        stack.enter_context(_in_eager(s for s in switches if s.stage in (DECOMPOSITION, LOWERING)))
        for name in ("apply_gm_pass", "apply_graph_pass"):
            hook(GraphTransformObserver, name, hooks.apply_pass)
        for module, name, tables in _STEPS:
            if hasattr(module, name):
                hook(module, name, hooks.apply_step, [getattr(module, t, {}) for t in tables])
        for kind in _PATTERN_KINDS:
            hook(getattr(pattern_matcher, kind), "apply", hooks.apply_pattern)
        hook(proxy_tensor, "maybe_handle_decomp", hooks.decompose)
        hook(GraphLowering, "call_function", hooks.lower)
        try:
            yield
        finally:
            uses += hooks.uses.values()
            uses += (
                Use(switch, _source(_find(place)), setting=setting)
                for switch, (setting, place) in _OPTIMISATIONS.items()
                if hasattr(config, setting[0])
            )


@functools.cache
def warn_if_unfit() -> None:
    """Warn if the hooks do not fit this torch, since it would look as if no switch cures."""
    try:
        with turned_off((), []):
            torch.compile(lambda x: x @ x)(torch.ones(9, 9))  # which needs no kernel built
    except Exception as error:
        cause = failure_from(error)
        warnings.warn(f"no culprit can be named on this torch: {cause}", stacklevel=1)


@contextlib.contextmanager
def _in_eager(ops: Iterable[Switch]) -> Iterator[None]:
    with (
        patch.dict(lowering.lowerings),
        _restored(lowering.fallbacks),
        _restored(lowering.needs_realized_inputs),
    ):
        for switch in ops:
            packet = functools.reduce(getattr, switch.name.split("."), torch.ops)
            lowering.make_fallback(packet, override_decomp=True)
        yield


@contextlib.contextmanager
def _restored(items: Any) -> Iterator[None]:
    before = list(items)
    try:
        yield
    finally:
        items.clear()
        items.update(before)


class _Hooks:
    def __init__(self, off: Collection[Switch]) -> None:
        self._off = set(map(_key, off))
        self._stage = POST_GRAD
        self._pass: str | None = None
        self.uses: dict[tuple[str, ...], Use] = {}

    def apply_pass(self, apply: Function, observer: GraphTransformObserver, run: Function) -> Any:
        self._stage = _STAGES.get(observer.subsystem or "", self._stage)
        self._pass = observer.passname
        use = Use(Switch(self._stage, observer.passname), _source(run))
        return self._rewrite(use, observer.gm.graph, lambda: apply(observer, run))

    def apply_step(
        self, tables: list[dict[Any, Any]], step: Function, *args: Any, **kwargs: Any
    ) -> Any:
        graph = args[0].graph if isinstance(args[0], fx.GraphModule) else args[0]
        use = Use(Switch(self._stage, step.__name__), _source(step), within=self._pass)
        entries = {
            node: (node.target, _described(node, table[node.target]))
            for node in graph.nodes
            for table in tables
            if node.target in table
        }
        with contextlib.ExitStack() as stack:
            for table in tables:
                kept = {
                    op: entry
                    for op, entry in table.items()
                    if _key(replace(use.switch, op=_op_name(op))) not in self._off
                }
                stack.enter_context(patch.dict(table, kept, clear=True))
            result = self._rewrite(use, graph, lambda: step(*args, **kwargs))
        left = set(graph.nodes)
        for node, (op, what) in entries.items():
            if node not in left or node.target is not op:
                self._note(replace(use, switch=replace(use.switch, op=_op_name(op)), takes=(what,)))
        return result

    def apply_pattern(
        self, apply: Function, entry: Any, match: Any, graph: fx.Graph, node: fx.Node
    ) -> None:
        function = getattr(entry, "handler", None)
        function = function or inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
        function = _unwrapped(function or entry.extra_check)
        use = Use(Switch(PATTERN, _pattern_name(function)), _source(function))
        self._rewrite(use, graph, lambda: apply(entry, match, graph, node))

    def decompose(self, handle: Function, mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        table = getattr(mode, "decomposition_table", None)
        table = vars(proxy_tensor)["CURRENT_DECOMPOSITION_TABLE"] if table is None else table
        switch = Switch(DECOMPOSITION, _op_name(op))
        if op not in table or _key(switch) in self._off:
            return NotImplemented
        is_first = _key(switch) not in self.uses
        # A decomposition is the same Python for every width of a type.
        kinds = {name.rpartition(" ")[2] for name in _types(tree_leaves((args, kwargs)))}
        use = Use(switch, _source(table[op]), tuple(kinds))
        self._note(use)
        before = _calls(mode.tracer.graph)
        result = handle(mode, op, args, kwargs)
        if result is not NotImplemented:
            self._note(replace(use, makes=tuple(_calls(mode.tracer.graph) - before)))
        elif is_first:
            del self.uses[_key(switch)]
        return result

    def lower(self, call: Function, graph: GraphLowering, op: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(op, torch._ops.OpOverload) or op in lowering.fallbacks:
            return call(graph, op, args, kwargs)
        node, name = graph.current_node, _op_name(op)
        values = [other.meta.get("val") for other in (*node.all_input_nodes, node)]
        source = _source(lowering.lowerings.get(op))
        use = Use(Switch(LOWERING, name), source, _types(values), call=_FALLBACK.format(name))
        self._note(replace(use, is_view=op.is_view))
        if op._schema.is_mutable:
            self._note(Use(INLINED_WRITES, _source(_find("lowering:mutate_to"))))
            if _key(INLINED_WRITES) in self._off:
                args = (args[0], *tree_map_only(ir.TensorBox, _stored, args[1:]))
        given, count = _primitives(tree_leaves((args, kwargs))), len(graph.operations)
        result = call(graph, op, args, kwargs)
        made = _primitives([*tree_leaves(result), *graph.operations[count:]])
        use = replace(use, makes=tuple(made - given - _OPERAND_PRIMITIVES))
        self.uses[_key(use.switch)] = _with_emitters(self._note(use), op, values)
        return result

    def _rewrite(self, use: Use, graph: fx.Graph, run: Callable[[], Any]) -> Any:
        key = _key(use.switch)
        if key in self._off:
            return None
        is_first, before, parts = key not in self.uses, _calls(graph), _parts(graph)
        self._note(use)  # now, so that it stands if the pass raises
        result = run()
        if _identities(parts) != _identities(now := _parts(graph)):
            after = _calls(graph)
            takes, makes = tuple(before - after), tuple(after - before)
            alters = () if takes else _altered(parts, now)
            self._note(replace(use, takes=takes, makes=makes, alters=alters))
        elif is_first:
            self.uses.pop(key, None)
        return result

    def _note(self, use: Use) -> Use:
        first = self.uses.get(_key(use.switch), use)
        both = {name: {*getattr(first, name), *getattr(use, name)} for name in _CHANGES}
        merged: dict[str, Any] = {name: tuple(sorted(ops)) for name, ops in both.items()}
        self.uses[_key(use.switch)] = replace(first, **merged)
        return self.uses[_key(use.switch)]


def _described(node: fx.Node, entry: Any) -> str:
    """Name a node's op and, if a pass would make it write in place, what it would write to.

    Each such case is checked by code of its own, and so can be a cause of its own.
    """
    name = _op_name(node.target)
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


def _with_emitters(use: Use, op: Any, values: list[Any]) -> Use:
    """Point a pointwise op's source at the code that prints its primitive.

    Most pointwise ops share one lowering, whose line would tell nothing.
    """
    own = set(use.makes) - {"to_dtype"}
    if len(own) != 1:
        return use
    (primitive,) = own
    tensors = (value for value in tree_leaves(values) if isinstance(value, torch.Tensor))
    if any(tensor.device.type != "cpu" for tensor in tensors):
        scalar, vector = _find(f"codegen.triton:TritonKernelOverrides.{primitive}"), None
    else:
        scalar = _find(f"codegen.cpp:CppOverrides.{primitive}")
        vector = _find(f"codegen.cpp:CppVecOverrides.{primitive}")
    name = getattr(_unwrapped(lowering.lowerings.get(op)), "__qualname__", "")
    source = _source(scalar) if name.startswith("make_pointwise.") else None
    return replace(use, source=source or use.source, vector_source=_source(vector))


def _stored(value: ir.TensorBox) -> Any:
    """A copy by eager's own kernel, which nothing can be fused with."""
    return lowering.fallback_handler(torch.ops.aten.clone.default, add_to_fallback_set=False)(value)


def _find(place: str) -> Any:
    """Look up a name in Inductor. None if this torch has it elsewhere."""
    try:
        return pkgutil.resolve_name(f"torch._inductor.{place}")
    except (ImportError, AttributeError):
        return None


def _key(switch: Switch) -> tuple[str, ...]:
    """Identify a switch. A pass that runs in two stages is one switch, off in both."""
    return "" if switch.stage in _STAGES.values() else switch.stage, switch.name, switch.op


def _pattern_name(function: Any) -> str:
    """Name a pattern's handler. A closure called `fn` is named after the function that made it."""
    *makers, name = getattr(function, "__qualname__", "unnamed").split(".<locals>.")
    return f"{makers[-1]}.{name}" if makers and name in ("fn", "<lambda>") else str(name)


def _op_name(op: Any) -> str:
    if isinstance(op, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return str(getattr(op, "overloadpacket", op))
    return str(getattr(op, "__name__", op))


def _calls(graph: fx.Graph) -> Counter[str]:
    return Counter(_op_name(node.target) for node in graph.nodes if node.op.startswith("call"))


def _parts(graph: fx.Graph) -> Parts:
    """Each node's target and operands. Compare them by identity: by value could add guards."""
    return {n: (n.target, n.args, n.kwargs, n.meta.get(_CLONED_OPERANDS)) for n in graph.nodes}


def _identities(parts: Parts) -> list[tuple[int, ...]]:
    return [tuple(map(id, (node, *own))) for node, own in parts.items()]


def _altered(before: Parts, after: Parts) -> tuple[str, ...]:
    kept = (node for node in after if node in before and node.op.startswith("call"))
    return tuple(_op_name(n.target) for n in kept if repr(before[n][1:]) != repr(after[n][1:]))


def _types(values: Iterable[Any]) -> tuple[str, ...]:
    """The classes of dtype among the values, such as "16-bit floats", that get their own code."""
    dtypes = {value.dtype for value in tree_leaves(list(values)) if isinstance(value, torch.Tensor)}
    return tuple(map(_type_class, dtypes))


def _type_class(dtype: torch.dtype) -> str:
    if dtype is torch.bool:
        return "bools"
    name = "floats" if dtype.is_floating_point else "ints"
    return f"{8 * dtype.itemsize}-bit {name}" if dtype.itemsize < torch.int32.itemsize else name


def _primitives(values: Iterable[Any]) -> set[str]:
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


def _unwrapped(function: Any) -> Any:
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    # Attention patterns with dropout are bound by a closure that only borrows their name.
    if inspect.isfunction(function) and function.__name__ != function.__code__.co_name:
        for held in inspect.getclosurevars(function).nonlocals.values():
            if isinstance(held, functools.partial):
                return _unwrapped(held)
    return function


def _source(function: Any) -> str | None:
    code = getattr(_unwrapped(function), "__code__", None)
    if code is None:
        return None
    path = code.co_filename.removeprefix(_TORCH_FOLDER)
    path = os.path.basename(path) if path == code.co_filename else f"torch/{path}"
    return f"{path}:{code.co_firstlineno}"
