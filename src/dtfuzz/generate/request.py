"""A request for one program. It needs no torch, so the coordinator can make it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from dtfuzz.program.graph import Program
from dtfuzz.program.scope import ProgramKind
from dtfuzz.results.cell import Cell

MAX_SPLICED = 24  # statements; a longer program's mutants are only near misses


def graph_seed(seed: int, index: int) -> int:
    """Each graph has its own seed, so it does not depend on which worker makes it."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{index}".encode()).digest()[:7])


class MotifKind(StrEnum):
    """What a guided campaign can ask a new program to be made of."""

    OPS = "ops"
    MEMORY = "memory"
    MODEL = "model"
    UNMET_PATTERN = "unmet pattern"  # one of the compiler's that has not fired yet
    PATTERN = "pattern"  # or a near miss of it
    SAMPLE = "sample"  # of OpInfo


PLAIN_MOTIFS = {
    MotifKind.OPS: ProgramKind.OPS,
    MotifKind.MEMORY: ProgramKind.MEMORY,
    MotifKind.MODEL: ProgramKind.BLOCKS,
}


class Motif(NamedTuple):
    kind: MotifKind
    name: str = ""  # of the first block, the pattern or the OpInfo entry


@dataclass(frozen=True)
class ProgramRequest:
    """One graph to try: a new one, or `parent` as it is, mutated, or spliced with `donor`."""

    seed: int
    parent: Program | None = None
    donor: Program | None = None
    verbatim: bool = False
    tweaks: tuple[int, ...] | None = None  # seeds of changes to its choices; None if none may come
    focus: str | None = None  # an op that it must hold
    motif: Motif | None = None
    cells: tuple[Cell, ...] = ()  # of the sweep, to be packed into one program
    is_users: bool = False  # `parent` keeps its dtypes, shapes, layouts and settings

    def redraws(self, count: int) -> list[ProgramRequest]:
        """This request, then others to take its place if its program proves of no use."""
        return [self, *(replace(self, seed=graph_seed(self.seed, n)) for n in range(1, count))]
