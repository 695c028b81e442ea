"""The plain data that passes between the coordinator and its workers."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field

from dtfuzz.model.finding import Case, Environment, Hit, Setting, Trigger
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
    favours_constants: bool = False  # for a target that builds captured tensors into its code
    mutates: bool = True  # in-place and `out=` forms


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
    blind: bool = False  # the generator ignores what the campaign has learnt


def graph_seed(seed: int, index: int) -> int:
    """Each graph has its own seed, so it does not depend on which worker makes it."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{index}".encode()).digest()[:7])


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
    cells: frozenset[str] = frozenset()  # those that have been tried


@dataclass(frozen=True)
class FuzzJob:
    orders: tuple[Order, ...]
    knowledge: Knowledge = Knowledge()


@dataclass(frozen=True)
class ReduceJob:
    hits: tuple[tuple[int, Hit], ...]  # each with its id in the backlog
    thorough: frozenset[int] = frozenset()  # the ids of those to reduce even if they look known
    knowledge: Knowledge = Knowledge()


@dataclass(frozen=True)
class Features:
    code: frozenset[str] = frozenset()  # only lines that this process had not reached before
    kernel: frozenset[str] = frozenset()
    cells: frozenset[str] = frozenset()  # "op|dtype|operand kind"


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
    order: int = 0  # its position in the job
    cpu_seconds: float = 0.0  # to lower, run and judge it; its share of a build is left out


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


@dataclass(frozen=True)
class Greeting:
    """What a worker says once it has started."""

    environment: Environment
    targets: tuple[str, ...]  # as resolved, without device indices
    batch_size: int


Job = FuzzJob | ReduceJob
