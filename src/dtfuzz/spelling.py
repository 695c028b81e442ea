"""Values as people type them. Commands, the dashboard and the Python API all read them here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import TypeVar

from dtfuzz.errors import UserError

E = TypeVar("E", bound=StrEnum)
MAX_DURATION = 10 * 365 * 86400  # seconds; the system's timers overflow far beyond it
_UNITS = {
    spelt: seconds
    for seconds, spellings in {
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        7 * 86400: "w week weeks",
    }.items()
    for spelt in spellings.split()
}
_AMOUNT = r"[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20}"
_PART = rf"({_AMOUNT}) ?({'|'.join(_UNITS)})(?![a-z]),? ?"


def words(values: Iterable[str] | None) -> tuple[str, ...]:
    """What a repeated flag names, with commas or spaces between: each word once, in order."""
    return tuple(dict.fromkeys(" ".join(values or ()).replace(",", " ").split()))


def member(choices: Iterable[E], word: str, noun: str, aliases: Mapping[str, E] = {}) -> E:
    """Case does not matter, and `_` will do for `-`."""
    known = {choice.value: choice for choice in choices}
    spelt = word.strip().lower()
    found = known.get(spelt.replace("_", "-")) or aliases.get(spelt)
    if found is None or found not in known:
        raise UserError(f"no {noun} is called {word!r:.80}; choose from {', '.join(known)}")
    return found


def duration(text: str) -> float:
    """The seconds in "90s", "10 min", "1h 30m", ".5h" or a bare number of seconds."""
    spelt = " ".join(text.lower().split())
    if re.fullmatch(_AMOUNT, spelt):
        spelt += "s"
    if not re.fullmatch(f"(?:{_PART})+", spelt):
        raise UserError(f"{text!r:.80} is not a duration: write 90s, 10m, 1h30m or 2d")
    seconds = sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, spelt))
    if not 0 < seconds <= MAX_DURATION:
        raise UserError(f"the duration {text!r:.80} must be above zero and at most ten years")
    return seconds
