"""The hits that wait to be reduced, bounded so that `--no-reduce` cannot fill a disk."""

from __future__ import annotations

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator

from dtfuzz.results.finding import Hit
from dtfuzz.store import records

MAX_BACKLOG = 20_000  # a day or two of reducing on one core; past it, hits are counted as dropped
_OF_CELLS = "cells"  # the bucket of hits that stand for cells, which no sweep would give again


def push(db: sqlite3.Connection, build: str, hit: Hit, hit_id: int) -> int:
    """Returns `hit_id`, or the id of the same hit if that is already waiting."""
    stored = records.dump(hit)
    digest = hashlib.sha256(stored.encode()).hexdigest()
    bucket = records.dump((hit.target, hit.judgement.kind, hit.judgement.op, hit.familiar))
    row = (hit_id, build, digest, _OF_CELLS if hit.group else bucket, stored)
    db.execute("INSERT OR IGNORE INTO backlog VALUES (?, ?, ?, ?, ?)", row)
    query = "SELECT id FROM backlog WHERE build = ? AND digest = ?"
    return records.whole(db.execute(query, [build, digest]).fetchone()[0])


def last_id(db: sqlite3.Connection) -> int:
    return records.whole(db.execute("SELECT coalesce(max(id), 0) FROM backlog").fetchone()[0])


def size(db: sqlite3.Connection) -> int:
    """Every hit to reduce: in a worker's hands or not, and of whatever build."""
    return int(db.execute("SELECT count(*) FROM backlog").fetchone()[0])


def trim(db: sqlite3.Connection, build: str) -> set[int]:
    """Drop what is over the bound: other builds' hits, familiar ones, then the commonest sort's."""
    dropped = set()
    for _ in range(size(db) - MAX_BACKLOG):
        (oldest,) = db.execute(
            "SELECT min(id) FROM backlog GROUP BY build, bucket"
            " ORDER BY bucket = ?, build = ?, bucket NOT LIKE '%true]', count(*) DESC LIMIT 1",
            [_OF_CELLS, build],
        ).fetchone()
        db.execute("DELETE FROM backlog WHERE id = ?", [oldest])
        dropped.add(oldest)
    return dropped


def waiting(db: sqlite3.Connection, build: str) -> Iterator[tuple[int, Hit]]:
    """Oldest first, and one at a time: they need not fit in memory."""
    ids = db.execute("SELECT id FROM backlog WHERE build = ? ORDER BY id", [build]).fetchall()
    return load(db, (records.whole(hit_id) for (hit_id,) in ids))


def load(db: sqlite3.Connection, ids: Iterable[int]) -> Iterator[tuple[int, Hit]]:
    """A hit that has gone, or that this release cannot read, is passed over."""
    for hit_id in ids:
        for (stored,) in db.execute("SELECT hit FROM backlog WHERE id = ?", [hit_id]).fetchall():
            try:
                hit = records.load(Hit, stored)
                records.target(hit.target)
            except records.Damaged:
                continue
            yield hit_id, hit
