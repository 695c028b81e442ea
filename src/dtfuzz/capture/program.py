"""Capture one call of any function or module as a program, with a node for each ATen call.

The program holds the path that this call took: Python's branches and loops are unrolled, and what
it read from tensors is a constant.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dtfuzz.capture import lifting
from dtfuzz.capture.copies import tensors_in
from dtfuzz.capture.files import BadFile
from dtfuzz.capture.recorder import AtenCall, recording
from dtfuzz.capture.tensors import Inputs, with_domains
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.inputs.overlap import same_storage, same_window
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    DEVICE,
    MAX_CHAIN,
    Form,
    Genre,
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
    trace = _Trace(fn, tree_leaves((args, kwargs or {})))
    with recording(trace), _WrittenOut():
        try:
            on_return(result := fn(*args, **(kwargs or {})))
        except Exception as error:
            if error is not trace.refusal:
                raise
            returned = None  # a compiler should refuse that last call too
        else:
            returned = [*tensors_in(result), *trace.gradients(tensors_in(result))]
    outputs = (trace.nodes[-1].name,) if returned is None else tuple(map(trace.name_of, returned))
    program = trace.program(tuple(dict.fromkeys(outputs)))
    pruned = edit.prune(program)
    if len(pruned.nodes) <= MAX_CHAIN:
        real = {name: made for name, made in trace.calls.items() if not _has_complex(made[0])}
        pruned = lifting.lifted(pruned, real)
    if keep_arguments:
        names = {item.name for item in program.inputs}
        made = [item for item in pruned.inputs if item.name not in names]
        pruned = replace(pruned, inputs=(*program.inputs, *made))
    pruned = with_domains(pruned)
    # Mutated arguments are written back in their order, so a bug may depend on it.
    named = pruned if keep_arguments else edit.tidy(pruned, keep_order=True)
    return replace(named, genre=Genre.OPS) if named.is_chain else named


def _has_complex(call: AtenCall) -> bool:
    return any(isinstance(leaf, complex) for leaf in tree_leaves((call.args, call.kwargs)))


class _WrittenOut(TorchFunctionMode):
    """A program holds no functions, so `flex_attention` runs as the ops that eager makes of it."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is torch.ops.higher_order.flex_attention:
            func = func.py_kernels[torch.DispatchKey.CompositeExplicitAutograd]
        return func(*args, **(kwargs or {}))


class _Trace:
    """The listener. It keeps every tensor alive, so that no identity or address is used twice."""

    def __init__(self, fn: Callable[..., Any], arguments: list[Any]) -> None:
        self.nodes: list[Node] = []
        self.calls: dict[str, tuple[AtenCall, Any]] = {}  # by node, each with its result
        self.refusal: Exception | None = None
        self._inputs = Inputs(fn, arguments)
        self._names = self._inputs.names
        self._computed: list[torch.Tensor] = []
        self._grad_mode = GradMode.ENABLED if torch.is_grad_enabled() else GradMode.NO_GRAD
        self._has_backward = False

    def __call__(self, call: AtenCall) -> Any:
        if call.is_higher_order:
            raise BadFile(f"a program cannot hold {call.func.name()}, which takes functions")
        if len(self.nodes) >= MAX_NODES:
            raise BadFile(f"it makes over {MAX_NODES:,} ATen calls")
        is_bookkeeping = call.func is aten.is_same_size.default
        if is_bookkeeping or any(tensor.is_meta for tensor in tensors_in(call.args)):
            return call.run()
        if call.func is aten.detach.default and not call.args[0].requires_grad:
            # Factories end in one, when something holds on to their result as this listener does.
            result = call.run()
            self._names[id(result)] = self.name_of(call.args[0])
            self._computed.append(result)
            return result
        node = self._constant(call) if call.func is aten.lift_fresh.default else self._node(call)
        self._has_backward |= call.backward
        try:
            result = call.run()
        except Exception as error:
            self.refusal = error
            self.nodes.append(node)
            self.calls[node.name] = call, None
            raise
        self.calls[node.name] = call, result
        results = [result] if not isinstance(result, tuple | list) else list(result)
        if any(isinstance(item, tuple | list) for item in results):
            raise BadFile(f"a program cannot hold {call.func}, which returns nested lists")
        if isinstance(result, tuple | list):
            node = replace(
                node, parts=tuple(f"p{len(self._computed) + n}" for n in range(len(result)))
            )
        elif result is None:
            node = replace(node, parts=())
        self.nodes.append(node)
        for name, item in zip(node.results, results, strict=False):
            self._names[id(item)] = name
            self._computed.append(item)
        return result

    def gradients(self, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        """None, unless the backward pass has to be part of the program."""
        leaves = self._inputs.learning
        if self._has_backward:
            return tensors_in([leaf.grad for leaf in leaves if leaf.is_leaf])
        custom = torch.autograd.function.BackwardCFunction
        roots = [output for output in outputs if output.requires_grad]
        if not roots or not any(isinstance(t.grad_fn, custom) for t in tensors_in(self._computed)):
            return []
        ones = [torch.ones_like(root) for root in roots]
        return tensors_in(torch.autograd.grad(roots, leaves, ones, True, allow_unused=True))

    def name_of(self, tensor: torch.Tensor) -> str:
        if id(tensor) in self._names:
            return self._names[id(tensor)]
        # `.data` and autograd's saved results are new tensors that no ATen call has made.
        bases = [t for t in tensors_in(self._computed) if same_storage(t, tensor)]
        base = next((t for t in bases if same_window(t, tensor)), None)
        if base is not None:
            op, operand = aten.detach.default, self._names[id(base)]
        elif tensor.is_complex():
            op, operand = aten.view_as_complex.default, self._inputs.add(tensor)
        else:
            return self._inputs.add(tensor)
        name = f"t{len(self.nodes)}"
        self.nodes.append(Node(name, str(op), (Ref(operand),)))
        self._names[id(tensor)] = name
        self._computed.append(tensor)
        return name

    def program(self, outputs: tuple[str, ...]) -> Program:
        learns = not self._has_backward and bool(self._inputs.learning)
        written = {name for node in self.nodes if edit.written(node) for name in node.refs}
        keeps_no_grad = learns and self._grad_mode is GradMode.ENABLED
        return Program(
            self._inputs.described(learns, written),
            tuple(node if keeps_no_grad else replace(node, no_grad=False) for node in self.nodes),
            outputs,
            genre=Genre.BLOCKS,
            grad_mode=self._grad_mode,
        )

    def _node(self, call: AtenCall) -> Node:
        schema = call.func._schema
        types = {argument.name: str(argument.type) for argument in schema.arguments}
        operands = {key: self._operand(value, types[key]) for key, value in call.named.items()}
        keywords = (
            k
            for k, v in call.kwargs.items()
            if not any(k == key and v is value for key, value in _IMPLIED)
        )
        return Node(
            f"t{len(self.nodes)}",
            str(call.func),
            tuple(operands.values())[: len(call.args)],
            Form.IN_PLACE if schema.is_mutable else Form.PLAIN,
            keywords=tuple((key, operands[key]) for key in keywords),
            no_grad=not torch.is_grad_enabled(),
            source=call.source,
        )

    def _constant(self, call: AtenCall) -> Node:
        """For `torch.tensor(...)`, which makes its tensor with no ATen call."""
        (made,) = call.args
        args: tuple[Operand, ...]
        if made.dim() or made.dtype not in DTYPES or not (anchor := self._inputs.anchor):
            op, args = "clone", (Ref(self.name_of(made)),)
        else:
            op, args = "tensor", (Ref(anchor), Literal(made.item()), Literal(DTYPES[made.dtype]))
        return Node(f"t{len(self.nodes)}", op, args, source=call.source)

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
