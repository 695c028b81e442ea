"""What came of running a program, and of reducing a hit."""

from __future__ import annotations

from dataclasses import dataclass

from dtfuzz.program.graph import Program
from dtfuzz.results.cell import CellResult
from dtfuzz.results.finding import Case, Hit, Trigger
from dtfuzz.results.verdict import Verdict


@dataclass(frozen=True)
class KnownFindings:
    """What the campaign has learnt so far, as workers need it."""

    signatures: frozenset[str] = frozenset()  # of every stored finding
    triggers: tuple[tuple[Trigger, str], ...] = ()  # each with its finding's signature
    cells: frozenset[str] = frozenset()  # those that have been tried


@dataclass(frozen=True)
class Features:
    code: frozenset[str] = frozenset()  # only lines that this process had not reached before
    kernel: frozenset[str] = frozenset()
    cells: frozenset[str] = frozenset()  # "op|dtype|operand kind"
    aimed: frozenset[str] = frozenset()  # statements of the functions that the run is aimed at
    decisions: frozenset[str] = frozenset()  # what the compiler chose to do


def fired(pattern: str) -> str:
    """The decision to apply one of the compiler's patterns."""
    return f"pattern {pattern}"


@dataclass(frozen=True)
class GraphResult:
    target: str
    program: Program
    verdict: Verdict
    reason: str | None = None  # why it is unjudged; for `rounding`, the by-design cause
    input_sets: int = 0
    elements: int = 0
    too_wide: int = 0
    features: Features = Features()
    hits: tuple[Hit, ...] = ()
    cells: tuple[CellResult, ...] = ()  # of a pack; it lacks those that could not be run in it
    order: int = 0  # its position in the job
    seconds: float = 0.0  # of CPU time, to draw and compile it; the shared C++ build is left out


@dataclass(frozen=True)
class Resolution:
    """What became of one hit."""

    hit_id: int
    cases: tuple[tuple[Case, tuple[Trigger, ...]], ...] = ()
    attributed: tuple[str, ...] = ()  # signatures of known findings, counted without reducing
    audited: bool = False  # it could have been attributed, but was reduced as a check
    misattributed: bool = False  # and the check led to another finding
    dropped: str | None = None  # why it could be neither reduced nor attributed
    refuted: tuple[str, ...] = ()  # titles of its reduced cases that pass through the public API
    excused: str | None = None  # why it is no bug, now that it has been examined
