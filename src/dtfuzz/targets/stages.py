"""Keep a runnable copy of a graph each time that one of Inductor's passes changes it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import fx
from torch._inductor import compile_fx
from torch._inductor.pattern_matcher import LoweringPatternEntry, Match
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.fx.passes.graph_transform_observer import GraphTransformObserver
from torch.utils._pytree import tree_leaves

from dtfuzz.capture.places import interpret
from dtfuzz.capture.recording import Rewrite
from dtfuzz.targets.base import Function
from dtfuzz.targets.hooks import around

_STAGES = {
    "_recursive_pre_grad_passes": "pre-grad",
    "_recursive_joint_graph_passes": "joint",
    "_recursive_post_grad_passes": "post-grad",
}
# From here on passes write in place, and a node's name no longer stands for one value.
_FIRST_MUTATING_PASS = "reinplace_inplaceable_ops"
_UNNAMED = "an unnamed pass"
# A pattern may replace nodes with a call that only Inductor can run. These run the nodes instead.
_stand_ins: WeakKeyDictionary[Any, Function] = WeakKeyDictionary()


def _random(size: list[int], seed: torch.Tensor, mode: str, **_: Any) -> Any:
    return getattr(torch, mode)(size, dtype=torch.float32, device=seed.device)


def _randint(low: int, high: int, size: list[int], seed: torch.Tensor) -> torch.Tensor:
    return torch.randint(low, high, size, device=seed.device)


_IN_ATEN: dict[str, Function] = {
    "aten::view": torch.ops.aten.reshape.default,  # Inductor chooses strides of its own
    "prims::inductor_random": _random,
    "prims::inductor_randint": _randint,
}


@dataclass
class History:
    """The rewrites of the graph that is being compiled."""

    rewrites: list[Rewrite] = field(default_factory=list)
    functional: fx.GraphModule | None = None  # the last form before passes write in place


def snapshot(module: fx.GraphModule) -> fx.GraphModule:
    """Copy a graph in sorted order, since a pass may leave a node after its reader."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}

    def copy(node: fx.Node) -> fx.Node:
        if node not in copies:
            twin = copies[node] = graph.node_copy(node, copy)
            if isinstance(node.target, torch._ops.OpOverload):
                twin.target = _IN_ATEN.get(node.target.name(), node.target)
            elif getattr(node.target, "_inductor_lowering_function", False):
                twin.target = _stand_ins.get(node.target, node.target)
        return copies[node]

    for node in module.graph.nodes:
        copy(node)
    return _LazyGraphModule(module, graph)


def keeping(history: History) -> AbstractContextManager[None]:
    follower = _Follower(history)
    return around(
        *((compile_fx, name, partial(follower.stage_hook, s)) for name, s in _STAGES.items()),
        (GraphTransformObserver, "apply_gm_pass", follower.pass_hook),
        (GraphTransformObserver, "apply_graph_pass", follower.pass_hook),
        (LoweringPatternEntry, "apply", _with_stand_in),
    )


class _Follower:
    def __init__(self, history: History) -> None:
        self._history = history
        self._stage: str | None = None
        self._module: fx.GraphModule | None = None
        self._last: fx.GraphModule | None = None
        self._parts: list[object] = []

    def stage_hook(
        self, stage: str, run: Function, module: fx.GraphModule, *args: Any, **kwargs: Any
    ) -> Any:
        if self._stage is not None:  # the body of a loop or a branch
            return run(module, *args, **kwargs)
        self._stage, self._module, self._last = stage, module, None
        try:
            self._note(module, _UNNAMED)
            result = run(module, *args, **kwargs)
            if self._module is not None:
                self._finish(result or module)
            return result
        finally:
            self._stage = self._module = self._last = None
            self._parts = []

    def pass_hook(
        self, apply: Function, observer: GraphTransformObserver, *args: Any, **kwargs: Any
    ) -> Any:
        if observer.gm is self._module and observer.passname == _FIRST_MUTATING_PASS:
            self._finish(observer.gm)
        if observer.gm is not self._module:
            return apply(observer, *args, **kwargs)
        self._note(observer.gm, _UNNAMED)
        result = apply(observer, *args, **kwargs)
        self._note(observer.gm, observer.passname)
        return result

    def _finish(self, module: fx.GraphModule) -> None:
        self._note(module, _UNNAMED)
        self._history.functional, self._module = self._last, None

    def _note(self, module: fx.GraphModule, name: str) -> None:
        # Changing a node replaces these objects. Comparing them by value could add guards.
        parts = [part for n in module.graph.nodes for part in (n, n.target, n.args, n.kwargs)]
        if self._last is not None and list(map(id, parts)) == list(map(id, self._parts)):
            return
        before, self._last, self._parts = self._last, snapshot(module), parts
        if before is not None:
            assert self._stage
            self._history.rewrites.append(Rewrite(self._stage, name, before, self._last))


def _with_stand_in(
    apply: Function, entry: LoweringPatternEntry, match: Match, graph: fx.Graph, node: fx.Node
) -> None:
    stand_in, following = _matched_nodes(match, node), node.next
    apply(entry, match, graph, node)
    if stand_in is not None:
        _stand_ins[following.prev.target] = stand_in


def _matched_nodes(match: Match, last: fx.Node) -> Function | None:
    """Make a function of the matched nodes. None if they read more than the pattern passes on."""
    graph = fx.Graph()
    copies: dict[fx.Node, fx.Node] = {}
    for n, leaf in enumerate(tree_leaves((list(match.args), dict(match.kwargs)))):
        placeholder = graph.placeholder(f"x{n}")
        if isinstance(leaf, fx.Node):
            copies[leaf] = placeholder
    for node in sorted(set(match.nodes) - set(copies)):
        if not all(operand in copies for operand in node.all_input_nodes):
            return None
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(copies[last])
    module = _LazyGraphModule(torch.nn.Module(), graph)

    def matched_pattern(*args: Any, **kwargs: Any) -> Any:
        return interpret(module, *tree_leaves((list(args), kwargs)))

    return matched_pattern
