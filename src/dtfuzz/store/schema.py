"""The tables, as a list of migrations. A store's version is the number it has had applied."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sqlite_utils import Database

APPLICATION_ID = int.from_bytes(b"dtfz")
# `max_ulp` is NULL where it is infinite.
CELLS = """cells (
    build TEXT, bitwise INTEGER, target TEXT, name TEXT,
    cell_table TEXT, op TEXT, dtype TEXT, mode TEXT,
    verdict TEXT, max_ulp FLOAT, note TEXT, signature TEXT, finding TEXT,
    PRIMARY KEY (build, bitwise, target, name)
) WITHOUT ROWID"""


def _create_tables(db: Database) -> None:
    def table(name: str, key: str, /, **columns: Any) -> None:
        db.create_table(name, columns, pk=tuple(key.split()) if " " in key else key)

    table(
        "campaigns",
        "id",
        id=str,
        build=str,
        seed=str,  # text, since a seed may not fit in 64 bits
        next_index=int,
        started=float,
        updated=float,
        ended=float,
        arguments=str,
        environment=str,
    )
    # Counts are kept by campaign and only ever grow, so a merge can take the larger of two.
    table("tallies", "topic name campaign", topic=str, name=str, campaign=str, amount=float)
    # `filed_as` is the finding's id in the campaign's own store; a merge may give it another.
    table("hits", "campaign filed_as", campaign=str, filed_as=str, finding=str, amount=int)
    table(
        "findings",
        "id",
        id=str,
        signature=str,
        first_seen=float,
        last_seen=float,
        status=str,
        duplicate_of=str,
        regressed=int,
        url=str,
        note=str,
        marked=float,
        upstream=str,
        # The rest repeats `hits` and `cases`, so that a listing reads one table.
        hits=int,
        title=str,
        kind=str,
        blame=str,
        target=str,
        severity=int,
        ops=str,
        confirmation=str,
    )
    table("signatures", "signature", signature=str, finding=str)
    table(
        "cases",
        "finding target digest",
        finding=str,
        target=str,
        digest=str,
        campaign=str,
        found=float,
        severity=int,
        size=int,
        title=str,
        kind=str,
        blame=str,
        ops=str,
        dtypes=str,
        confirmation=str,
        details=str,
        program=str,
        kernel=str,
    )
    table("replays", "finding version", finding=str, version=str, result=str, replayed=float)
    table("triggers", "build pattern finding", build=str, pattern=str, finding=str)
    table("features", "build signal name", build=str, signal=str, name=str)
    table("corpus", "id", id=str, origin=str, added=float, features=str, program=str)
    table("backlog", "id", id=int, build=str, digest=str, bucket=str, hit=str)
    table(
        "timeline",
        "campaign at",
        campaign=str,
        at=float,
        graphs=int,
        findings=int,
        code=int,
        kernel=int,
        cells=int,
    )
    table("workers", "name", name=str, state=str, graphs=int, restarts=int, memory=int)
    db.table("signatures").create_index(["finding"])
    db.table("hits").create_index(["finding"])
    db.table("findings").create_index(["duplicate_of"])
    db.table("backlog").create_index(["build", "digest"], unique=True)
    db.table("backlog").create_index(["build", "bucket"])


def _add_cells(db: Database) -> None:
    db.execute("ALTER TABLE workers ADD COLUMN job TEXT NOT NULL DEFAULT ''")
    db.execute(f"CREATE TABLE {CELLS}")
    db.execute(
        "CREATE INDEX cells_by_signature ON cells (build, signature) WHERE signature IS NOT NULL"
    )


MIGRATIONS: list[Callable[[Database], None]] = [_create_tables, _add_cells]
TABLES = frozenset(
    {"backlog", "campaigns", "cases", "cells", "corpus", "features", "findings", "hits", "replays"}
    | {"signatures", "tallies", "timeline", "triggers", "workers"}
)
