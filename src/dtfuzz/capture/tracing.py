"""Assemble a program from the torch calls of any function."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from dtfuzz.capture import matching, tensors
from dtfuzz.capture.calls import Call, Value, record, tensors_in
from dtfuzz.capture.files import BadFile
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.ops import CATALOGUE
from dtfuzz.ops.spec import Lead, Num, Other, Slot
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    Input,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
)
from dtfuzz.program.validate import MAX_NODES


def argument_name(position: int) -> str:
    """Of the input that stands for this leaf of the arguments."""
    return f"a{position}"


def trace(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], arguments: list[Input]
) -> tuple[Program, tuple[str, ...]]:
    """The program, and the names of the calls that had to be cut out of it."""
    calls, returned = record(lambda: fn(*args, **kwargs))
    live = _live(calls, returned)
    autocast = next((call.autocast for call, _ in live if call.autocast), None)
    builder = _Builder(fn, autocast, list(arguments))
    for position, leaf in enumerate(tree_leaves((args, kwargs))):
        if isinstance(leaf, torch.Tensor):
            builder.names.setdefault(id(leaf), argument_name(position))
    for call, positions in live:
        for position in positions:
            builder.add(call, position)
    names = [builder.names.get(id(tensor)) for tensor in tensors_in(returned)]
    used = {name for node in builder.nodes for name in node.refs}
    # What fed a call that was cut out would otherwise be pruned.
    names += [n.name for n in builder.nodes if not edit.written(n) and n.name not in used]
    outputs = tuple(dict.fromkeys(filter(None, names))) or tuple(n.name for n in builder.nodes[-1:])
    program = Program(
        inputs=tuple(builder.inputs),
        nodes=tuple(builder.nodes),
        outputs=outputs,
        autocast=DTYPES[autocast] if autocast else None,
    )
    return program, tuple(dict.fromkeys(builder.skipped))


def _live(calls: list[Call], returned: list[torch.Tensor] | None) -> list[tuple[Call, list[int]]]:
    """The calls that matter, each with the positions of its results that do."""
    needed = set(map(id, returned or ()))
    live = []
    for call in reversed(calls):
        positions = [
            n for n, v in enumerate(call.results) if call.mutates or id(v.tensor) in needed
        ]
        if returned is None and call is calls[-1]:
            positions = [0]
        if positions:
            live.append((call, positions))
            needed.update(id(operand.tensor) for operand in call.operands)
    return live[::-1]


@dataclass
class _Builder:
    fn: Callable[..., Any]
    autocast: torch.dtype | None
    inputs: list[Input]
    nodes: list[Node] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    names: dict[int, str] = field(default_factory=dict)  # by the identity of a tensor
    cut: dict[int, Value] = field(default_factory=dict)  # results that become inputs once used

    def add(self, call: Call, position: int) -> None:
        values = [*call.operands, *call.results]
        holdable = all(value.contents.dtype in DTYPES for value in values)
        found = matching.fit(call, position, self.autocast) if holdable else None
        result = call.results[position:][:1]
        if found is None:
            self.skipped.append(call.name)
            for value in result:
                self.names.pop(id(value.tensor), None)
                self.cut[id(value.tensor)] = value
            return
        if len(self.nodes) >= MAX_NODES:
            raise BadFile(f"it has over {MAX_NODES} ops")
        slots = (*CATALOGUE[found.op].slots, None)
        args = tuple(self._operand(a, s, call) for a, s in zip(found.args, slots, strict=False))
        self.nodes.append(Node(f"t{len(self.nodes)}", found.op, args, found.form))
        self.names.update({id(value.tensor): self.nodes[-1].name for value in result})

    def _operand(self, arg: matching.Filler, slot: Slot | None, call: Call) -> Operand:
        if isinstance(arg, Literal):
            scalars = [item for item in self.inputs if isinstance(item, Scalar)]
            passed = [Ref(item.name) for item in scalars if Literal(item.value) == arg]
            return passed[0] if passed and isinstance(slot, Lead | Other | Num) else arg
        if id(arg.tensor) in self.names:
            return Ref(self.names[id(arg.tensor)])
        name = f"b{len(self.inputs)}"
        if arg not in call.operands:
            self.inputs.append(tensors.describe(name, arg.contents))
            return Ref(name)
        role = self._role(arg.tensor)
        described = tensors.describe(name, arg.contents, role)
        learns = role is Role.ARGUMENT and arg.tensor.requires_grad and not call.mutates
        on_cpu = role is Role.ATTRIBUTE and arg.contents.dim() == 0
        self.inputs.append(replace(described, requires_grad=learns, on_cpu=on_cpu))
        self.names[id(arg.tensor)] = name
        return Ref(name)

    def _role(self, tensor: torch.Tensor) -> Role:
        # Only arguments have their gradients compared.
        if id(tensor) in self.cut or tensor.requires_grad:
            return Role.ARGUMENT
        if isinstance(tensor, torch.nn.Parameter):
            return Role.PARAMETER
        buffers = self.fn.buffers() if isinstance(self.fn, torch.nn.Module) else ()
        return Role.BUFFER if any(tensor is buffer for buffer in buffers) else Role.ATTRIBUTE
