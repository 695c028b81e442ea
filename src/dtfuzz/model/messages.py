"""The plain data that passes between the coordinator and its workers."""

from __future__ import annotations

from dataclasses import dataclass, field

from dtfuzz.model.finding import Case, Hit, Setting, Trigger
from dtfuzz.model.verdict import Verdict
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Mode, Program


@dataclass(frozen=True)
class Scope:
    """What the generator may use."""

    ops: tuple[str, ...]
    required: tuple[str, ...] = ()  # every graph holds at least one of these
    dtypes: tuple[DType, ...] = tuple(DType)
    modes: tuple[Mode, ...] = tuple(Mode)


@dataclass(frozen=True)
class Setup:
    """A --setup file. Its text travels, so that workers on other machines need no copy."""

    name: str
    source: str


@dataclass(frozen=True)
class WorkerConfig:
    targets: tuple[str, ...]  # empty: Inductor on every device present
    scope: Scope
    scratch: str | None = None
    setup: Setup | None = None
    settings: tuple[Setting, ...] = ()
    coverage: bool = True


@dataclass(frozen=True)
class Order:
    """One graph to try: a new one, or `parent` as it is, mutated, or spliced with `donor`."""

    seed: int
    parent: Program | None = None
    donor: Program | None = None
    verbatim: bool = False


@dataclass(frozen=True)
class Knowledge:
    """What the campaign has learnt so far, as workers need it."""

    signatures: frozenset[str] = frozenset()  # of every stored finding
    triggers: tuple[tuple[Trigger, str], ...] = ()  # each with its finding's signature
    weights: tuple[tuple[str, float], ...] = ()  # factors on the ops' chances of being drawn


@dataclass(frozen=True)
class FuzzJob:
    orders: tuple[Order, ...]
    knowledge: Knowledge = Knowledge()


@dataclass(frozen=True)
class ReduceJob:
    hits: tuple[tuple[int, Hit], ...]  # each with its id in the backlog
    knowledge: Knowledge = Knowledge()


@dataclass(frozen=True)
class Features:
    code: frozenset[str] = frozenset()  # only lines that this process had not reached before
    kernel: frozenset[str] = frozenset()
    cells: frozenset[str] = frozenset()  # "op|dtype|operand kind"


@dataclass(frozen=True)
class GraphResult:
    target: str
    program: Program  # without its arguments' values
    verdict: Verdict
    reason: str | None = None  # why it is unjudged; for `rounding`, the by-design cause
    input_sets: int = 0
    elements: int = 0
    too_wide: int = 0
    features: Features = Features()
    hits: tuple[Hit, ...] = ()


@dataclass(frozen=True)
class Resolution:
    """What became of one hit."""

    hit_id: int
    cases: tuple[tuple[Case, tuple[Trigger, ...]], ...] = ()
    attributed: tuple[str, ...] = ()  # signatures of known findings, counted without reducing
    audited: bool = False  # it could have been attributed, but was reduced as a check
    misattributed: bool = False  # and the check led to another finding
    dropped: str | None = None  # why nothing came of it


@dataclass(frozen=True)
class JobResult:
    graphs: tuple[GraphResult, ...] = ()
    resolutions: tuple[Resolution, ...] = ()
    cpu_seconds: dict[str, float] = field(default_factory=dict)  # by phase, children included
    memory: int = 0  # bytes
    restarts: int = 0
    notices: tuple[str, ...] = ()  # each is shown to the user once


Job = FuzzJob | ReduceJob
