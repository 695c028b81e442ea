"""One page of the findings, or of the sweep's cells, that a request's query string asks for."""

from __future__ import annotations

import re
import sqlite3
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from flask import abort, request

from dtfuzz import spelling
from dtfuzz.program import names
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import cells, findings, progress, query, sweeps
from dtfuzz.store.cells import CellRow
from dtfuzz.store.findings import Filter, Summary
from dtfuzz.store.sweeps import Sweep
from dtfuzz.web.snapshot import refusing_with, snapshot

LISTS = ("status", "kind", "target", "op", "dtype")
PHRASES = ("culprit", "class")  # lists too, of names with spaces in them
FLAGS = ("new", "by_culprit")
CELL_LISTS = ("family", "op", "dtype", "verdict")
_TRUTH = dict.fromkeys(("1", "on", "true", "yes"), True) | dict.fromkeys(
    ("", "0", "off", "false", "no"), False
)
PAGE_SIZE, MAX_PAGE_SIZE = 50, 1000
_MAX_NUMBER = 10**10 - 1
_WORST_FIRST = tuple(reversed(Verdict))
T = TypeVar("T")


@dataclass(frozen=True)
class Page(Generic[T]):
    rows: list[T]
    total: int
    number: int  # from 1
    size: int

    @property
    def pages(self) -> int:
        return max(1, -(-self.total // self.size))


def read_findings() -> tuple[Page[Summary], Filter]:
    number, size = _page_asked()
    status, kind, target, op, dtype = map(request.args.getlist, LISTS)
    culprit, low_class = map(request.args.getlist, PHRASES)
    new, by_culprit = map(flag, FLAGS)
    since, run = request.args.get("since", ""), request.args.get("run")
    if since.isdecimal():
        since = f"@{since}"  # in an address, a bare number is a Unix time however small
    with snapshot() as db:
        with refusing_with(400):
            wanted = query.parse_filter(
                db, status, kind, target, op, dtype, since, culprit, low_class, new
            )
        if run and run not in (campaign.id for campaign in progress.campaigns(db)):
            abort(400, f"this store has no run {run!r:.40}")
        wanted = replace(wanted, run=run)
        found = findings.list_findings(db, wanted, size, (number - 1) * size, by_culprit)
        return Page(found, findings.count_findings(db, wanted), number, size), wanted


def read_cells() -> tuple[Page[CellRow], list[Sweep]]:
    """The worst first, and the sweeps that they are of: one, or all for a finding's cells."""
    number, size = _page_asked()
    families, ops, dtypes, verdicts = (spelling.words(request.args.getlist(n)) for n in CELL_LISTS)
    with snapshot() as db:
        with refusing_with(400):
            wanted: tuple[set[str], ...] = (
                {family.lower() for family in families},
                set(map(names.plain, ops)),
                set(map(names.dtype_named, dtypes)),
                {spelling.member(Verdict, word, "verdict") for word in verdicts},
            )
        with refusing_with(404):
            prefix = request.args.get("finding")
            finding = findings.resolve_id(db, prefix) if prefix else None
        chosen = sweeps_asked(db)[: None if finding else 1]
        if not chosen and (request.args.get("build") or request.args.get("target")):
            abort(404, "this store has no sweep of that build and target")
        found = [
            row
            for sweep in chosen
            for row in cells.rows(db, sweep.build, bitwise=sweep.bitwise, finding=finding)
            if row.target == sweep.target
        ]

    def is_wanted(row: CellRow) -> bool:
        own = (*sweeps.row_of(row.table, row.op), row.dtype, row.verdict)
        return all(not any_of or it in any_of for it, any_of in zip(own, wanted, strict=True))

    found = sorted(filter(is_wanted, found), key=lambda row: _WORST_FIRST.index(row.verdict))
    return Page(found[(number - 1) * size :][:size], len(found), number, size), chosen


def sweeps_asked(db: sqlite3.Connection) -> list[Sweep]:
    """Those that fit the request's build, target and rule, the latest first."""
    build, target = request.args.get("build"), request.args.get("target")
    with refusing_with(400):
        target = target and str(TargetName.parse(target))
    bitwise = flag("bitwise") if "bitwise" in request.args else None
    return [
        sweep
        for sweep in sweeps.list_sweeps(db)
        if build in (None, "", sweep.build)
        and target in (None, "", sweep.target)
        and bitwise in (None, sweep.bitwise)
    ]


def flag(name: str) -> bool:
    if (text := request.args.get(name, "").lower()) not in _TRUTH:
        abort(400, f"{name} takes 1 or 0, not {text!r:.40}")
    return _TRUTH[text]


def _page_asked() -> tuple[int, int]:
    return _number("page", 1), _number("per_page", PAGE_SIZE, MAX_PAGE_SIZE)


def _number(name: str, default: int, most: int = _MAX_NUMBER) -> int:
    if not (text := request.args.get(name)):
        return default
    if not re.fullmatch("[0-9]{1,10}", text) or not 1 <= int(text) <= most:
        abort(400, f"{name} takes a whole number from 1 to {most}, not {text!r:.40}")
    return int(text)
