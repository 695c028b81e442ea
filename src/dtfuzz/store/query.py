"""Choose findings by what a user typed. `triage`, `export` and the dashboard all ask here."""

from __future__ import annotations

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches

from dtfuzz import spelling
from dtfuzz.errors import UserError
from dtfuzz.ops import FAMILIES, is_known, op_of
from dtfuzz.program import names
from dtfuzz.results import switch
from dtfuzz.results.harm import Harm
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Culprit, Kind
from dtfuzz.store import findings, progress, sweeps
from dtfuzz.store.findings import UNRESOLVED, Filter, Status

ALL, LAST, NONE = "all", "last", "none"
CLASSES = {name.replace(" ", "-"): name for harm in Harm if (name := harm.low_class)}
# A store may well have no culprit in one of these, and asking is no mistake.
_STAGES = {
    *(switch.PRE_GRAD, switch.JOINT, switch.POST_GRAD),
    *(switch.PATTERN, switch.DECOMPOSITION, switch.LOWERING),
}
_NO_SUCH_CULPRIT = Culprit("", "")
MAX_TARGETS = 100
Typed = Iterable[str] | None


def parse_filter(
    db: sqlite3.Connection,
    status: Typed = None,
    kind: Typed = None,
    target: Typed = None,
    op: Typed = None,
    dtype: Typed = None,
    since: str | None = None,
    culprit: Typed = None,
    low_class: Typed = None,
    new: bool = False,
    default: tuple[Status, ...] = UNRESOLVED,
) -> Filter:
    words = spelling.words
    named = [word for word in words(status) if word.lower() != ALL]
    statuses = tuple(spelling.member(Status, word, "status") for word in named)
    if len(words(target)) > MAX_TARGETS:
        raise UserError(f"a filter takes at most {MAX_TARGETS} targets")
    return Filter(
        statuses=() if len(named) < len(words(status)) else statuses or default,
        kinds=tuple(spelling.member(Kind, word, "kind") for word in words(kind)),
        targets=tuple(str(TargetName.parse(word)) for word in words(target)),
        ops=tuple(dict.fromkeys(_ops(db, words(op)))),
        dtypes=tuple(map(names.dtype_named, words(dtype))),
        since=_moment(db, since.strip()) if since and since.strip() else None,
        culprits=tuple(dict.fromkeys(_culprits(db, culprit or ()))),
        classes=tuple(map(_class, _phrases(low_class or ()))),
        new=new,
    )


def _phrases(values: Iterable[str]) -> list[str]:
    """These names have spaces in them, so only commas part them."""
    return [phrase.strip() for value in values for phrase in value.split(",") if phrase.strip()]


def _plain(name: str) -> str:
    return " ".join(re.split(r"[\s:,_-]+", name.lower().replace("::", "."))).strip()


def _class(typed: str) -> str:
    for name in CLASSES.values():
        if _plain(typed).removesuffix("s") == name.removesuffix("s"):
            return name
    raise UserError(f"no class is called {typed!r:.80}; choose from {', '.join(CLASSES)}")


def _culprits(db: sqlite3.Connection, values: Iterable[str]) -> Iterator[Culprit | None]:
    """A stage, a name, or both as a listing or `check` prints them."""
    if not (values := [value for value in values if value.strip(", ")]):
        return
    known: dict[str, list[Culprit | None]] = {_plain(s): [_NO_SUCH_CULPRIT] for s in _STAGES}
    known[NONE] = [None]
    for culprit in (held := findings.culprits(db)):
        short = re.sub(r"^(?:aten|prims)\.(\w+).*", r"\1", culprit.name)
        for name in {culprit.name, short, f"aten.{short}", ""}:
            for spelt in filter(None, (name, f"{culprit.stage} {name}")):
                known.setdefault(_plain(spelt), []).append(culprit)
    for value in values:
        for phrase in [value] if _plain(value) in known else _phrases([value]):
            if _plain(phrase) not in known:
                close = get_close_matches(phrase[:80], {culprit.name for culprit in held})
                hint = "`dtfuzz triage --by-culprit` lists them"
                hint = f"did you mean {', '.join(close)}?" if close else hint
                raise UserError(f"no finding has the culprit {phrase!r:.80}; {hint}")
            yield from known[_plain(phrase)]


def _ops(db: sqlite3.Connection, words: Iterable[str]) -> Iterator[str]:
    """For each word, the name to look for among `names.spellings`."""
    stored: set[str] | None = None
    for word in words:
        if name := names.op_named(word):
            yield name if name in FAMILIES else op_of(name).same_as or name
            continue
        if stored is None:
            held = {op for seen in sweeps.sightings(db) for op in seen.ops}
            stored = {spelt for op in held for spelt in names.spellings(op)}
        name = names.plain(word)
        spelt = (word.removeprefix("torch.ops."), name, f"torch.{name}", f"torch._{name}")
        if name not in stored and not any(map(is_known, spelt)):
            raise names.no_such_op(word)
        yield name


def _moment(db: sqlite3.Connection, text: str) -> float:
    if text.lower() == LAST:
        return max((campaign.started for campaign in progress.campaigns(db)), default=0.0)
    # A smaller number is a duration, in seconds.
    if (unix := re.fullmatch("(@?)([0-9]{1,12})", text)) and (
        unix[1] or int(unix[2]) > spelling.MAX_DURATION
    ):
        return float(unix[2])
    with suppress(OverflowError, UserError, ValueError):
        if "-" in text:
            return datetime.fromisoformat(text.replace(" UTC", "Z")).timestamp()
        return time.time() - spelling.duration(text.lower().removesuffix(" ago"))
    raise UserError(
        f"since takes a time ago (12h), a date (2026-01-31), a Unix time or {LAST}, "
        f"not {text!r:.80}"
    )
