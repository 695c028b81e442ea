"""The corpus: programs that campaigns try first, and mutate.

An entry's id is its program's digest as the release that added it computed it. A later release may
compute another, so entries are told apart by their programs, and an id is never computed again.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.store import records

CAMPAIGN, SEED = "campaign", "seed:"  # an origin, and the start of one
TRIED = "tried"  # the feature of a file that has been run and has no other


@dataclass(frozen=True)
class CorpusEntry:
    id: str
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


def reproducers(db: sqlite3.Connection) -> list[Program]:
    """The shortest program of each finding, oldest first."""
    programs = []
    for text, _ in db.execute(
        "SELECT program, min(size) FROM cases GROUP BY finding ORDER BY found"
    ):
        with suppress(records.Damaged):
            programs.append(records.program(text))
    return programs


class Corpus:
    """Writes to the corpus. Call it inside a transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._ids = {codec.digest(entry.program): entry.id for entry in list_corpus(db)}

    def add(self, entry: CorpusEntry, now: float) -> str:
        """Its id here. An entry that was there keeps its origin, and any features that it had."""
        key = self._ids.setdefault(codec.digest(entry.program), entry.id)
        features, origin = records.dump(entry.features), records.storable(entry.origin)
        self._db.execute(
            "INSERT INTO corpus VALUES (?, ?, ?, ?, ?) ON CONFLICT (id)"
            " DO UPDATE SET features = excluded.features WHERE features = '[]'",
            [key, origin, now, features, codec.dumps(entry.program)],
        )
        return key

    def renew(self, seeds: Sequence[tuple[str, Program]]) -> None:
        """Where a file now reads as another program, that takes the place of the earlier one."""
        today = {self._ids.get(codec.digest(program)) for _, program in seeds}
        for origin, program in seeds:
            rows = self._db.execute("SELECT id FROM corpus WHERE origin = ?", [origin])
            outdated = [key for (key,) in rows if key not in today]
            if outdated and codec.digest(program) not in self._ids:
                self._ids[codec.digest(program)] = outdated[0]
                today.add(outdated[0])
                self._db.execute(
                    "UPDATE corpus SET program = ?, features = '[]' WHERE id = ?",
                    [codec.dumps(program), outdated[0]],
                )
