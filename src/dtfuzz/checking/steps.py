"""One eager call as a line of ATen ops, forward and backward, of which any prefix can be run."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from dtfuzz.capture.calls import tensors_in
from dtfuzz.capture.loading import current_line
from dtfuzz.capture.observe import Key, Subject, observe
from dtfuzz.capture.repeatable import Copier
from dtfuzz.oracle.bounds import BOUNDS
from dtfuzz.oracle.tape import kernel_of


@dataclass(frozen=True, eq=False)
class Slot:
    """Where one tensor is held."""

    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TracedOp:
    func: Any
    arguments: tuple[Any, Any]  # with a Slot for each tensor
    results: Any  # likewise
    source: str | None  # for a backward op, the line of its forward op
    is_users: bool  # and not the making of an incoming gradient

    @property
    def name(self) -> str:
        name: str = self.func.overloadpacket.__name__
        return name if name.endswith("__") else name.removesuffix("_")

    @property
    def kernel_name(self) -> str:
        return kernel_of(self.name, self.arguments[1])

    @property
    def computes(self) -> bool:
        return self.is_users and not self.func.is_view and "empty" not in self.name

    @property
    def is_pointwise(self) -> bool:
        bound = BOUNDS.get(self.name)
        return bound.pointwise if bound else torch.Tag.pointwise in self.func.tags


@dataclass
class Line:
    steps: list[TracedOp] = field(default_factory=list)
    inputs: dict[Slot, Tensor] = field(default_factory=dict)
    captured: dict[Slot, Tensor] = field(default_factory=dict)
    scalars: list[int | float] = field(default_factory=list)  # numbers among the arguments
    outputs: dict[Key, Slot] = field(default_factory=dict)
    refused: TracedOp | None = None  # the op that raised

    def alive_after(self, count: int) -> list[Slot]:
        """The last step's results, then what else the first `count` steps make for later use."""
        later = {*self.outputs.values(), *slots_in([step.arguments for step in self.steps[count:]])}
        made = slots_in(
            [step.results for step in self.steps[: count - 1] if "empty" not in step.name]
        )
        return [*slots_in(self.steps[count - 1].results), *(slot for slot in made if slot in later)]

    def prefix(
        self, count: int, outputs: Sequence[Slot]
    ) -> tuple[torch.nn.Module, tuple[Any, ...]]:
        """A module that runs the first `count` steps, and its arguments."""
        copy, root, graph = Copier(), torch.nn.Module(), torch.fx.Graph()
        nodes = {slot: graph.placeholder(f"x{n}") for n, slot in enumerate(self.inputs)}
        # A number that equals an argument is taken to be it, so that it can still turn symbolic.
        numbers = {repr(v): graph.placeholder(f"s{n}") for n, v in enumerate(self.scalars)}
        for n, (slot, tensor) in enumerate(self.captured.items()):
            root.register_buffer(f"c{n}", copy(tensor))
            nodes[slot] = graph.get_attr(f"c{n}")

        def node_of(leaf: Any) -> Any:
            return nodes[leaf] if isinstance(leaf, Slot) else leaf

        for step in self.steps[:count]:
            args, kwargs = tree_map(node_of, step.arguments)
            args = tuple(numbers.get(repr(a), a) if type(a) in (int, float) else a for a in args)
            node = graph.call_function(step.func, args, kwargs)
            if isinstance(step.results, Slot):
                nodes[step.results] = node
                continue
            for n, result in enumerate(step.results or ()):
                if isinstance(result, Slot):
                    nodes[result] = graph.call_function(operator.getitem, (node, n))
        graph.output(tuple(nodes[slot] for slot in outputs))
        return torch.fx.GraphModule(root, graph), (*map(copy, self.inputs.values()), *self.scalars)


def slots_in(tree: Any) -> list[Slot]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Slot)]


def record(subject: Subject, input_set: int) -> Line:
    """The subject's arguments are positional ones, keyword ones, and captured tensors."""
    arguments = subject.arguments(input_set)
    recorder = _Recorder(arguments[:2])

    def forward(*args: Any) -> Any:
        recorder.in_forward = True
        try:
            return subject.fn(*args)
        finally:
            recorder.in_forward = False

    results = {}
    with contextlib.suppress(Exception), recorder:
        results = observe(forward, arguments, subject.random_incoming_grad)
    recorder.line.outputs = {k: recorder.slot(v) for k, v in results.items() if torch.is_tensor(v)}
    return recorder.line


def _window(tensor: Tensor) -> Hashable:
    geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.untyped_storage(), tensor.dtype, geometry


class _Recorder(TorchDispatchMode):
    def __init__(self, arguments: Any) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        scalars = [leaf for leaf in tree_leaves(arguments) if type(leaf) in (int, float)]
        self.line = Line(scalars=scalars)
        self.in_forward = False
        self._arguments = {tensor.untyped_storage() for tensor in tensors_in(arguments)}
        self._slots: dict[Hashable, Slot] = {}
        self._copy = Copier()
        self._sources: dict[int, str | None] = {}  # by autograd sequence number

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def slot(self, tensor: Tensor) -> Slot:
        if _window(tensor) not in self._slots:
            passed = tensor.untyped_storage() in self._arguments
            held = self.line.inputs if passed else self.line.captured
            held[self._new_slot(tensor)] = self._copy(tensor)
        return self._slots[_window(tensor)]

    def _new_slot(self, tensor: Tensor) -> Slot:
        slot = self._slots[_window(tensor)] = Slot(tuple(tensor.shape))
        return slot

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        node = torch._C._current_autograd_node()
        source = self._sources.get(node._sequence_nr()) if node else current_line()
        # Autograd has already made this op's node, if it has one.
        self._sources.setdefault(torch.autograd._get_sequence_nr() - 1, source)
        is_users = self.in_forward or node is not None
        arguments = tree_map_only(Tensor, self.slot, (args, kwargs))
        try:
            result = func(*args, **kwargs)
        except Exception:
            self.line.refused = TracedOp(func, arguments, None, source, is_users)
            raise
        if torch.Tag.nondeterministic_seeded in func.tags and self._drew(func, args, kwargs):
            for tensor in tensors_in(result):
                self.line.inputs[self._new_slot(tensor)] = tensor.clone()
        elif func is not torch.ops.aten.lift_fresh.default and (
            tensors_in(result) or result is None
        ):
            results = tree_map_only(Tensor, self._new_slot, result)
            self.line.steps.append(TracedOp(func, arguments, results, source, is_users))
        return result

    @staticmethod
    def _drew(func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
        named = dict(zip((a.name for a in func._schema.arguments), args, strict=False)) | kwargs
        has_dropout = any(a.name == "dropout_p" for a in func._schema.arguments)
        return bool(named.get("dropout_p") if has_dropout else named.get("training", True))
