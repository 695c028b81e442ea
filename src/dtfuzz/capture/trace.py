"""The trace of one eager call: its ATen calls in order, and which values flow between them.

A `Slot` is a value: what an op left in one view of a storage, or what the call found there. An op
that writes in place makes a new slot for the same view. A trace can be turned into a whole
`Program` (`program.py`), or cut into pieces that run on the very values that they met.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, fx

from dtfuzz.capture.copies import Copier, is_plain, tensors_in
from dtfuzz.capture.observe import Key, Subject, observe
from dtfuzz.capture.places import Place, current_place
from dtfuzz.capture.recorder import STATISTICS, AtenCall, may_draw, recording
from dtfuzz.capture.storages import Snapshot, Storages
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves, tree_map, tree_map_only


@dataclass(frozen=True, eq=False)
class Slot:
    """One value of a tensor. Two slots are the same only if they are one object."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TracedOp:
    call: AtenCall  # with the real tensors, which may have changed since
    returned: Any  # likewise; None if it raised
    arguments: tuple[Any, Any]  # the call's args and kwargs, with a Slot for each tensor
    results: Any  # what it returned, likewise
    values: dict[Slot, Snapshot]  # of its operands and results, if the trace keeps values
    place: Place  # for a backward op, that of its forward op
    is_users: bool  # and not the making of an incoming gradient
    no_grad: bool
    is_idle: bool  # it hands back its operand's value: see `_is_idle`

    @property
    def func(self) -> Any:
        return self.call.func

    @property
    def is_backward(self) -> bool:
        return self.call.backward

    @property
    def name(self) -> str:
        return self.call.name if self.call.name.endswith("__") else self.call.name.removesuffix("_")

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
    calls: list[TracedOp] = field(default_factory=list)  # every call that returned
    # The calls that pieces are made of. A draw is left out, and so is an operand of its readers.
    steps: list[TracedOp] = field(default_factory=list)
    storages: Storages = field(default_factory=Storages)
    captured: set[Slot] = field(default_factory=set)  # reached other than through the arguments
    scalars: list[int | float] = field(default_factory=list)  # numbers among the arguments
    outputs: dict[Key, Slot] = field(default_factory=dict)
    refused: TracedOp | None = None  # the last op that raised
    refusal: Exception | None = None  # what it raised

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
                    is_same_pass = self.steps[n].is_backward == self.steps[at].is_backward
                    if further <= radius and is_same_pass:
                        found.add(n)
                        edge.append((n, further))
        return sorted(found)

    def piece(self, positions: Collection[int], apart: bool = False) -> Piece:
        """It returns the last step's results, then whatever else is of use outside it.

        Steps that are `apart` each have operands of their own, and all their results are returned.
        """
        builder, chosen = _PieceBuilder(self), set(positions)
        outputs: list[fx.Node] = []
        wanted = set(self.outputs.values())
        for n in sorted(chosen):
            step = self.steps[n]
            builder.add(step, fresh=apart)
            results = slots_in(step.results)
            used = [s for s in results if s in wanted or not chosen.issuperset(self.readers[s])]
            if apart:
                outputs += [builder.nodes[slot] for slot in results]
            elif n == max(chosen):
                outputs[:0] = [builder.nodes[slot] for slot in results]
            elif "empty" not in step.name:
                outputs += [builder.nodes[slot] for slot in used]
        return builder.finish(outputs)


def slots_in(tree: Any) -> list[Slot]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Slot)]


def trace(subject: Subject, arguments: tuple[Any, ...], passed: Any = None) -> Trace:
    """Trace a call and its backward pass, up to any error.

    Tensors outside `passed`, by default all the arguments, count as captured.
    """
    tracer = Tracer(arguments if passed is None else passed)

    def forward(*args: Any) -> Any:
        tracer.in_forward = True
        try:
            return subject.fn(*args)
        finally:
            tracer.in_forward = False

    results = {}
    with contextlib.suppress(Exception), recording(tracer):
        results = observe(forward, arguments, subject.random_incoming_grad)
    tensors = {key: value for key, value in results.items() if isinstance(value, Tensor)}
    tracer.trace.outputs = {key: tracer.slot(value) for key, value in tensors.items()}
    return tracer.trace


class _PieceBuilder:
    """Writes steps into an fx graph. An operand that no step in it made becomes an input."""

    def __init__(self, trace: Trace) -> None:
        self.nodes: dict[Slot, fx.Node] = {}
        self._trace, self._graph, self._root = trace, fx.Graph(), torch.nn.Module()
        self._copy, self._buffers = Copier(), itertools.count()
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
                name = f"c{next(self._buffers)}"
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


class Tracer:
    """The listener that builds a trace."""

    def __init__(self, passed: Any, keeps_values: bool = True) -> None:
        """`keeps_values` costs a copy of a storage at each write, and also notes each op's module.

        Without it, only the tensors that no op made are kept as they were.
        """
        self.trace = Trace(scalars=[n for n in tree_leaves(passed) if type(n) in (int, float)])
        self.in_forward = False
        self._keeps_values, self._storages = keeps_values, self.trace.storages
        self._passed = {self._storages.view(t).storage for t in tensors_in(passed) if is_plain(t)}
        self._made: set[int] = set()  # by identity; the trace keeps these tensors alive
        self._slots: dict[Hashable, Slot] = {}
        self._places: dict[int, Place] = {}  # by autograd's sequence number

    def slot(self, tensor: Tensor) -> Slot:
        """The value that `tensor` holds now."""
        if id(tensor) not in self._made:
            self._storages.first_seen(tensor)
        if (slot := self._slots.get(self._key(tensor))) is None:
            slot = self._new_slot(tensor)
            if not is_plain(tensor) or self._storages.number(tensor) not in self._passed:
                self.trace.captured.add(slot)
        return slot

    def __call__(self, call: AtenCall) -> Any:
        arguments = tree_map_only(Tensor, self.slot, (call.args, call.kwargs))
        op = TracedOp(
            call,
            returned=None,
            arguments=arguments,
            results=None,
            values=self._values(arguments, call.tensors),
            place=self._place(call),
            is_users=self.in_forward or call.backward,
            no_grad=not torch.is_grad_enabled(),
            is_idle=_is_idle(call),
        )
        named = call.named
        statistics = [named[name] for name in STATISTICS if named.get(name) is not None]
        if written := [*call.written, *statistics]:
            self._storages.before_write(written)
        try:
            returned = call.run()
        except Exception as error:
            self.trace.refused, self.trace.refusal = op, error
            raise
        made = tensors_in(returned)
        self._made.update(map(id, made))
        results = tree_map_only(Tensor, self.slot if op.is_idle else self._new_slot, returned)
        op = replace(op, returned=returned, results=results)
        self.trace.calls.append(op)
        is_left_out = op.is_idle or call.is_on_meta or may_draw(call.func, named)
        if (made or returned is None) and not is_left_out:
            op.values.update(self._values(results, made))
            self.trace.steps.append(op)
        return returned

    def _key(self, tensor: Tensor) -> Hashable:
        return self._storages.view(tensor) if is_plain(tensor) else id(tensor)

    def _new_slot(self, tensor: Tensor) -> Slot:
        slot = self._slots[self._key(tensor)] = Slot(tuple(tensor.shape))
        return slot

    def _values(self, slots: Any, tensors: list[Tensor]) -> dict[Slot, Snapshot]:
        if not self._keeps_values:
            return {}
        return dict(zip(slots_in(slots), map(self._storages.snapshot, tensors), strict=True))

    def _place(self, call: AtenCall) -> Place:
        if not self._keeps_values:
            return Place(call.source)
        node = dispatch.backward_node_number()
        place = current_place() if node is None else self._places.get(node, Place())
        # Autograd has already made this op's node, if it has one.
        self._places.setdefault(dispatch.next_node_number() - 1, place)
        return place


def _is_idle(call: AtenCall) -> bool:
    """`torch.tensor(...)` ends in a `lift_fresh`, and a factory in a `detach`, that do nothing."""
    if call.func is torch.ops.aten.detach.default:
        return not call.args[0].requires_grad
    return call.func is torch.ops.aten.lift_fresh.default
