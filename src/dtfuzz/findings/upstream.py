"""Tell which filed report a reduced case is known from.

A match only labels a finding: it merges nothing and steers nothing. But `triage --new` leaves that
finding out, so an entry must say what sets its bug apart, and an op's name is never enough.
"""

from __future__ import annotations

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources

from dtfuzz.program import source
from dtfuzz.reduce.order import CONSTANT, OBSERVER, PRODUCER
from dtfuzz.results import triggers
from dtfuzz.results.finding import Case
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Blame

_STAND_INS = {CONSTANT, OBSERVER, PRODUCER}  # the reducer puts these in place of any op


@dataclass(frozen=True)
class KnownBug:
    """A case must meet every field that is given. `upstream.toml` describes them."""

    report: str
    about: str
    kinds: str
    device: str = ""
    culprit: str = ""
    ops: str = ""
    dtypes: str = ""
    shows: str = ""

    def __post_init__(self) -> None:
        if not (self.culprit or self.shows or (self.ops and self.dtypes)):
            raise ValueError(f"{self.report}: give its culprit, or more of its case than the ops")

    def matches(self, case: Case) -> bool:
        program, judgement = case.program, case.judgement
        ops = set(map(triggers.plain_op, program.nodes))
        listed = set(self.ops.split())
        dtypes = {tensor.dtype.value for tensor in program.tensors[:1]}
        shown = f"{case.title}\n{judgement.reason}\n{source.function(program)}"
        return bool(
            judgement.kind in self.kinds.split()
            and self.device in ("", TargetName.parse(case.target).device_type)
            and (not self.culprit or re.fullmatch(self.culprit, _culprit(case)))
            and (not listed or (ops & listed and ops <= listed | _STAND_INS))
            and (not self.dtypes or dtypes & set(self.dtypes.split()))
            and re.search(self.shows, shown)
        )


@cache
def known_bugs() -> tuple[KnownBug, ...]:
    text = resources.files("dtfuzz.findings").joinpath("upstream.toml").read_text(encoding="utf-8")
    return tuple(KnownBug(**entry) for entry in tomllib.loads(text)["bug"])


def report_of(case: Case) -> str | None:
    if TargetName.parse(case.target).backend != INDUCTOR or case.judgement.blame is Blame.EAGER:
        return None
    return next((bug.report for bug in known_bugs() if bug.matches(case)), None)


def _culprit(case: Case) -> str:
    found = case.diagnosis
    return " ".join(filter(None, [found.culprit.name, found.change])) if found else ""
