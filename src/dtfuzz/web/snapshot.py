"""What a request reads. Each read is short, so that it never holds a campaign up."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from flask import abort, current_app

from dtfuzz.errors import UserError
from dtfuzz.store import cells, findings, state
from dtfuzz.store.connection import reading
from dtfuzz.store.records import Damaged

STORE = "DTFUZZ_STORE"


def snapshot() -> AbstractContextManager[sqlite3.Connection]:
    return reading(current_app.config[STORE])


@contextmanager
def refusing_with(status: int) -> Iterator[None]:
    """For a fault of the request. Any other UserError is the store's, and so a 503."""
    try:
        yield
    except Damaged:
        raise
    except UserError as error:
        abort(status, str(error))


def read_state() -> state.State:
    with snapshot() as db:
        return state.read(db)


def read_finding(prefix: str) -> tuple[findings.Finding, list[cells.CellRow]]:
    with snapshot() as db, refusing_with(404):
        found = findings.load_finding(db, prefix)
        return found, list(cells.rows(db, finding=found.summary.id))
