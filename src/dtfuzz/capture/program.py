"""Capture one call of any function or module as a program, with a node for each ATen call.

The program holds the path that this call took: Python's branches and loops are unrolled, and what
it read from tensors is a constant.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dtfuzz.capture import lifting
from dtfuzz.capture.copies import tensors_in
from dtfuzz.capture.files import BadFile
from dtfuzz.capture.recorder import AtenCall, recording
from dtfuzz.capture.tensors import Inputs, with_domains
from dtfuzz.capture.trace import Slot, Trace, TracedOp, Tracer, slots_in
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    DEVICE,
    MAX_CHAIN,
    Form,
    GradMode,
    Group,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Symbol,
)
from dtfuzz.program.validate import MAX_NODES
from dtfuzz.targets.private import dispatch
from dtfuzz.targets.private.pytree import tree_leaves

aten = torch.ops.aten
_TAKES_NUMBER = frozenset({"Tensor", "number", "float", "Optional[number]", "Optional[float]"})
_IMPLIED = (("layout", torch.strided), ("pin_memory", False))  # keywords that say nothing


def capture(
    fn: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    keep_arguments: bool = False,
    on_return: Callable[[Any], None] = lambda returned: None,
) -> Program:
    """Call `fn` once, in eager. Raises BadFile if a program cannot hold what it does.

    Whatever requires grad does so in the program too. Where autograd could not redo the backward
    pass (the function runs one itself, or has a custom one), its ops are nodes and the gradients
    are outputs. With `keep_arguments`, the program takes every leaf of the arguments, used or not.
    """
    leaves = tree_leaves((args, kwargs or {}))
    tracer = Tracer(leaves, keeps_values=False)
    trace = tracer.trace
    converter = _Converter(Inputs(fn, leaves, trace.storages))
    grad_mode = GradMode.ENABLED if torch.is_grad_enabled() else GradMode.NO_GRAD

    def listener(call: AtenCall) -> Any:
        if call.is_higher_order:
            raise BadFile(f"a program cannot hold {call.func.name()}, which takes functions")
        if len(trace.calls) >= MAX_NODES:
            raise BadFile(f"it makes over {MAX_NODES:,} ATen calls")
        return tracer(call)

    def on_read(tensor: torch.Tensor) -> None:
        trace.storages.before_write([tensor])  # what `numpy()` returns can be written to

    with _WrittenOut(), recording(listener, on_read):
        try:
            on_return(result := fn(*args, **(kwargs or {})))
        except Exception as error:
            if error is not trace.refusal:
                raise
            returned = None
        else:
            returned = [*tensors_in(result), *_gradients(trace, tensors_in(result))]
    for op in trace.calls:
        converter.add(op)
    if returned is None:  # a compiler should refuse that last call too
        assert trace.refused
        outputs = [converter.add_refused(trace.refused)]
    else:
        outputs = [converter.name_of(tensor, tracer.slot(tensor)) for tensor in returned]
    program = converter.program(tuple(dict.fromkeys(outputs)), grad_mode)
    pruned = edit.prune(program)
    if len(pruned.nodes) <= MAX_CHAIN:
        real = {name: made for name, made in converter.calls.items() if not _has_complex(made[0])}
        pruned = lifting.lifted(pruned, real)
    if keep_arguments:
        names = {item.name for item in program.inputs}
        made = [item for item in pruned.inputs if item.name not in names]
        pruned = replace(pruned, inputs=(*program.inputs, *made))
    pruned = with_domains(pruned)
    # Mutated arguments are written back in their order, so a bug may depend on it.
    return pruned if keep_arguments else edit.tidy(pruned, keep_order=True)


def _gradients(trace: Trace, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """None, unless the backward pass has to be part of the program."""
    leaves = trace.storages.learning()
    if any(op.is_backward for op in trace.calls):
        return tensors_in([leaf.grad for leaf in leaves if leaf.is_leaf])
    custom = torch.autograd.function.BackwardCFunction
    roots = [output for output in outputs if output.requires_grad]
    made = tensors_in([op.returned for op in trace.calls]) if roots else []
    if not any(isinstance(tensor.grad_fn, custom) for tensor in made):
        return []
    ones = [torch.ones_like(root) for root in roots]
    return tensors_in(torch.autograd.grad(roots, leaves, ones, True, allow_unused=True))


def _has_complex(call: AtenCall) -> bool:
    return any(isinstance(leaf, complex) for leaf in tree_leaves((call.args, call.kwargs)))


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


class _WrittenOut(TorchFunctionMode):
    """A program holds no functions, so `flex_attention` runs as its plain ops."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.higher_order.flex_attention:
            func = func.py_kernels[torch.DispatchKey.CompositeExplicitAutograd]
        return func(*args, **(kwargs or {}))


class _Converter:
    """Turns the calls of a trace into nodes.

    It names tensors by their identity, since autograd tells apart two that share one view.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.calls: dict[str, tuple[AtenCall, Any]] = {}  # by node, each with what it returned
        self._inputs, self._names = inputs, inputs.names
        self._nodes: list[Node] = []
        self._made: dict[Slot, str] = {}
        self._parts = itertools.count()

    def add(self, op: TracedOp) -> None:
        call, returned = op.call, op.returned
        if call.func is aten.is_same_size.default or any(t.is_meta for t in call.tensors):
            return  # autograd's bookkeeping
        if op.is_idle and call.func is aten.detach.default:
            names: Sequence[str] = [self.name_of(call.args[0], op.results)]
        else:
            node = self._constant(op) if op.is_idle else self._node(op)
            if isinstance(returned, tuple | list):
                if any(isinstance(item, tuple | list) for item in returned):
                    raise BadFile(f"a program cannot hold {call.func}, which returns nested lists")
                node = replace(node, parts=tuple(f"p{next(self._parts)}" for _ in returned))
            self._append(replace(node, parts=()) if returned is None else node, op)
            names = node.results
        for name, item, slot in zip(names, _listed(returned), _listed(op.results), strict=True):
            if isinstance(slot, Slot):
                self._names[id(item)] = self._made[slot] = name

    def add_refused(self, op: TracedOp) -> str:
        self._append(node := self._node(op), op)
        return node.name

    def name_of(self, tensor: torch.Tensor, slot: Slot | None = None) -> str:
        """The name of a tensor that holds this slot's value. An unknown one becomes an input."""
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        # `.data` and autograd's saved results are new tensors that no ATen call has made.
        if slot in self._made:
            op, operand = aten.detach.default, self._made[slot]
        elif tensor.is_complex():
            op, operand = aten.view_as_complex.default, self._inputs.add(tensor)
        else:
            return self._inputs.add(tensor)
        name = self._names[id(tensor)] = f"t{len(self._nodes)}"
        self._nodes.append(Node(name, str(op), (Ref(operand),)))
        return name

    def program(self, outputs: tuple[str, ...], grad_mode: GradMode) -> Program:
        has_backward = any(call.backward for call, _ in self.calls.values())
        learns = not has_backward and self._inputs.any_requires_grad
        written = {name for node in self._nodes if node.written for name in node.refs}
        keeps_no_grad = learns and grad_mode is GradMode.ENABLED
        return Program(
            self._inputs.described(learns, written),
            tuple(node if keeps_no_grad else replace(node, no_grad=False) for node in self._nodes),
            outputs,
            grad_mode=grad_mode,
        )

    def _append(self, node: Node, op: TracedOp) -> None:
        self._nodes.append(node)
        self.calls[node.name] = op.call, op.returned

    def _node(self, op: TracedOp) -> Node:
        call, schema = op.call, dispatch.schema_of(op.func)
        for tensor, slot in zip(call.tensors, slots_in(op.arguments), strict=True):
            self.name_of(tensor, slot)
        types = {argument.name: str(argument.type) for argument in schema.arguments}
        operands = {key: self._operand(value, types[key]) for key, value in call.named.items()}
        keywords = (
            k
            for k, v in call.kwargs.items()
            if not any(k == key and v is value for key, value in _IMPLIED)
        )
        return Node(
            f"t{len(self._nodes)}",
            str(call.func),
            tuple(operands.values())[: len(call.args)],
            Form.IN_PLACE if schema.is_mutable else Form.PLAIN,
            keywords=tuple((key, operands[key]) for key in keywords),
            no_grad=op.no_grad,
            source=op.source,
        )

    def _constant(self, op: TracedOp) -> Node:
        """For `torch.tensor(...)`, which makes its tensor with no ATen call."""
        (made,) = op.call.args
        first = self._inputs.storages.first_seen(made).tensor
        args: tuple[Operand, ...]
        if first.dim() or first.dtype not in DTYPES or not (anchor := self._inputs.anchor):
            name, args = "clone", (Ref(self.name_of(made)),)
        else:
            value, dtype = Literal(first.item()), Literal(DTYPES[first.dtype])
            name, args = "tensor", (Ref(anchor), value, dtype)
        return Node(f"t{len(self._nodes)}", name, args, source=op.source)

    def _operand(self, value: Any, schema_type: str = "") -> Operand:
        match value:
            case torch.Tensor():
                return Ref(self.name_of(value))
            case tuple() | list() if all(type(item) is int for item in value):
                return Literal(tuple(value))
            case tuple() | list():
                return Group(tuple(map(self._operand, value)))
            case torch.dtype() if value in DTYPES:
                return Literal(DTYPES[value])
            case torch.dtype() | torch.layout() | torch.memory_format():
                return Symbol(str(value).removeprefix("torch."))
            case torch.device():
                return DEVICE if value.type == self._inputs.device else Literal(value.type)
            case int() | float() if schema_type in _TAKES_NUMBER:
                return self._inputs.number(value)
            case complex() if schema_type == "Tensor":
                return Ref(self.name_of(torch.tensor(value, dtype=torch.complex128)))
            case int() | float() | str() | None:
                return Literal(value)
            case torch.Generator():
                return Literal(None)
        raise BadFile(f"a program cannot hold an argument of type {type(value).__name__}")
