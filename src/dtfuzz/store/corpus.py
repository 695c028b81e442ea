"""Read the corpus."""

from __future__ import annotations

import sqlite3
from contextlib import suppress
from dataclasses import dataclass

from dtfuzz.program.graph import Program
from dtfuzz.store import records


@dataclass(frozen=True)
class CorpusEntry:
    id: str  # the program's digest
    program: Program
    features: frozenset[str]
    origin: str  # "campaign", "seed:NAME" or "user:NAME"


def list_corpus(db: sqlite3.Connection) -> list[CorpusEntry]:
    """Oldest first. An entry that this release cannot read, for an op it lacks, is left out."""
    entries = []
    rows = db.execute("SELECT id, program, features, origin FROM corpus ORDER BY rowid")
    for digest, program, features, origin in rows:
        with suppress(records.Damaged):
            entry = CorpusEntry(
                records.text(digest),
                records.program(program),
                records.load(frozenset[str], features),
                records.text(origin),
            )
            entries.append(entry)
    return entries
