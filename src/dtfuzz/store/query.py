"""Choose findings by what a user typed. `triage`, `export` and the dashboard all ask here."""

from __future__ import annotations

import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from dtfuzz import spelling
from dtfuzz.errors import UserError
from dtfuzz.ops import FAMILIES, is_known, op_of
from dtfuzz.program import names
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Kind
from dtfuzz.store import progress, records
from dtfuzz.store.findings import UNRESOLVED, Filter, Status

ALL, LAST = "all", "last"
MAX_TARGETS = 100  # SQLite limits the depth of an expression
Typed = Iterable[str] | None


def parse_filter(
    db: sqlite3.Connection,
    status: Typed = None,
    kind: Typed = None,
    target: Typed = None,
    op: Typed = None,
    dtype: Typed = None,
    since: str | None = None,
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
    )


def _ops(db: sqlite3.Connection, words: Iterable[str]) -> Iterator[str]:
    """An op stands for all its spellings. One outside the catalogue is taken as it is written."""
    stored: set[str] | None = None
    for word in words:
        if name := names.op_named(word):
            yield from (op_of(member).same_as or member for member in FAMILIES.get(name, (name,)))
            continue
        if stored is None:
            rows = db.execute("SELECT DISTINCT ops FROM cases")
            held = {op for (ops,) in rows for op in records.text(ops).split()}
            stored = {spelt for op in held for spelt in names.spellings(op)}
        name = word.removeprefix("torch.ops.").replace("::", ".")
        if name not in stored and not is_known(name):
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
