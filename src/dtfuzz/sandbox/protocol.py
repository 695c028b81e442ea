"""What a worker and its sandbox say to each other."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any

from dtfuzz.coverage.aim import Aim, ResolvedAim
from dtfuzz.findings.outcome import Patience
from dtfuzz.generate.request import Motif, ProgramRequest
from dtfuzz.program.graph import Setting
from dtfuzz.program.scope import Scope
from dtfuzz.results.finding import Environment, Setup
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.switch import Switch


class Stage(IntEnum):
    IDLE = 0
    GENERATE = 1
    LOWER = 2
    LINK = 3
    EAGER = 4
    COMPILED = 5
    JUDGE = 6


class Want(Enum):
    """What a request asks of each program. Only a verdict needs it compiled."""

    VERDICT = auto()
    UNOPTIMISED_VERDICT = auto()  # on C++ that is built as most of it is while fuzzing
    SANITISED_VERDICT = auto()  # on C++ that traps at undefined behaviour
    TENSORS = auto()
    PARTS = auto()


@dataclass(frozen=True)
class Position:
    trial: int
    stage: Stage
    input_set: int


class Marker:
    """Where the sandbox is, in shared memory, so that its death can be pinned on one graph."""

    SLOTS = 3

    def __init__(self, cells: Any) -> None:
        self._cells = cells

    def move(self, trial: int, stage: Stage, input_set: int = 0) -> None:
        self._cells[:] = (trial, stage, input_set)

    def read(self) -> Position:
        trial, stage, input_set = self._cells[:]
        return Position(trial, Stage(stage), input_set)


@dataclass(frozen=True)
class Death:
    position: Position
    code: int | None  # as in child.Gone; None if it stopped making progress
    poison: str | None = None  # the device's error, if it is the device that has died


@dataclass(frozen=True)
class Task:
    number: int
    order: ProgramRequest
    death: Death | None = None  # it has killed a sandbox, and is only to be written up
    off: frozenset[Switch] | None = None  # if given, even empty, the outcome tells what was used


@dataclass(frozen=True)
class Request:
    target: str
    trials: tuple[Task, ...]
    fuzzing: bool = False  # many input sets and coverage; otherwise the program's own values only
    knowledge: KnownFindings | None = None
    want: Want = Want.VERDICT
    steering: tuple[str, ...] = ()  # the targets whose known bugs the generator avoids
    cautious: bool = True  # wait for the device after each call, to see which call breaks it
    patience: Patience = Patience.USUAL


@dataclass(frozen=True)
class Greeting:
    """What a sandbox says once it has started. A worker says the same, for all of its own."""

    environment: Environment
    targets: tuple[str, ...]  # as resolved; a worker's have no device indices
    batch_size: int
    cpu_seconds: float = 0.0  # that one sandbox took to start
    resolved_aim: ResolvedAim | None = None
    motifs: dict[Motif, float] = field(default_factory=dict)
    leads: dict[Motif, float] = field(default_factory=dict)  # those that may reach the aim


@dataclass(frozen=True)
class Done:
    cpu_seconds: float  # since the sandbox started, children included
    notices: tuple[str, ...] = ()
    spoilt: bool = False  # its device context is poisoned; the trials not yet answered need another


@dataclass(frozen=True)
class Refusal:
    message: str
    transient: bool  # a machine fault, which may pass, and not the user's mistake
    is_own: bool = False  # a fault in dtfuzz, which the same program would meet again


@dataclass(frozen=True)
class WorkerConfig:
    targets: tuple[str, ...]  # empty: Inductor on every device present
    scope: Scope
    scratch: str | None = None
    setup: Setup | None = None
    settings: tuple[Setting, ...] = ()
    coverage: bool = True
    blind: bool = False  # the generator ignores what the campaign has learnt
    aim: Aim | None = None
    baseline: str | None = None  # hits that it has too are not reduced
    bitwise: bool = False  # the sweep holds its cells to every bit
