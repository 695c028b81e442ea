"""The answer to running one program, wherever that was done."""

from __future__ import annotations

from dataclasses import dataclass

from dtfuzz.program.graph import Program
from dtfuzz.reduce.failure import Failure
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.switch import Use
from dtfuzz.results.triggers import Tensors
from dtfuzz.results.verdict import Judgement


@dataclass(frozen=True)
class Outcome:
    number: int
    result: GraphResult | None = None  # None: there was no program, or eager itself crashed
    # For a failure outside fuzzing:
    tensors: Tensors | None = None
    kernels: tuple[str, ...] = ()
    aten_ops: tuple[str, ...] = ()
    parts: tuple[Program, ...] = ()  # only if they are asked for
    uses: tuple[Use, ...] = ()  # only for a task with switches

    def failure(self, program: Program, judgement: Judgement) -> Failure:
        return Failure(program, judgement, self.tensors or {}, self.kernels, self.aten_ops)
