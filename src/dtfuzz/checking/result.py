"""What `check` says of one compiled call, and what its child process tells its parent."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import Enum

from dtfuzz.program.graph import Program
from dtfuzz.results.finding import Setup
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Culprit, Evidence, Judgement, Kind, Verdict

REQUEST_FILE = "request.pickle"  # the `JobRequest`, in the folder that a job's processes share


@dataclass(frozen=True)
class CheckResult:
    """The verdict on one call of a compiled function. A field that does not apply is None."""

    file: str | None
    call: int | None  # which of a script's compiled calls, from 1
    target: str | None
    verdict: Verdict
    kind: Kind | None = None
    blame: Blame | None = None
    op: str | None = None  # the first op that goes wrong
    source: str | None = None  # its file:line
    reason: str | None = None
    where: str | None = None  # the result that is wrong, such as "the gradient of argument 0"
    evidence: Evidence | None = None
    module: str | None = None  # the path of the module that holds the op, such as "layers.0.norm"
    culprit: Culprit | None = None
    resolution: float | None = None  # of `rounding`: the least relative error that would show
    remarks: tuple[str, ...] = ()
    reproducer: str | None = None  # the file that `--out` wrote
    workaround: str | None = None
    culprit_source: str | None = None  # its file:line in torch
    upstream: str | None = None  # the report that it is known from
    finding: str | None = None  # its id in the store of `--db`
    graph: str | None = None  # if one graph was judged, such as "2, forward at model.py:12"
    rank: int | None = None  # of the process, in a distributed job
    test: str | None = None  # the node id of the pytest test that made the call

    @property
    def is_bug(self) -> bool:
        return self.verdict is Verdict.BUG

    @classmethod
    def of(
        cls, judgement: Judgement, target: str | None, call: int | None, where: str | None = None
    ) -> CheckResult:
        j = judgement
        facts = (j.verdict, j.kind, j.blame, j.op, j.source, j.reason)
        return cls(None, call, target, *facts, where, j.evidence, None, j.culprit, j.resolution)


def is_like(piece: Kind | None, whole: Kind | None) -> bool:
    """Whether a piece fails as its call did. A wrong dtype or shape may end as a wrong value."""
    if piece and whole and whole.family in (Kind.VALUE, Kind.SCALAR_ROUNDING):
        return piece.family in (whole.family, Kind.VALUE, Kind.DTYPE, Kind.SHAPE)
    return piece is whole


@dataclass(frozen=True)
class Leads:
    """Programs that may show the bug that was last announced, the smallest first."""

    target: TargetName
    programs: tuple[Program, ...]
    prelude: str  # Python that they need first: the user's custom ops, and some settings
    obstacle: str | None  # why the whole call is not among them
    # Where the op is only a guess: the line and module of each op near it, by the op's name.
    neighbours: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)


class Phase(Enum):
    """Whose code is running, and so who is to blame if the process dies or hangs."""

    FILE = "in the file's own code"
    EAGER = "in eager"
    COMPILING = "while compiling"
    RUNNING = "in compiled code"
    JUDGING = "while judging"


@dataclass(frozen=True)
class Activity:
    stage: Phase
    target: str | None = None
    call: int | None = None
    detail: str | None = None  # how far judging has come
    graph: str | None = None
    rank: int | None = None
    test: str | None = None

    def result(self, judgement: Judgement, where: str | None = None) -> CheckResult:
        """The verdict on the call that this is about."""
        result = CheckResult.of(judgement, self.target, self.call, where)
        return replace(result, graph=self.graph, rank=self.rank, test=self.test)


@dataclass(frozen=True)
class Suspect:
    """The op to name, should the process now die or hang."""

    op: str | None = None
    source: str | None = None


class EndOfScript(BaseException):
    """Ends the script, past any `except Exception` of its own."""


@dataclass(frozen=True)
class CheckRequest:
    setup: Setup | None
    target: str | None  # for a case file; a script makes its own choice
    reduces: bool = False  # its bugs will be reduced, and so need leads
    # After a crash or a hang: judge nothing, but find the op that causes it in this call.
    locate_crash: Activity | None = None


@dataclass(frozen=True)
class JobRequest:
    """What each process of a command is to do with its compiled calls."""

    setup: Setup | None
    reduces: bool = False
    harvests: bool = False  # cut them into pieces for the corpus, and judge nothing


@dataclass(frozen=True)
class Harvest:
    """The pieces that one graph of a job was cut into."""

    graph: str
    pieces: tuple[Program, ...]
    remarks: tuple[str, ...]  # on what was left out
