"""Merge stores in a working copy of the destination, and then put that copy in its place.

A merge is all or nothing, and may take minutes. Done in place, it would hold SQLite's write lock
for all that time, and `triage mark` would give up waiting.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from dtfuzz.errors import UserError
from dtfuzz.store import connection, lock, merge, progress, schema
from dtfuzz.store.progress import Totals

_OWNERS = "SELECT signature, finding FROM signatures"
_MARKS = "SELECT id, marked FROM findings"


def merge_into(path: Path, sources: Sequence[Path]) -> tuple[Totals, Totals]:
    """Returns the destination's totals before and after."""
    with lock.exclusive(path), closing(connection.open_for_writing(path)) as store:
        while True:
            with connection.explained(path):
                if totals := _attempt(store, path, sources):
                    return totals


def _attempt(
    store: sqlite3.Connection, path: Path, sources: Sequence[Path]
) -> tuple[Totals, Totals] | None:
    """None if `triage split` changed the store meanwhile, which calls for a fresh copy."""
    with closing(connection.temporary()) as copy:
        with _needing_room():
            store.backup(copy)
        before = progress.totals(copy)
        owners, marks = set(copy.execute(_OWNERS)), set(copy.execute(_MARKS))
        with connection.transaction(copy, path):
            for source in sources:
                with connection.reading(source) as other, _needing_room():
                    merge.merge(copy, other)
        copy.execute("ATTACH ? AS store", [f"{path.resolve().as_uri()}?mode=rw"])
        with connection.transaction(copy, path):  # it takes the attached store's write lock too
            if set(store.execute(_OWNERS)) != owners:
                return None
            marked = [finding for finding, _ in set(store.execute(_MARKS)) - marks]
            merge.take_edits(copy, store, marked)
            for table in schema.TABLES:
                copy.execute(f"DELETE FROM store.{table}")
                copy.execute(f"INSERT INTO store.{table} SELECT * FROM main.{table}")
        return before, progress.totals(copy)


@contextmanager
def _needing_room() -> Iterator[None]:
    """A full disk here is the working copy's, whichever store is being read."""
    try:
        yield
    except sqlite3.Error as error:
        if not connection.is_out_of_room(error):
            raise
        raise UserError(
            f"nothing was merged: its working copy failed ({error}); TMPDIR names another folder"
        ) from error
