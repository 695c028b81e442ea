"""One eager call as a line of ATen ops with their operands, from which pieces can be cut."""

from __future__ import annotations

import contextlib
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, fx

from dtfuzz.capture.copies import Copier, is_plain, tensors_in
from dtfuzz.capture.observe import Key, Subject, observe
from dtfuzz.capture.places import Place, current_place
from dtfuzz.capture.recorder import AtenCall, may_draw, recording, written_by
from dtfuzz.targets.private.pytree import tree_leaves, tree_map, tree_map_only


@dataclass(frozen=True, eq=False)
class Slot:
    """Where one tensor is held."""

    shape: tuple[int, ...]


@dataclass(eq=False)
class Held:
    """A tensor as one op found it. It becomes a copy only when something writes to the original."""

    tensor: Tensor


@dataclass(frozen=True, eq=False)
class TracedOp:
    func: Any
    arguments: tuple[Any, Any]  # with a Slot for each tensor
    results: Any  # likewise
    values: dict[Slot, Held]  # of its operands and results
    place: Place  # for a backward op, that of its forward op
    is_users: bool  # and not the making of an incoming gradient
    is_backward: bool

    @property
    def name(self) -> str:
        name: str = getattr(self.func, "overloadpacket", self.func).__name__
        return name if name.endswith("__") else name.removesuffix("_")

    @property
    def source(self) -> str | None:
        return self.place.source

    @property
    def is_view(self) -> bool:
        return getattr(self.func, "is_view", False) or self.name == "_unsafe_view"

    @property
    def computes(self) -> bool:
        return self.is_users and not self.is_view and "empty" not in self.name

    def spelling(self, result: Slot) -> str:
        """How it makes one of its results, but for the values of its tensors."""
        return repr((self.func, self.arguments, slots_in(self.results).index(result)))

    def operands_at(self, index: tuple[int, ...]) -> tuple[Any, ...]:
        """Of a pointwise op, at one element of its result."""
        shape = slots_in(self.results)[0].shape
        args, kwargs = self.arguments
        leaves = tree_leaves((args, {key: value for key, value in kwargs.items() if key != "out"}))
        return tuple(
            self.values[leaf].tensor.expand(shape)[index].item() if slots_in(leaf) else leaf
            for leaf in leaves
            if slots_in(leaf) or type(leaf) in (int, float)
        )


@dataclass(frozen=True)
class Piece:
    """Some ops as a function of their own, with the values that they met."""

    fn: fx.GraphModule
    arguments: tuple[Any, ...]


@dataclass
class Trace:
    steps: list[TracedOp] = field(default_factory=list)
    captured: set[Slot] = field(default_factory=set)  # reached other than through the arguments
    scalars: list[int | float] = field(default_factory=list)  # numbers among the arguments
    outputs: dict[Key, Slot] = field(default_factory=dict)
    refused: TracedOp | None = None  # the op that raised

    @cached_property
    def makers(self) -> dict[Slot, int]:
        return {slot: n for n, step in enumerate(self.steps) for slot in slots_in(step.results)}

    @cached_property
    def readers(self) -> dict[Slot, list[int]]:
        readers = defaultdict(list)
        for n, step in enumerate(self.steps):
            for slot in slots_in(step.arguments):
                readers[slot].append(n)
        return readers

    def feeding(self, position: int) -> list[int]:
        operands = slots_in(self.steps[position].arguments)
        return [self.makers[slot] for slot in operands if slot in self.makers]

    def fed_by(self, position: int) -> list[int]:
        return [n for slot in slots_in(self.steps[position].results) for n in self.readers[slot]]

    def around(self, position: int, radius: int) -> list[int]:
        """The steps up to `radius` ops before and after one, with the views between them."""
        found = {position}
        for neighbours in (self.feeding, self.fed_by):
            edge = [(position, 0)]
            while edge:
                at, distance = edge.pop(0)
                for n in set(neighbours(at)) - found:
                    further = distance + (not self.steps[n].is_view)
                    if (
                        further <= radius
                        and self.steps[n].is_backward == self.steps[at].is_backward
                    ):
                        found.add(n)
                        edge.append((n, further))
        return sorted(found)

    def piece(self, positions: Collection[int], apart: bool = False) -> Piece:
        """It returns the last step's results, then whatever else is of use outside it.

        Steps that are `apart` each have operands of their own, and all their results are returned.
        """
        builder, chosen = _Builder(self), set(positions)
        outputs: list[fx.Node] = []
        wanted = set(self.outputs.values())
        for n in sorted(chosen):
            step = self.steps[n]
            builder.add(step, fresh=apart)
            results = slots_in(step.results)
            used = [s for s in results if s in wanted or not chosen.issuperset(self.readers[s])]
            if apart:
                outputs += [builder.nodes[slot] for slot in results or slots_in(step.arguments)]
            elif n == max(chosen):
                outputs[:0] = [builder.nodes[slot] for slot in results]
            elif "empty" not in step.name:
                outputs += [builder.nodes[slot] for slot in used]
        return builder.finish(outputs)


def slots_in(tree: Any) -> list[Slot]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Slot)]


def trace(subject: Subject, arguments: tuple[Any, ...], passed: Any = None) -> Trace:
    """Tensors outside `passed`, by default all the arguments, count as captured."""
    recorder = _Listener(arguments if passed is None else passed)

    def forward(*args: Any) -> Any:
        recorder.in_forward = True
        try:
            return subject.fn(*args)
        finally:
            recorder.in_forward = False

    results = {}
    with contextlib.suppress(Exception), recording(recorder):
        results = observe(forward, arguments, subject.random_incoming_grad)
    tensors = {key: value for key, value in results.items() if isinstance(value, Tensor)}
    recorder.trace.outputs = {key: recorder.slot(value) for key, value in tensors.items()}
    return recorder.trace


class _Builder:
    def __init__(self, trace: Trace) -> None:
        self.nodes: dict[Slot, fx.Node] = {}
        self._trace, self._graph, self._root = trace, fx.Graph(), torch.nn.Module()
        self._copy = Copier()
        self._arguments: list[Any] = []
        self._numbers: dict[str, fx.Node] = {}
        self._first = self._graph.output(())  # placeholders go before it

    def add(self, step: TracedOp, fresh: bool) -> None:
        if fresh:
            self.nodes, self._copy = {}, Copier()
        args, kwargs = tree_map(lambda leaf: self._operand(leaf, step), step.arguments)
        node = self._graph.call_function(step.func, tuple(map(self._number, args)), kwargs)
        if isinstance(step.results, Slot):
            self.nodes[step.results] = node
            return
        for n, result in enumerate(step.results if isinstance(step.results, Sequence) else ()):
            if isinstance(result, Slot):
                self.nodes[result] = self._graph.call_function(operator.getitem, (node, n))

    def finish(self, outputs: list[fx.Node]) -> Piece:
        self._graph.erase_node(self._first)
        self._graph.output(tuple(outputs))
        return Piece(fx.GraphModule(self._root, self._graph), tuple(self._arguments))

    def _operand(self, leaf: Any, step: TracedOp) -> Any:
        if not isinstance(leaf, Slot):
            return leaf
        if leaf not in self.nodes:
            tensor = step.values[leaf].tensor
            tensor = self._copy(tensor) if is_plain(tensor) else tensor
            if leaf in self._trace.captured:
                name = f"c{len(self._root._buffers)}"
                self._root.register_buffer(name, tensor)
                self.nodes[leaf] = self._graph.get_attr(name)
            else:
                self.nodes[leaf] = self._argument(tensor)
        return self.nodes[leaf]

    def _number(self, value: Any) -> Any:
        """A number that equals an argument is taken to be it, so that it can turn symbolic."""
        if type(value) not in (int, float) or repr(value) not in map(repr, self._trace.scalars):
            return value
        if repr(value) not in self._numbers:
            self._numbers[repr(value)] = self._argument(value)
        return self._numbers[repr(value)]

    def _argument(self, value: Any) -> fx.Node:
        self._arguments.append(value)
        with self._graph.inserting_before(self._first):
            return self._graph.placeholder(f"x{len(self._arguments) - 1}")


def _window(tensor: Tensor) -> Hashable:
    if not is_plain(tensor):
        return id(tensor)
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.untyped_storage(), tensor.dtype, geometry


class _Listener:
    def __init__(self, passed: Any) -> None:
        scalars = [leaf for leaf in tree_leaves(passed) if type(leaf) in (int, float)]
        self.trace = Trace(scalars=scalars)
        self.in_forward = False
        self._passed = {t.untyped_storage() for t in tensors_in(passed) if is_plain(t)}
        self._slots: dict[Hashable, Slot] = {}
        self._held: dict[torch.UntypedStorage, list[Held]] = defaultdict(list)
        self._places: dict[int, Place] = {}  # by autograd sequence number

    def slot(self, tensor: Tensor) -> Slot:
        if _window(tensor) not in self._slots:
            slot = self._new_slot(tensor)
            if not is_plain(tensor) or tensor.untyped_storage() not in self._passed:
                self.trace.captured.add(slot)
        return self._slots[_window(tensor)]

    def __call__(self, call: AtenCall) -> Any:
        func, args, kwargs = call.func, call.args, call.kwargs
        node = torch._C._current_autograd_node()
        place = self._places.get(node._sequence_nr(), Place()) if node else current_place()
        # Autograd has already made this op's node, if it has one.
        self._places.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        roles = self.in_forward or node is not None, node is not None
        arguments = tree_map_only(Tensor, self.slot, (args, kwargs))
        values = {self.slot(tensor): self._hold(tensor) for tensor in tensors_in((args, kwargs))}
        named = _named(func, args, kwargs)
        self._save_from_writes(func, named)
        try:
            result = call.run()
        except Exception:
            self.trace.refused = TracedOp(func, arguments, None, values, place, *roles)
            raise
        if func is torch.ops.aten.lift_fresh.default or not (tensors_in(result) or result is None):
            return result
        results = tree_map_only(Tensor, self._new_slot, result)
        if not may_draw(func, named):  # a draw is kept as an operand of whatever reads it
            values |= {self.slot(tensor): self._hold(tensor) for tensor in tensors_in(result)}
            self.trace.steps.append(TracedOp(func, arguments, results, values, place, *roles))
        return result

    def _new_slot(self, tensor: Tensor) -> Slot:
        slot = self._slots[_window(tensor)] = Slot(tuple(tensor.shape))
        return slot

    def _hold(self, tensor: Tensor) -> Held:
        held = Held(tensor.detach())
        if is_plain(tensor):
            self._held[tensor.untyped_storage()].append(held)
        return held

    def _save_from_writes(self, func: Any, named: dict[str, Any]) -> None:
        written = [named.get(name) for name in written_by(func)]
        copy = Copier()
        for tensor in filter(is_plain, tensors_in(written)):
            for held in self._held.pop(tensor.untyped_storage(), ()):
                held.tensor = copy(held.tensor)


def _named(func: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    schema = func._schema.arguments if hasattr(func, "_schema") else ()
    defaults = {a.name: a.default_value for a in schema if a.has_default_value()}
    return defaults | dict(zip((a.name for a in schema), args, strict=False)) | kwargs
