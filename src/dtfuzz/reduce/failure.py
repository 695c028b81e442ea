"""A program that fails, with what is known of how."""

from __future__ import annotations

from dataclasses import dataclass

from dtfuzz.program import source
from dtfuzz.program.graph import Node, Program
from dtfuzz.reduce.order import OBSERVER
from dtfuzz.results.triggers import Tensors
from dtfuzz.results.verdict import Judgement, Kind


@dataclass(frozen=True)
class Failure:
    program: Program
    judgement: Judgement
    tensors: Tensors  # eager's value for each input and node
    kernels: tuple[str, ...] = ()
    aten_ops: tuple[str, ...] = ()

    @property
    def culprit(self) -> Node:
        """The node that goes wrong: the last one, unless that only reads another's result."""
        *rest, last = self.program.nodes
        if self.judgement.kind is Kind.SCALAR_ROUNDING and (place := self.judgement.source):
            line = source.function(self.program).splitlines()[int(place.rpartition(":")[2]) - 1]
            return next((node for node in rest if node.name == line.split()[0]), last)
        return rest[-1] if rest and last.op == OBSERVER else last
