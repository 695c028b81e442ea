"""A program under construction, with what eager has computed so far."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch

from dtfuzz.dtypes import DType
from dtfuzz.generate import operands
from dtfuzz.inputs.dtypes import DTYPES, TORCH_DTYPES
from dtfuzz.inputs.overlap import overlaps_itself
from dtfuzz.inputs.runnable import evaluator, make
from dtfuzz.program import source
from dtfuzz.program.graph import (
    Input,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Tensor,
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
        args = [live[a.name] if isinstance(a, Ref) else _python(a) for a in node.args]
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
        if any(map(overlaps_itself, written)):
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
        if isinstance(item, Tensor) and item.role is Role.ARGUMENT:
            # Other values, a seed's say, might crash eager, and that would cost a whole batch.
            item = operands.plain(item)
        proposal.live |= make([item], "cpu", bases=self.live)
        return Ref(item.name)


def _python(arg: Operand) -> Any:
    assert isinstance(arg, Literal)
    return TORCH_DTYPES[arg.value] if isinstance(arg.value, DType) else arg.value
