"""The hits that wait to be reduced, bounded so that `--no-reduce` cannot fill a disk."""

from __future__ import annotations

import hashlib
import sqlite3
from contextlib import suppress

from dtfuzz.results.finding import Hit
from dtfuzz.store import records

MAX_BACKLOG = 5000  # hours of reducing; beyond it, more hits of a common sort add nothing


def push(db: sqlite3.Connection, build: str, hit: Hit, hit_id: int) -> int:
    """Returns `hit_id`, or the id of the same hit if that is already waiting."""
    stored = records.dump(hit)
    digest = hashlib.sha256(stored.encode()).hexdigest()
    bucket = records.dump((hit.target, hit.judgement.kind, hit.judgement.op))
    row = (hit_id, build, digest, bucket, stored)
    db.execute("INSERT OR IGNORE INTO backlog VALUES (?, ?, ?, ?, ?)", row)
    query = "SELECT id FROM backlog WHERE build = ? AND digest = ?"
    return records.whole(db.execute(query, [build, digest]).fetchone()[0])


def last_id(db: sqlite3.Connection) -> int:
    return records.whole(db.execute("SELECT coalesce(max(id), 0) FROM backlog").fetchone()[0])


def trim(db: sqlite3.Connection, build: str) -> int:
    """Drop what is over the bound: other builds' hits, then the commonest sort's oldest."""
    excess = max(0, int(db.execute("SELECT count(*) FROM backlog").fetchone()[0]) - MAX_BACKLOG)
    for _ in range(excess):
        db.execute(
            "DELETE FROM backlog WHERE id = (SELECT min(id) FROM backlog GROUP BY build, bucket"
            " ORDER BY build = ?, count(*) DESC LIMIT 1)",
            [build],
        )
    return excess


def waiting(db: sqlite3.Connection, build: str, limit: int | None = None) -> list[tuple[int, Hit]]:
    """Oldest first. A hit that this release cannot read is passed over."""
    hits: list[tuple[int, Hit]] = []
    # The plus sign keeps SQLite on the primary key, so that it need not sort every hit first.
    for hit_id, stored in db.execute(
        "SELECT id, hit FROM backlog WHERE +build = ? ORDER BY id", [build]
    ):
        if len(hits) == limit:
            break
        with suppress(records.Damaged):
            hit = records.load(Hit, stored)
            records.target(hit.target)
            hits.append((records.whole(hit_id), hit))
    return hits
