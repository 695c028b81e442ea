"""Choose how a program or a call is judged, from its own properties.

1. Equality, if it has one right answer (`exactness`).
2. The legal range of each element, if it is short (`judge`).
3. At depth otherwise, one rewrite and one kernel at a time (`depth`).
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from dtfuzz.oracle import exactness
from dtfuzz.oracle.judge import FILING_SAMPLES, SEARCH_SAMPLES
from dtfuzz.program.graph import Form, Program
from dtfuzz.results.verdict import Method

# Errors pile up over more calls until the range hides anything, and more elements cost too much.
SHORT_CALLS, SHORT_ELEMENTS = 32, 2**20
FEW_CALLS = 8


class Effort(Enum):
    """What a verdict is wanted for, and so how much work it is worth."""

    SEARCH = auto()  # nearly every program passes, and each hit is judged again
    REDUCE = auto()  # a bug has been shown, and the question is whether it is still there
    REPORT = auto()  # a user will see it

    @property
    def samples(self) -> int:
        """Replays from which a legal range is drawn."""
        return FILING_SAMPLES if self is Effort.REPORT else SEARCH_SAMPLES


@dataclass(frozen=True)
class Size:
    """How much one call of a function does."""

    calls: int  # of torch functions
    largest: int  # elements in one tensor
    has_weights: bool  # it captures a float tensor of two or more dimensions

    @classmethod
    def of(cls, program: Program) -> Size:
        return cls(
            len(program.nodes),
            max((tensor.numel for tensor in program.tensors), default=0),
            any(t.dtype.is_float and len(t.shape) > 1 for t in program.captured),
        )

    @property
    def is_short(self) -> bool:
        return self.calls <= SHORT_CALLS and self.largest <= SHORT_ELEMENTS

    @property
    def is_model(self) -> bool:
        """False for a function of a few ops, whose author means just those ops."""
        return self.calls > FEW_CALLS or self.has_weights


def choose_method(program: Program, on_many_values: bool = False) -> Method:
    """Raises `exactness.Unjudgeable`. Only a chain can be run on many values, besides its own.

    A chain that writes nothing is held to its range even if it is exact, since the range also
    knows the sign of a zero and the fp64 result.
    """
    if on_many_values:
        return Method.RANGE
    writes = any(node.form is not Form.PLAIN for node in program.nodes)
    if (writes or not program.is_chain) and exactness.is_exact(program):
        return Method.EQUALITY
    if not program.is_chain and any(node.written for node in program.nodes):
        exactness.require_defined_writes(program)
    return Method.RANGE if program.is_chain or Size.of(program).is_short else Method.DEPTH
