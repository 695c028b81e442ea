"""The plain data that passes between the coordinator and its workers."""

from __future__ import annotations

from dataclasses import dataclass, field

from dtfuzz.generate.request import ProgramRequest
from dtfuzz.results.cell import Cell, CellResult
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import GraphResult, KnownFindings, Resolution


@dataclass(frozen=True)
class FuzzJob:
    orders: tuple[ProgramRequest, ...]
    knowledge: KnownFindings = field(default_factory=KnownFindings)


@dataclass(frozen=True)
class SweepJob:
    packs: tuple[tuple[Cell, ...], ...]
    optimised: bool  # their C++ is built as users' is, and not at -O0


@dataclass(frozen=True)
class ReduceJob:
    hits: tuple[tuple[int, Hit], ...]  # each with its id in the backlog
    thorough: frozenset[int] = frozenset()  # the ids of those to reduce even if they look known
    knowledge: KnownFindings = field(default_factory=KnownFindings)
    # Of compiling, for each hit. Most take under a tenth; without it, one could hold a worker.
    seconds: float = 240


@dataclass(frozen=True)
class Swept:
    """What came of a job's cells on one target."""

    target: str
    cells: tuple[CellResult, ...]
    hits: tuple[Hit, ...] = ()  # of packs that fail although none of their cells does
    counts: dict[str, int] = field(default_factory=dict)  # for `status`


@dataclass(frozen=True)
class JobResult:
    graphs: tuple[GraphResult, ...] = ()
    resolutions: tuple[Resolution, ...] = ()
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # by phase, children included
    memory: int = 0  # bytes
    restarts: int = 0
    notices: tuple[str, ...] = ()  # each is shown to the user once
    swallowed: dict[str, int] = field(default_factory=dict)  # errors in optional work, by cause
    sweeps: tuple[Swept, ...] = ()

    @property
    def working_seconds(self) -> float:
        return sum(seconds for phase, seconds in self.cpu_seconds.items() if phase != "start")


Job = FuzzJob | SweepJob | ReduceJob
