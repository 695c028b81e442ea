"""Count and list the sweep's cells, and say which ops and dtypes each finding shows in."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from dtfuzz.dtypes import DType
from dtfuzz.program import names
from dtfuzz.results.cell import FEEDS, Table, family_of
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import records

Place = tuple[str, str, DType]  # a cell's family, op and dtype


@dataclass(frozen=True)
class Sweep:
    """The cells of one build on one target, judged by one rule."""

    build: str
    target: str
    bitwise: bool
    verdicts: dict[Verdict, int]

    @property
    def cells(self) -> int:
        return sum(self.verdicts.values())


@dataclass(frozen=True)
class Sighting:
    """A variant of a finding, or those of its cells that have one op, dtype and target."""

    finding: str
    target: str
    ops: list[str]
    dtypes: list[str]


def list_sweeps(db: sqlite3.Connection) -> list[Sweep]:
    """The latest used build first."""
    rows = db.execute(
        "SELECT build, target, bitwise, verdict, count(*) FROM cells GROUP BY 1, 2, 3, 4 ORDER BY"
        " (SELECT max(started) FROM campaigns c WHERE c.build = cells.build) DESC, 1, 3, 2"
    )
    found: dict[tuple[str, str, bool], dict[Verdict, int]] = {}
    for build, target, bitwise, verdict, count in rows:
        if bitwise not in (0, 1):
            raise records.Damaged(f"{bitwise!r:.40} is neither true nor false")
        key = records.text(build), records.target(target), bool(bitwise)
        found.setdefault(key, dict.fromkeys(Verdict, 0))[records.build(Verdict, verdict)] = count
    return [Sweep(*key, verdicts) for key, verdicts in found.items()]


def verdicts_by_place(db: sqlite3.Connection, sweep: Sweep) -> dict[Place, Counter[Verdict]]:
    rows = db.execute(
        "SELECT cell_table, op, dtype, verdict, count(*) FROM cells"
        " WHERE build = ? AND bitwise = ? AND target = ? GROUP BY 1, 2, 3, 4",
        [sweep.build, sweep.bitwise, sweep.target],
    )
    found: dict[Place, Counter[Verdict]] = defaultdict(Counter)
    for table, op, dtype, verdict, count in rows:
        family, name = row_of(records.build(Table, table), records.text(op))
        found[family, name, records.build(DType, dtype)][records.build(Verdict, verdict)] += count
    return dict(found)


@cache
def row_of(table: Table, op: str) -> tuple[str, str]:
    """The family and op that a cell counts under. If one op feeds another, that is the second."""
    name = names.plain(ops_of(op)[-1])
    is_one_op = table is not Table.MEMORY and FEEDS not in op
    return names.family(name) if is_one_op else family_of(table, op), name


def ops_of(cell_op: str) -> list[str]:
    """`elu` and `to`, of `elu>to:bf16`."""
    return [part.partition(":")[0] for part in cell_op.split(FEEDS)]


def sightings(db: sqlite3.Connection) -> Iterator[Sighting]:
    """The filters and the heat map both read these, so a count always equals its list."""
    text = records.text
    for finding, target, ops, dtypes in db.execute(
        "SELECT finding, target, ops, dtypes FROM cases"
    ):
        yield Sighting(text(finding), text(target), text(ops).split(), text(dtypes).split())
    for finding, target, op, dtype in db.execute(
        "SELECT DISTINCT coalesce(duplicate_of, id), cells.target, op, dtype"
        " FROM cells CROSS JOIN findings ON id = finding"
    ):
        yield Sighting(text(finding), text(target), ops_of(text(op)), [text(dtype)])
