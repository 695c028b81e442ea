"""One page of the findings that a request's query string asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from flask import abort, request

from dtfuzz.errors import UserError
from dtfuzz.ops import FAMILIES
from dtfuzz.program.dtypes import DType
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Kind
from dtfuzz.store import findings, progress
from dtfuzz.store.findings import UNRESOLVED, Filter, Status, Summary
from dtfuzz.web.snapshot import snapshot

E = TypeVar("E", bound=StrEnum)
ALL, LAST = "all", "last"
FILTERS = ("status", "kind", "target", "op", "dtype", "since")
PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000
MAX_CHOICES = 20  # for one filter; SQLite limits the depth of an expression
_MAX_NUMBER = 10**10 - 1


@dataclass(frozen=True)
class Page:
    findings: list[Summary]
    total: int
    number: int  # from 1
    size: int

    @property
    def pages(self) -> int:
        return max(1, -(-self.total // self.size))


def read_page() -> Page:
    number, size = _number("page", 1), _number("per_page", PAGE_SIZE, MAX_PAGE_SIZE)
    with snapshot() as db:
        if request.args.get("since") == LAST:
            since = max((campaign.started for campaign in progress.campaigns(db)), default=0.0)
        else:
            since = _number("since", 0)
        wanted = _filter(since or None)
        total = findings.count_findings(db, wanted)
        found = findings.list_findings(db, wanted, number * size)
    return Page(found[(number - 1) * size :], total, number, size)


def _filter(since: float | None) -> Filter:
    try:
        targets = tuple(str(TargetName.parse(name)) for name in _words("target"))
    except UserError as error:
        abort(400, str(error))
    ops = (op for name in _words("op") for op in FAMILIES.get(name, (name,)))
    return Filter(
        statuses=() if ALL in _words("status") else _members(Status, "status") or UNRESOLVED,
        kinds=_members(Kind, "kind"),
        targets=targets,
        ops=tuple(dict.fromkeys(ops)),
        dtypes=_members(DType, "dtype"),
        since=since,
    )


def _words(name: str) -> list[str]:
    words = (word.strip() for value in request.args.getlist(name) for word in value.split(","))
    distinct = list(dict.fromkeys(filter(None, words)))
    if len(distinct) > MAX_CHOICES:
        abort(400, f"{name} takes at most {MAX_CHOICES} values")
    return distinct


def _members(kind: type[E], name: str) -> tuple[E, ...]:
    known = {member.value: member for member in kind}
    try:
        return tuple(known[word] for word in _words(name))
    except KeyError as error:
        abort(400, f"{error!s:.80} is not a {name}: use {', '.join(known)}")


def _number(name: str, default: int, most: int = _MAX_NUMBER) -> int:
    if not (text := request.args.get(name)):
        return default
    if not re.fullmatch("[0-9]{1,10}", text) or not 1 <= int(text) <= most:
        abort(400, f"{name} takes a whole number from 1 to {most}, not {text!r:.40}")
    return int(text)
