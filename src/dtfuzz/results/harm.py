"""How much a bug would harm a real model. A case's severity is one of these; lower is worse.

The numbers are stored, so each keeps its meaning for good.
"""

from __future__ import annotations

from enum import IntEnum
from functools import cache


class Harm(IntEnum):
    why: str  # a finding ranks where it does, in a few words
    low_class: str | None  # if such findings are many and slight enough to share one line

    def __new__(cls, severity: int, why: str, low_class: str | None = None) -> Harm:
        harm = int.__new__(cls, severity)
        harm._value_, harm.why, harm.low_class = severity, why, low_class
        return harm

    EVERYDAY = 5, "silent, ordinary values, common ops, default settings"
    EVERYDAY_FAILURE = 7, "loud, in everyday code with default settings"
    ORDINARY = 10, "silent, ordinary values"
    UNDER_A_SETTING = 12, "silent, ordinary values, needs a setting"
    ALIASING = 14, "silent, a result shares memory where eager copies"
    # Where releases up to 0.2 ranked an everyday failure.
    STORED_FAILURE = 15, "loud, ordinary values, common ops, default settings"
    FLIPPED_BRANCH = 20, "silent, a rounded scalar flips a result"
    METADATA = 30, "silent, a wrong dtype or shape, or a copy for a view"
    ORDINARY_FAILURE = 32, "loud, ordinary values"
    SMALL_ERROR = 33, "silent, but less than 1% off"
    EXTREME_VALUES = 35, "silent, but needs extreme values"
    CRASH = 40, "loud: a crash or a hang"
    COMPILE_ERROR = 50, "loud: it does not compile"
    STRIDES = 55, "right values, other strides"
    SCALAR_ROUNDING = 60, "only a scalar's rounding", "scalar rounding"
    SPECIAL_VALUES = 70, "silent, only with NaN or infinity"
    MISSING_ERROR = 80, "only where eager raises", "missing errors"
    SIGNED_ZERO = 90, "only the sign of a zero", "signed zeros"
    ACCURACY = 95, "only a slight error"


@cache
def harm_at(severity: int) -> Harm:
    """A store may hold a number that a later release has added."""
    return max((harm for harm in Harm if harm <= severity), default=Harm.EVERYDAY)
