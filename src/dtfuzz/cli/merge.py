"""`dtfuzz merge`: combine the stores of several machines."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz.cli.options import DEFAULT_DB, Db, Json, print_json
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
    added = {name: getattr(after, name) - getattr(before, name) for name in _COUNTS}
    if as_json:
        print_json({"added": added} | {name: getattr(after, name) for name in _COUNTS})
    else:
        changes = ", ".join(
            f"{getattr(after, name):,} {name} ({n:+,})" for name, n in added.items()
        )
        print(f"Merged {counted(len(sources), 'store')} into {one_line(str(db))}: {changes}")


def _same_file(one: Path, other: Path) -> bool:
    return os.path.exists(one) and os.path.exists(other) and one.samefile(other)
