"""The options that choose findings, which `triage` and `export` share."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, TypeVar

import typer

from dtfuzz import ops
from dtfuzz.cli.options import parse_duration
from dtfuzz.errors import UserError
from dtfuzz.program.dtypes import DType
from dtfuzz.results.verdict import Kind
from dtfuzz.store import progress
from dtfuzz.store.findings import UNRESOLVED, Filter, Status

E = TypeVar("E", bound=StrEnum)
ALL = "all"
LAST = "last"

Statuses = Annotated[
    list[str] | None,
    typer.Option("--status", metavar="A,B", help=f"Any of {', '.join(Status)}; or {ALL}."),
]
Kinds = Annotated[
    list[str] | None, typer.Option("--kind", metavar="A,B", help=f"Any of {', '.join(Kind)}.")
]
FoundOn = Annotated[
    list[str] | None, typer.Option("--target", metavar="A,B", help="Found on one of these targets.")
]
Ops = Annotated[
    list[str] | None,
    typer.Option("--op", "--ops", metavar="A,B", help="Holds one of these ops, or families."),
]
DTypes = Annotated[
    list[str] | None,
    typer.Option("--dtype", "--dtypes", metavar="A,B", help="Holds one of these dtypes."),
]
Since = Annotated[
    str | None,
    typer.Option(
        "--since",
        "--new-since",
        metavar="WHEN",
        help=f"New or reopened since: a time ago (12h), a date (2026-01-31), or {LAST} for the "
        "start of the latest campaign.",
    ),
]


def build_filter(
    store: sqlite3.Connection,
    statuses: Statuses,
    kinds: Kinds,
    targets: FoundOn,
    op_names: Ops,
    dtypes: DTypes,
    since: Since,
    default: tuple[Status, ...] = UNRESOLVED,
) -> Filter:
    short_names = {dtype.torch_name: dtype.value for dtype in DType}
    return Filter(
        statuses=() if ALL in _words(statuses) else _members(Status, _words(statuses)) or default,
        kinds=_members(Kind, _words(kinds)),
        targets=_words(targets),
        ops=_with_other_spellings(ops.resolve(_words(op_names))),
        dtypes=_members(DType, (short_names.get(word, word) for word in _words(dtypes))),
        since=None if since is None else _moment(store, since),
    )


def _words(options: list[str] | None) -> tuple[str, ...]:
    words = (word.strip() for option in options or () for word in option.split(","))
    return tuple(dict.fromkeys(words))


def _members(kind: type[E], words: Iterable[str]) -> tuple[E, ...]:
    known = {member.value: member for member in kind}
    try:
        return tuple(known[word] for word in words)
    except KeyError as error:
        choices = ", ".join(known)
        raise UserError(f"{error!s:.80} is not a {kind.__name__.lower()}: use {choices}") from error


def _with_other_spellings(names: tuple[str, ...]) -> tuple[str, ...]:
    plain = {ops.CATALOGUE[name].same_as or name for name in names}
    return tuple(name for name, op in ops.CATALOGUE.items() if (op.same_as or name) in plain)


def _moment(store: sqlite3.Connection, text: str) -> float:
    if text == LAST:
        return max((campaign.started for campaign in progress.campaigns(store)), default=0.0)
    try:
        if "-" in text:
            return datetime.fromisoformat(text).timestamp()
        return time.time() - parse_duration(text)
    except (OverflowError, UserError, ValueError) as error:
        raise UserError(
            f"--since takes a time ago (12h), a date (2026-01-31) or {LAST}, not {text!r:.80}"
        ) from error
