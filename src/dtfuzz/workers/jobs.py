"""The plain data that passes between the coordinator and its workers."""

from __future__ import annotations

from dataclasses import dataclass, field

from dtfuzz.coverage.aim import Sights
from dtfuzz.generate.order import Motif, Order
from dtfuzz.results.finding import Environment, Hit
from dtfuzz.results.outcome import GraphResult, Knowledge, Resolution


@dataclass(frozen=True)
class FuzzJob:
    orders: tuple[Order, ...]
    knowledge: Knowledge = field(default_factory=Knowledge)


@dataclass(frozen=True)
class ReduceJob:
    hits: tuple[tuple[int, Hit], ...]  # each with its id in the backlog
    thorough: frozenset[int] = frozenset()  # the ids of those to reduce even if they look known
    knowledge: Knowledge = field(default_factory=Knowledge)


@dataclass(frozen=True)
class JobResult:
    graphs: tuple[GraphResult, ...] = ()
    resolutions: tuple[Resolution, ...] = ()
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # by phase, children included
    memory: int = 0  # bytes
    restarts: int = 0
    notices: tuple[str, ...] = ()  # each is shown to the user once


@dataclass(frozen=True)
class Greeting:
    """What a worker says once it has started."""

    environment: Environment
    targets: tuple[str, ...]  # as resolved, without device indices
    batch_size: int
    sights: Sights | None = None
    motifs: dict[Motif, float] = field(default_factory=dict)
    leads: dict[Motif, float] = field(default_factory=dict)  # those that may reach the aim


Job = FuzzJob | ReduceJob
