"""How much a bug would harm a real model. A case's severity is one of these; lower is worse.

The numbers are stored, so each keeps its meaning for good.
"""

from __future__ import annotations

from enum import IntEnum


class Harm(IntEnum):
    EVERYDAY = 5
    EVERYDAY_FAILURE = 7
    ORDINARY = 10
    UNDER_A_SETTING = 12
    ALIASING = 14
    STORED_FAILURE = 15  # where releases up to 0.2 ranked an everyday failure
    FLIPPED_BRANCH = 20
    METADATA = 30
    ORDINARY_FAILURE = 32
    SMALL_ERROR = 33
    EXTREME_VALUES = 35
    CRASH = 40
    COMPILE_ERROR = 50
    STRIDES = 55
    SCALAR_ROUNDING = 60
    SPECIAL_VALUES = 70
    MISSING_ERROR = 80
    SIGNED_ZERO = 90
    ACCURACY = 95


_WHY = {
    Harm.EVERYDAY: "silent, ordinary values, common ops, default settings",
    Harm.EVERYDAY_FAILURE: "loud, in everyday code with default settings",
    Harm.ORDINARY: "silent, ordinary values",
    Harm.UNDER_A_SETTING: "silent, ordinary values, needs a setting",
    Harm.ALIASING: "silent, a result shares memory where eager copies",
    Harm.STORED_FAILURE: "loud, ordinary values, common ops, default settings",
    Harm.FLIPPED_BRANCH: "silent, a rounded scalar flips a result",
    Harm.METADATA: "silent, a wrong dtype or shape, or a copy for a view",
    Harm.ORDINARY_FAILURE: "loud, ordinary values",
    Harm.SMALL_ERROR: "silent, but less than 1% off",
    Harm.EXTREME_VALUES: "silent, but needs extreme values",
    Harm.CRASH: "loud: a crash or a hang",
    Harm.COMPILE_ERROR: "loud: it does not compile",
    Harm.STRIDES: "right values, other strides",
    Harm.SCALAR_ROUNDING: "only a scalar's rounding",
    Harm.SPECIAL_VALUES: "silent, only with NaN or infinity",
    Harm.MISSING_ERROR: "only where eager raises",
    Harm.SIGNED_ZERO: "only the sign of a zero",
    Harm.ACCURACY: "only a slight error",
}
_LOW_CLASSES = {
    Harm.SCALAR_ROUNDING: "scalar rounding",
    Harm.MISSING_ERROR: "missing errors",
    Harm.SIGNED_ZERO: "signed zeros",
}


def why(severity: int) -> str:
    """Why a finding ranks where it does, in a few words."""
    return _WHY[_harm(severity)]


def low_class(severity: int) -> str | None:
    """The name of its class, if such findings are many and slight enough to share one line."""
    return _LOW_CLASSES.get(_harm(severity))


def _harm(severity: int) -> Harm:
    """A store may hold a number that a later release has added."""
    return max((harm for harm in Harm if harm <= severity), default=Harm.EVERYDAY)
