"""A cell of the sweep, and what came of running it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from dtfuzz.dtypes import DType
from dtfuzz.program import names
from dtfuzz.program.graph import Mode, Program
from dtfuzz.results.finding import Hit
from dtfuzz.results.verdict import Verdict

MAX_LEVEL = 3
FEEDS = ">"  # between the two ops of a cell in which one feeds the other
IDIOM = "idiom"  # the first choice of a cell whose ops the compiler may rewrite as one


class Table(StrEnum):
    VALUES = "values"  # an elementwise op, on every value
    ARGUMENTS = "arguments"  # any op, with its options, on small shapes
    MEMORY = "memory"  # a read and a write through views, or a chain of views


@dataclass(frozen=True, slots=True)
class Cell:
    """A minimal program, as the choices that its table makes it from."""

    table: Table
    op: str
    dtype: DType
    mode: Mode
    choices: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Such as `values/remainder/bf16/forward/x/1.7`. Users keep these: none may change."""
        return "/".join((self.table, self.op, self.dtype, self.mode, *self.choices))

    @property
    def is_idiom(self) -> bool:
        return self.choices[:1] == (IDIOM,)


@dataclass(frozen=True)
class CellResult:
    cell: Cell
    verdict: Verdict
    max_ulp: float = 0  # from eager to compiled; infinite where only one of them is finite
    reason: str | None = None  # why it is unjudged, or what went wrong
    suspects: tuple[Program, ...] = ()  # until it is confirmed: what to judge alone, in turn
    hit: Hit | None = None  # once it is


def family_of(table: str, op: str) -> str:
    """The row that a cell counts in. One that holds several ops is in no single op's family."""
    if table == Table.MEMORY:
        return "memory"
    if FEEDS in op:
        return "fused"
    return names.family(op)
