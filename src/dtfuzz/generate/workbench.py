"""A program under construction, with what eager has computed so far."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dtfuzz.generate import operands
from dtfuzz.inputs.dtypes import DTYPES, TORCH_DTYPES
from dtfuzz.inputs.runnable import evaluator, own_values, placed
from dtfuzz.program import source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import (
    Input,
    Node,
    Program,
    Ref,
    Role,
    Scalar,
)

MAX_ELEMENTS = 2**17 + 64  # two of the largest inputs joined, and padded
MAX_RANK = 4
MAX_OPS, _OPS_IF_LARGE = 9, 3


@dataclass
class Proposal:
    """A node that eager has been asked about, with the new inputs that it needs."""

    inputs: dict[str, Input] = field(default_factory=dict)
    live: dict[str, Any] = field(default_factory=dict)
    constants: list[Node] = field(default_factory=list)  # made for it, to go before it
    node: Node | None = None
    writes: bool = False


class Workbench:
    def __init__(self, header: Program, backward: bool) -> None:
        """`header` is an empty program that gives the modes."""
        self.header, self.backward = header, backward
        self.inputs: dict[str, Input] = {}
        self.nodes: list[Node] = []
        self.live: dict[str, Any] = {}  # what each name holds, on plain values
        self.room = MAX_OPS
        self.mutates = False
        self._serial = 0

    def program(self, outputs: tuple[str, ...]) -> Program:
        inputs, nodes = tuple(self.inputs.values()), tuple(self.nodes)
        return replace(self.header, inputs=inputs, nodes=nodes, outputs=outputs)

    @property
    def is_full(self) -> bool:
        """An op on a large tensor is dear to run and judge 64 times, so such graphs stay short."""
        is_large = self.program(()).is_large
        return len(self.nodes) >= (min(self.room, _OPS_IF_LARGE) if is_large else self.room)

    def name(self, letter: str) -> str:
        self._serial += 1
        return f"{letter}{self._serial}"

    def commit(self, proposal: Proposal) -> str:
        self.inputs |= proposal.inputs
        self.live |= proposal.live
        self.mutates |= proposal.writes
        if proposal.node is None:
            return ""
        self.nodes += (*proposal.constants, proposal.node)
        return proposal.node.name

    def runs(self, proposal: Proposal) -> bool:
        node = proposal.node
        assert node
        live = self.live | proposal.live
        args: list[Any] = [
            live[a.name] if isinstance(a, Ref) else _python(a.value) for a in node.args
        ]
        if node.op == "arange_step" and args[3] is torch.int64 and abs(args[2]) < 1:
            return False  # torch 2.11 divides by the truncated step, which kills the process
        autocast = TORCH_DTYPES[self.header.autocast] if self.header.autocast else None
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        versions, shapes = [t._version for t in tensors], [t.shape for t in tensors]
        try:
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                value = evaluator(source.template(node), len(args))(*args)
        except Exception:
            return False
        proposal.live[node.name] = value
        written = [t for t, version in zip(tensors, versions, strict=True) if t._version != version]
        if any(map(_overlaps_itself, written)):
            return False
        proposal.writes = bool(written)
        # Reading what is being written has no defined result; resizing an `out=` is deprecated.
        if len(written) > 1 or shapes != [tensor.shape for tensor in tensors]:
            return False
        is_tensor = isinstance(value, torch.Tensor) and value.dtype in DTYPES
        return is_tensor and value.numel() <= MAX_ELEMENTS and value.dim() <= MAX_RANK

    def declare(self, proposal: Proposal, item: Input) -> Ref:
        item = replace(item, name=self.name("x"))
        proposal.inputs[item.name] = item
        if isinstance(item, Scalar):
            proposal.live[item.name] = item.value
        elif item.alias_of is not None:
            proposal.live[item.name] = self.live[item.alias_of].view_as(self.live[item.alias_of])
        else:
            # Other values, a seed's say, might crash eager, and that would cost a whole batch.
            safe = item if item.role is not Role.ARGUMENT else operands.plain(item)
            proposal.live[item.name] = placed(item, own_values(safe), "cpu")
        return Ref(item.name)


def _overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may be one location, as after `expand` or `unfold`."""
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if not stride or (size > 1 and stride <= reach):
            return True
        reach += stride * (size - 1)
    return False


def _python(value: object) -> object:
    return TORCH_DTYPES[value] if isinstance(value, DType) else value
