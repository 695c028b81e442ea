"""How this package has programs run, and what it gets back. A worker does the running."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Protocol

from dtfuzz.program.graph import Program, Setting
from dtfuzz.reduce.failure import Failure
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.switch import Switch, Use
from dtfuzz.results.triggers import Tensors
from dtfuzz.results.verdict import COMPILER_HANGS, Judgement, Kind


class Patience(Enum):
    """How long a program may take to compile."""

    SHORT = auto()  # a search for the culprit of a hang meets the limit dozens of times
    USUAL = auto()
    LONG = auto()  # to confirm that the compiler hangs, and is not just slow

    @classmethod
    def to_explain(cls, judgement: Judgement) -> Patience:
        return cls.SHORT if judgement.kind is Kind.TIMEOUT else cls.USUAL

    @classmethod
    def to_confirm(cls, judgement: Judgement) -> Patience:
        return cls.LONG if judgement.reason == COMPILER_HANGS else cls.USUAL


@dataclass(frozen=True)
class Outcome:
    number: int
    result: GraphResult | None = None  # None: there was no program, or eager itself crashed
    # For a failure outside fuzzing:
    tensors: Tensors | None = None
    kernels: tuple[str, ...] = ()
    aten_ops: tuple[str, ...] = ()
    launches: tuple[Setting, ...] = ()  # of its Triton kernels
    parts: tuple[Program, ...] = ()  # only if they are asked for
    uses: tuple[Use, ...] = ()  # only for a task with switches
    swallowed: dict[str, int] = field(default_factory=dict)  # errors in optional work, by cause

    def failure(self, program: Program, judgement: Judgement) -> Failure:
        return Failure(program, judgement, self.tensors or {}, self.kernels, self.aten_ops)


class RunPrograms(Protocol):
    """Compile, run and judge programs on their own values, as `Worker.ask` does."""

    def __call__(
        self,
        kind: str,  # the target, such as "cpu"
        programs: Sequence[Program],
        *,
        patches_compiler: bool = True,  # False: in a clean process, through the public API
        is_stock: bool = False,  # without the campaign's --setup file
        backend: str | None = None,  # in place of the target's own
        off: Sequence[frozenset[Switch] | None] = (),  # for each program, the parts to turn off
        patience: Patience = Patience.USUAL,
    ) -> list[Outcome]: ...
