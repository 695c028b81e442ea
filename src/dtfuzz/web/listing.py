"""One page of the findings that a request's query string asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from flask import abort, request

from dtfuzz.store import findings, query
from dtfuzz.store.findings import Filter, Summary
from dtfuzz.web.snapshot import refusing_with, snapshot

LISTS = ("status", "kind", "target", "op", "dtype")
PHRASES = ("culprit", "class")  # lists too, of names with spaces in them
FLAGS = ("new", "by_culprit")
_TRUTH = dict.fromkeys(("1", "on", "true", "yes"), True) | dict.fromkeys(
    ("", "0", "off", "false", "no"), False
)
PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000
_MAX_NUMBER = 10**10 - 1


@dataclass(frozen=True)
class Page:
    wanted: Filter
    findings: list[Summary]
    total: int
    number: int  # from 1
    size: int
    by_culprit: bool

    @property
    def pages(self) -> int:
        return max(1, -(-self.total // self.size))


def read_page() -> Page:
    number, size = _number("page", 1), _number("per_page", PAGE_SIZE, MAX_PAGE_SIZE)
    status, kind, target, op, dtype = map(request.args.getlist, LISTS)
    culprit, low_class = map(request.args.getlist, PHRASES)
    new, by_culprit = map(_flag, FLAGS)
    since = request.args.get("since", "")
    if since.isdecimal():
        since = f"@{since}"  # in an address, a bare number is a Unix time however small
    with snapshot() as db:
        with refusing_with(400):
            wanted = query.parse_filter(
                db, status, kind, target, op, dtype, since, culprit, low_class, new
            )
        found = findings.list_findings(db, wanted, size, (number - 1) * size, by_culprit)
        return Page(wanted, found, findings.count_findings(db, wanted), number, size, by_culprit)


def _flag(name: str) -> bool:
    if (text := request.args.get(name, "").lower()) not in _TRUTH:
        abort(400, f"{name} takes 1 or 0, not {text!r:.40}")
    return _TRUTH[text]


def _number(name: str, default: int, most: int = _MAX_NUMBER) -> int:
    if not (text := request.args.get(name)):
        return default
    if not re.fullmatch("[0-9]{1,10}", text) or not 1 <= int(text) <= most:
        abort(400, f"{name} takes a whole number from 1 to {most}, not {text!r:.40}")
    return int(text)
