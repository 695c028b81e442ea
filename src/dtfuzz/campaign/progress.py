"""What a run is asked to do, and what it tells of itself on the way."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from dtfuzz.campaign.aim import AimSource
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope
from dtfuzz.results.cell import Table
from dtfuzz.results.finding import Case, Environment
from dtfuzz.store.progress import WorkerHealth


@dataclass(frozen=True)
class SweepOptions:
    tables: tuple[Table, ...] = tuple(Table)
    level: int = 1  # the last one to run
    bitwise: bool = False
    share: float = 1.0  # of the CPU time, until it is done; below 1, search has the rest


@dataclass(frozen=True)
class RunOptions:
    seed: int
    scope: Scope
    seconds: float | None = None
    graphs: int | None = None
    blind: bool = False
    reduce: bool = True
    use_seeds: bool = True
    attribute: bool = True  # False reduces every hit, so that each can be replayed elsewhere
    arguments: dict[str, object] = field(default_factory=dict)  # recorded, never read back
    like: tuple[Program, ...] = ()  # pieces of a user's model, to try in place of all else
    reproducers: tuple[Program, ...] = ()  # those of them that are a short file's whole program
    sweep: SweepOptions | None = None

    @property
    def searches(self) -> bool:
        return self.sweep is None or self.sweep.share < 1


@dataclass
class Progress:
    """This run so far."""

    started: float = field(default_factory=time.monotonic)
    environment: Environment | None = None
    targets: tuple[str, ...] = ()
    cells: int = 0  # of the sweep, counted once for each target
    remaining: int | None = 0  # cells still to judge, likewise; None until they are listed
    graphs: int = 0
    input_sets: int = 0
    elements: int = 0
    too_wide: int = 0
    judged: Counter[str] = field(default_factory=Counter)  # graphs, by target
    ops: set[str] = field(default_factory=set)  # in judged graphs
    coverage: dict[str, int] = field(default_factory=dict)
    findings: int = 0  # in the store
    hit: set[str] = field(default_factory=set)  # the findings that this run has reduced a case of
    new: list[str] = field(default_factory=list)  # to the store, or reopened
    known: dict[str, str] = field(default_factory=dict)  # those of `new` with an upstream report
    last_new: float | None = None
    backlog: int = 0  # hits to reduce, in the whole store
    dropped: int = 0  # hits given up without being reduced or attributed
    aim: AimSource | None = None
    workers: dict[str, WorkerHealth] = field(default_factory=dict)
    cpu: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))


class Observer:
    """Told of what happens, in the coordinator's thread."""

    def notice(self, message: str) -> None: ...

    def case(self, finding_id: str, case: Case, is_news: bool, report: str | None) -> None: ...

    def tick(self, progress: Progress) -> None: ...
