"""What the oracle says about one compiled function."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from dtfuzz.dtypes import Number

CALLED_BY = ", called by "  # between the frames in an error's source
COMPILER_HANGS = "the compiler does not finish"
DRAWS_AGAIN = "the backward pass draws other random numbers than its forward pass"
SPOILS_HEAP = "spoils the heap"
EAGER_REFUSES = "eager refuses every input"  # the reason for `unjudged` where neither side ran


class Verdict(StrEnum):
    MATCH = "match"
    ROUNDING = "rounding"
    UNDEFINED = "undefined"
    UNJUDGED = "unjudged"
    BUG = "bug"


class Kind(StrEnum):
    """The kinds of bug, most serious first."""

    VALUE = "value"
    DTYPE = "dtype"
    SHAPE = "shape"
    ALIAS = "alias"
    STRIDE = "stride"
    CRASH = "crash"
    TIMEOUT = "timeout"
    COMPILE_ERROR = "compile-error"
    SCALAR_ROUNDING = "scalar-rounding"
    SPECIAL_VALUE = "special-value"
    MISSING_ERROR = "missing-error"
    ACCURACY = "accuracy"

    @property
    def family(self) -> Kind:
        """One wrong formula shows as any of three kinds, depending only on the inputs."""
        return Kind.VALUE if self in (Kind.SPECIAL_VALUE, Kind.ACCURACY) else self


class Blame(StrEnum):
    COMPILED = "compiled"
    EAGER = "eager"
    UNKNOWN = "unknown"


class Method(StrEnum):
    """How the judge compares compiled results with eager's."""

    EQUALITY = "equality"  # the program has one right answer
    RANGE = "range"  # each element must lie among the results that legal roundings give
    DEPTH = "depth"  # each rewrite and each kernel is checked alone


class Part(StrEnum):
    OUTPUT = "output"
    GRADIENT = "gradient"
    INPUT = "input"  # as the call left it
    INTERMEDIATE = "intermediate"  # a value inside a long program


@dataclass(frozen=True)
class Evidence:
    """One result that is wrong and, for a wrong value, its worst element."""

    part: Part
    position: int  # among the flattened outputs or, for the other parts, the flattened arguments
    dtype: str  # eager's, as torch prints it without the prefix
    shape: tuple[int, ...]
    index: tuple[int, ...] = ()
    eager: Number | None = None
    compiled: Number | None = None
    fp64: Number | None = None
    low: Number | None = None  # the legal results; -0.0 counts as below 0.0; None: only NaN
    high: Number | None = None
    nan_legal: bool = False
    ulps: float | None = None  # from eager to compiled; None unless both are finite
    differing: int = 0  # elements of this result outside the envelope
    operands: tuple[Number, ...] = ()  # of `Judgement.op` at this element, where it is pointwise
    partner: tuple[Part, int] | None = None  # for an alias: the other result


@dataclass(frozen=True)
class Culprit:
    """The narrowest part of the compiler that is seen to be at fault."""

    stage: str  # such as "lowering", "decomposition" or "post-grad"
    name: str  # the op or the pass


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    kind: Kind | None = None
    blame: Blame | None = None
    op: str | None = None  # the first ATen op that goes wrong, such as "remainder"
    source: str | None = None  # file:line of that op; for an error, the frame that raised it
    reason: str | None = None  # one line: why it is unjudged, or what went wrong
    evidence: Evidence | None = None
    elements: int = 0  # compared
    too_wide: int = 0  # of those, the ones that differ and whose envelope says nothing
    culprit: Culprit | None = None
    resolution: float | None = None  # of `rounding`: the least relative error that would show
    method: Method | None = None  # None in stores that did not record it

    @property
    def is_signed_zero(self) -> bool:
        return self.evidence is not None and self.evidence.eager == self.evidence.compiled == 0

    @property
    def is_overwritten(self) -> bool:
        """What goes wrong is that a later call changes the output of an earlier one."""
        return self.kind is Kind.ALIAS and self.evidence is None

    @property
    def is_lost_alias(self) -> bool:
        """Compiled code copies where eager shares memory."""
        return self.kind is Kind.ALIAS and (self.reason or "").endswith("only in eager")

    @property
    def spoils_heap(self) -> bool:
        """The allocator aborts, in the call or after it."""
        return self.kind is Kind.CRASH and (self.reason or "").endswith((SPOILS_HEAP, "SIGABRT"))

    @property
    def is_in_gradient(self) -> bool:
        return self.evidence is not None and self.evidence.part is Part.GRADIENT

    @property
    def is_inside(self) -> bool:
        """Whether its evidence is a value on the way, which no caller can see."""
        return self.evidence is not None and self.evidence.part is Part.INTERMEDIATE

    @property
    def is_unseen(self) -> bool:
        """Whether it is a wrong value that no result has been seen to hold."""
        return self.is_inside or (self.kind is Kind.VALUE and self.evidence is None)

    @property
    def is_bug(self) -> bool:
        return self.verdict is Verdict.BUG


def bug(kind: Kind, reason: str, source: str | None = None) -> Judgement:
    return Judgement(Verdict.BUG, kind, Blame.COMPILED, reason=reason, source=source)


def unjudged(reason: str) -> Judgement:
    return Judgement(Verdict.UNJUDGED, reason=reason)
