"""A program that fails, and the step that every reduction is made of: trying candidates."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from dtfuzz.program import edit, source
from dtfuzz.program.graph import Node, Program
from dtfuzz.program.validate import is_valid
from dtfuzz.reduce.order import OBSERVER, is_plain_chain
from dtfuzz.reduce.search import Search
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


T = TypeVar("T")
# Yields candidates, and is sent the failure of each, or None for one that does not fail.
Reduction = Search[Program, Failure | None, T]
# Whether a candidate's judgement, the second, shows the same bug as the first.
SameBug = Callable[[Judgement, Judgement], bool]


def tidied(program: Program) -> Program:
    """Spell equal candidates alike, so that they are compiled once.

    Inputs that may share memory or be written keep their order, since a bug can depend on it.
    """
    program = edit.prune(program)
    return edit.tidy(program, keep_order=not is_plain_chain(program))


def failing(candidates: Iterable[Program]) -> Reduction[list[Failure]]:
    """Try the valid candidates in one batch, and return the failures of any kind."""
    outcomes = yield [tidied(p) for p in map(edit.prune, candidates) if is_valid(p)]
    return [failure for failure in outcomes if failure]
