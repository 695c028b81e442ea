"""The sweep's results: a row for each cell on each build and target. They are also its cursor.

Failing cells with one `signature` are a group. Only the first of a group becomes a hit, and the
finding that comes of that hit is given to them all.
"""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from dtfuzz.dtypes import DType
from dtfuzz.program.graph import Mode
from dtfuzz.results.cell import CellResult, Table
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import records

STORED = (
    "build, bitwise, target, name, cell_table, op, dtype, mode, verdict, max_ulp, note, signature,"
    " finding"
)
_COLUMNS = "cells.name, cell_table, op, dtype, mode, cells.target, verdict, max_ulp"
_MAX_NOTE = 200


@dataclass(frozen=True)
class CellRow:
    cell: str
    table: Table
    op: str
    dtype: DType
    mode: Mode
    target: str
    verdict: Verdict
    max_ulp: float
    finding: str | None
    note: str | None


def rows(
    db: sqlite3.Connection,
    build: str | None = None,
    *,
    bitwise: bool | None = None,
    finding: str | None = None,
) -> Iterator[CellRow]:
    """By name and target. A finding that is marked as a duplicate gives way to its original."""
    found = db.execute(
        f"SELECT {_COLUMNS}, coalesce(duplicate_of, finding) AS own, cells.note FROM cells"
        " LEFT JOIN findings ON findings.id = finding"
        " WHERE build = coalesce(?1, build) AND bitwise = coalesce(?2, bitwise)"
        " AND (?3 IS NULL OR own = ?3) ORDER BY cells.name, cells.target",
        [build, bitwise, finding],
    )
    for name, table, op, dtype, mode, target, verdict, ulps, owner, note in found:
        yield CellRow(
            records.text(name),
            records.build(Table, table),
            records.text(op),
            records.build(DType, dtype),
            records.build(Mode, mode),
            records.target(target),
            records.build(Verdict, verdict),
            _steps(ulps),
            owner and records.finding_id(owner),
            note and records.text(note),
        )


def done(db: sqlite3.Connection, build: str, bitwise: bool, targets: Iterable[str]) -> set[str]:
    """The names of the cells that have a verdict on every one of these targets."""
    query = "SELECT name FROM cells WHERE build = ? AND bitwise = ? AND target = ?"
    each = ({name for (name,) in db.execute(query, [build, bitwise, t])} for t in targets)
    return set.intersection(*each)


def group(db: sqlite3.Connection, build: str, signature: str) -> tuple[bool, str | None]:
    """Whether any failing cell has this signature, and their finding once they have one."""
    count, finding = db.execute(
        "SELECT count(*), max(finding) FROM cells WHERE build = ? AND signature = ?",
        [build, signature],
    ).fetchone()
    return count > 0, finding and records.finding_id(finding)


def add(
    db: sqlite3.Connection,
    build: str,
    bitwise: bool,
    target: str,
    result: CellResult,
    finding: str | None = None,
) -> None:
    cell, ulps = result.cell, result.max_ulp
    db.execute(
        "INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(build, bitwise, target, cell.name, cell.table, cell.op, cell.dtype, cell.mode),
            *(result.verdict, ulps if math.isfinite(ulps) else None),
            result.reason and records.storable(result.reason[:_MAX_NOTE]),
            *(result.hit and result.hit.group, finding),
        ),
    )


def settle(db: sqlite3.Connection, build: str, signature: str, finding: str) -> int:
    """Give a group its finding. Returns the number of its cells."""
    query = "UPDATE cells SET finding = ? WHERE build = ? AND signature = ?"
    return db.execute(query, [finding, build, signature]).rowcount


def retract(db: sqlite3.Connection, build: str, signature: str, why: str) -> None:
    """The group's hit gave no finding, so its cells are neither bugs nor passes."""
    db.execute(
        "UPDATE cells SET verdict = ?, note = ?, signature = NULL"
        " WHERE build = ? AND signature = ? AND finding IS NULL",
        [Verdict.UNJUDGED, records.storable(why[:_MAX_NOTE]), build, signature],
    )


def _steps(stored: object) -> float:
    if stored is not None and not (isinstance(stored, float) and stored >= 0):
        raise records.Damaged(f"{stored!r:.40} is not a distance")
    return math.inf if stored is None else stored
