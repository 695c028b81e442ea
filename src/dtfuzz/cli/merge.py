"""`dtfuzz merge`: combine the stores of several machines."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz.cli.options import DEFAULT_DB, Db, Json, answer
from dtfuzz.report.text import counted, one_line
from dtfuzz.store import connection, staging

_COUNTS = ("findings", "graphs", "cells", "corpus")


def merge(
    sources: Annotated[list[Path], typer.Argument(metavar="DB...", help="The stores to take in.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Add other stores' findings, marks and corpus to --db. A repeat changes nothing."""
    # A pattern such as *.db may well match the destination.
    sources = [source for source in sources if not _same_file(source, db)]
    for source in sources:
        with connection.reading(source):
            pass  # a wrong name should fail before the destination is made
    before, after = staging.merge_into(db, sources)
    totals = {name: getattr(after, name) for name in _COUNTS}
    added = {name: count - getattr(before, name) for name, count in totals.items()}
    changes = ", ".join(f"{totals[name]:,} {name} ({count:+,})" for name, count in added.items())
    merged = f"Merged {counted(len(sources), 'store')} into {one_line(str(db))}"
    answer(as_json, {"added": added} | totals, f"{merged}: {changes}")


def _same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)
