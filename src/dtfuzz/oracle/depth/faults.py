"""What the checks at depth find."""

from __future__ import annotations

from dataclasses import dataclass, field

from dtfuzz.capture.trace import Trace
from dtfuzz.oracle.depth.spread import MOST_RUNS
from dtfuzz.results.verdict import Judgement

GROSS = 0.5  # a check that could not have seen this relative error has judged nothing
# A resolution is met by this share of the values. Up to a fifth are zero but for rounding, such as
# the means of rows that were normalised before.
_MOST = 0.75


@dataclass(frozen=True)
class Fault:
    judgement: Judgement  # its op and source are a best guess until ops are compiled alone
    where: str | None = None  # the wrong value; None for a result, which the evidence identifies
    module: str | None = None
    trace: Trace | None = None  # ops among which it lies, with the values that they met
    position: int | None = None  # of the guess in the trace
    in_kernels: bool = False  # the trace is of a generated kernel, and its ops were not rewritten
    is_isolated: bool = False  # the op at `position` is wrong when it is compiled alone


@dataclass
class Tally:
    """What passed, and what could not be looked at."""

    runs: int = MOST_RUNS  # with noise, that a value is given to pass
    emulates_casts: bool = False  # kernels must round after each pointwise op
    values: int = 0
    resolutions: list[float] = field(default_factory=list)
    coarsest: float = 2.0**-16  # the resolution of the rewrite check, which all ops pass through
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def met_by_most(resolutions: list[float]) -> float:
    return sorted(resolutions)[int(_MOST * len(resolutions))] if resolutions else 0.0
