"""Compile with some parts of the compiler turned off, and note which had a hand in the result.

Only what a program touches is worth turning off: the passes and patterns that changed its graph,
and the decompositions and lowerings that were called for it.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import torch
from torch import fx
from torch._C import DispatchKey
from torch._functorch._aot_autograd import runtime_wrappers
from torch._inductor import config, ir, lowering, pattern_matcher
from torch._inductor.fx_passes import joint_graph, post_grad, reinplace
from torch._inductor.graph import GraphLowering
from torch._subclasses.functional_tensor import FunctionalTensorMode
from torch.fx.experimental import proxy_tensor
from torch.fx.passes.graph_transform_observer import GraphTransformObserver
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from dtfuzz.results.switch import (
    DECOMPOSITION,
    FUNCTIONALISED,
    INLINED_WRITES,
    JOINT,
    LOWERING,
    MERGED_INPUTS,
    PATTERN,
    POST_GRAD,
    PRE_GRAD,
    WRITE_ORDER,
    Switch,
    Use,
)
from dtfuzz.targets import optimisations
from dtfuzz.targets.base import Function
from dtfuzz.targets.dynamo import failure_from
from dtfuzz.targets.hooks import around
from dtfuzz.targets.optimisations import find
from dtfuzz.targets.uses import (
    altered,
    calls_in,
    described,
    identities,
    op_name,
    parts_of,
    pattern_name,
    primitives,
    source_of,
    type_classes,
    unwrapped,
    with_emitters,
)

_STAGES = {"pre_grad_passes": PRE_GRAD, "joint_graph_passes": JOINT, "post_grad_passes": POST_GRAD}
# Steps that can be turned off apart from the pass that they are in, each with its tables of ops.
_STEPS: tuple[tuple[Any, str, tuple[str, ...]], ...] = (
    (joint_graph, "remove_no_ops", ()),
    (joint_graph, "remove_redundant_views", ()),
    (post_grad, "remove_noop_ops", ("noop_registry",)),
    (reinplace, "reinplace_inplaceable_ops_core", ("inplaceable_ops", "inplaceable_foreach_ops")),
)
_PATTERN_KINDS = ("GraphPatternEntry", "LoweringPatternEntry", "ReplacementPatternEntry")
_OPERAND_PRIMITIVES = {"load", "constant"}  # they tell only how an operand arrives
_FALLBACK = (  # the caches' keys do not cover it, so they would serve the wrong code again
    "from torch._inductor import config, lowering; config.force_disable_caches = True; "
    "lowering.make_fallback(torch.ops.{}, override_decomp=True)"
)
_CHANGES = ("takes", "makes", "alters")


@contextlib.contextmanager
def turned_off(switches: Collection[Switch], uses: list[Use]) -> Iterator[None]:
    """Compile with these parts turned off, and add to `uses` what each of the others did.

    The parts are listed in the order that they began, so a step comes after the pass that holds it.
    """
    hooks = _Hooks(switches)
    steps = (
        (
            module,
            name,
            functools.partial(hooks.apply_step, [getattr(module, t, {}) for t in tables]),
        )
        for module, name, tables in _STEPS
        if hasattr(module, name)
    )
    with (
        config.patch(force_disable_caches=True),
        optimisations.left_out(switches),
        _before_autograd(hooks),
        _in_eager(s for s in switches if s.stage in (DECOMPOSITION, LOWERING)),
        around(
            (GraphTransformObserver, "apply_gm_pass", hooks.apply_pass),
            (GraphTransformObserver, "apply_graph_pass", hooks.apply_pass),
            *steps,
            *((getattr(pattern_matcher, k), "apply", hooks.apply_pattern) for k in _PATTERN_KINDS),
            (proxy_tensor, "maybe_handle_decomp", hooks.decompose),
            (GraphLowering, "call_function", hooks.lower),
            (FunctionalTensorMode, "__torch_dispatch__", hooks.functionalise),
            (runtime_wrappers, "merge_view_inputs", hooks.merge_inputs),
        ),
    ):
        try:
            yield
        finally:
            uses += hooks.uses.values()
            uses += _optimisations()


@functools.cache
def warn_if_unfit() -> None:
    """Warn if the hooks do not fit this torch, since it would look as if no switch cures."""
    try:
        with turned_off((), []):
            torch.compile(lambda x: x @ x)(torch.ones(9, 9))  # which needs no kernel built
    except Exception as error:
        cause = failure_from(error)
        warnings.warn(f"no culprit can be named on this torch: {cause}", stacklevel=1)


@functools.cache
def _optimisations() -> list[Use]:
    return [
        Use(
            switch,
            source_of(find(row.place)),
            setting=row.setting,
            is_optimisation=True,
            is_narrow=row.is_narrow,
        )
        for switch, row in optimisations.TABLE.items()
        if row.exists
    ]


@contextlib.contextmanager
def _before_autograd(hooks: _Hooks) -> Iterator[None]:
    """Some ops are decomposed by Python's dispatcher, before any table of a back end is read."""
    try:
        for op, key, decomposition in _early_decompositions():
            del op.py_kernels[key]
            if hooked := hooks.early(op, decomposition):
                op.py_kernels[key] = hooked
            op._dispatch_cache.clear()
        yield
    finally:
        for op, key, decomposition in _early_decompositions():
            op.py_kernels[key] = decomposition
            op._dispatch_cache.clear()


@functools.cache
def _early_decompositions() -> list[tuple[Any, DispatchKey, Function]]:
    packets = [getattr(torch.ops.aten, name) for name in list(torch.ops.aten)]
    ops = (getattr(packet, name) for packet in packets for name in list(packet))
    keys = (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd)
    return [(op, key, op.py_kernels[key]) for op in ops for key in keys if key in op.py_kernels]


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
        self._views: Any = WeakIdKeyDictionary()  # the ops that each view was made by
        self.uses: dict[tuple[str, ...], Use] = {}

    def early(self, op: Any, decomposition: Function) -> Function | None:
        """The decomposition, made to note its use. None if it is turned off."""
        switch = Switch(DECOMPOSITION, op_name(op))

        def noting(*args: Any, **kwargs: Any) -> Any:
            result = decomposition(*args, **kwargs)
            if result is not NotImplemented:
                self._note(Use(switch, source_of(decomposition), _kinds(args, kwargs)))
            return result

        return None if _key(switch) in self._off else noting

    def functionalise(
        self, dispatch: Function, mode: Any, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        has_lead = isinstance(op, torch._ops.OpOverload) and args and torch.is_tensor(args[0])
        views = self._views.get(args[0], ()) if has_lead else ()
        if isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable:
            self._note(Use(FUNCTIONALISED, source_of(dispatch), views))
        result = dispatch(mode, op, types, args, kwargs)
        for view in tree_leaves(result) if has_lead and op.is_view else ():
            self._views[view] = (*views, op_name(op))
        return result

    def merge_inputs(self, merge: Function, *args: Any, **kwargs: Any) -> Any:
        *_, bases = result = merge(*args, **kwargs)
        if bases is not None:
            self._note(Use(MERGED_INPUTS, source_of(merge)))
        return result

    def apply_pass(self, apply: Function, observer: GraphTransformObserver, run: Function) -> Any:
        self._stage = _STAGES.get(observer.subsystem or "", self._stage)
        self._pass = observer.passname
        use = Use(Switch(self._stage, observer.passname), source_of(run))
        return self._rewrite(use, observer.gm.graph, lambda: apply(observer, run))

    def apply_step(
        self, tables: list[dict[Any, Any]], step: Function, *args: Any, **kwargs: Any
    ) -> Any:
        graph = args[0].graph if isinstance(args[0], fx.GraphModule) else args[0]
        use = Use(Switch(self._stage, step.__name__), source_of(step), within=self._pass)
        entries = {
            node: (node.target, described(node, table[node.target]))
            for node in graph.nodes
            for table in tables
            if node.target in table
        }
        with contextlib.ExitStack() as stack:
            for table in tables:
                kept = {
                    op: entry
                    for op, entry in table.items()
                    if _key(replace(use.switch, op=op_name(op))) not in self._off
                }
                stack.enter_context(patch.dict(table, kept, clear=True))
            result = self._rewrite(use, graph, lambda: step(*args, **kwargs))
        left = set(graph.nodes)
        for node, (op, what) in entries.items():
            if node not in left or node.target is not op:
                self._note(replace(use, switch=replace(use.switch, op=op_name(op)), takes=(what,)))
        return result

    def apply_pattern(
        self, apply: Function, entry: Any, match: Any, graph: fx.Graph, node: fx.Node
    ) -> None:
        function = getattr(entry, "handler", None)
        function = function or inspect.getclosurevars(entry.extra_check).nonlocals.get("search_fn")
        function = unwrapped(function or entry.extra_check)
        use = Use(Switch(PATTERN, pattern_name(function)), source_of(function))
        self._rewrite(use, graph, lambda: apply(entry, match, graph, node))

    def decompose(self, handle: Function, mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        table = getattr(mode, "decomposition_table", None)
        table = vars(proxy_tensor)["CURRENT_DECOMPOSITION_TABLE"] if table is None else table
        switch = Switch(DECOMPOSITION, op_name(op))
        if op not in table or _key(switch) in self._off:
            return NotImplemented
        is_first = _key(switch) not in self.uses
        use = Use(switch, source_of(table[op]), _kinds(args, kwargs))
        self._note(use)
        before = calls_in(mode.tracer.graph)
        result = handle(mode, op, args, kwargs)
        if result is not NotImplemented:
            self._note(replace(use, makes=tuple(calls_in(mode.tracer.graph) - before)))
        elif is_first:
            del self.uses[_key(switch)]
        return result

    def lower(self, call: Function, graph: GraphLowering, op: Any, args: Any, kwargs: Any) -> Any:
        if isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable:
            place = find("_inductor.scheduler:Scheduler.compute_dependencies")
            self._note(Use(WRITE_ORDER, source_of(place)))
        if not isinstance(op, torch._ops.OpOverload) or op in lowering.fallbacks:
            return call(graph, op, args, kwargs)
        node, name = graph.current_node, op_name(op)
        values = [other.meta.get("val") for other in (*node.all_input_nodes, node)]
        source = source_of(lowering.lowerings.get(op))
        use = Use(Switch(LOWERING, name), source, type_classes(values), call=_FALLBACK.format(name))
        self._note(replace(use, is_view=op.is_view))
        if op._schema.is_mutable:
            self._note(Use(INLINED_WRITES, source_of(find("_inductor.lowering:mutate_to"))))
            if _key(INLINED_WRITES) in self._off:
                args = (args[0], *tree_map_only(ir.TensorBox, _stored, args[1:]))
        given, count = primitives(tree_leaves((args, kwargs))), len(graph.operations)
        result = call(graph, op, args, kwargs)
        made = primitives([*tree_leaves(result), *graph.operations[count:]])
        use = replace(use, makes=tuple(made - given - _OPERAND_PRIMITIVES))
        self.uses[_key(use.switch)] = with_emitters(self._note(use), op, values)
        return result

    def _rewrite(self, use: Use, graph: fx.Graph, run: Callable[[], Any]) -> Any:
        key = _key(use.switch)
        if key in self._off:
            return None
        is_first, before, parts = key not in self.uses, calls_in(graph), parts_of(graph)
        self._note(use)  # now, so that it stands if the pass raises
        result = run()
        if identities(parts) != identities(now := parts_of(graph)):
            after = calls_in(graph)
            takes, makes = tuple(before - after), tuple(after - before)
            alters = () if takes else altered(parts, now)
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


def _kinds(args: Any, kwargs: Any) -> tuple[str, ...]:
    """A decomposition is the same Python for every width of a type."""
    return tuple({name.rpartition(" ")[2] for name in type_classes(tree_leaves((args, kwargs)))})


def _stored(value: ir.TensorBox) -> Any:
    """A copy by eager's own kernel, which nothing can be fused with."""
    return lowering.fallback_handler(torch.ops.aten.clone.default, add_to_fallback_set=False)(value)


def _key(switch: Switch) -> tuple[str, ...]:
    """Identify a switch. A pass that runs in two stages is one switch, off in both."""
    return "" if switch.stage in _STAGES.values() else switch.stage, switch.name, switch.op
