"""`dtfuzz corpus`: the programs that campaigns mutate."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.campaign.trimming import redundant
from dtfuzz.capture import files
from dtfuzz.cli.options import DEFAULT_DB, Db, Exit, Json, print_json
from dtfuzz.errors import UserError
from dtfuzz.report.table import table
from dtfuzz.report.text import counted, one_line
from dtfuzz.store.connection import reading, require_store
from dtfuzz.store.corpus import list_corpus
from dtfuzz.store.writer import CampaignWriter

_OPS_WIDTH = 160
app = typer.Typer(
    help="Add to, list or trim the programs that campaigns mutate.", no_args_is_help=True
)


@dataclass(frozen=True)
class _Addition:
    file: str
    id: str | None
    added: bool
    ops: tuple[str, ...]
    error: str | None
    skipped_ops: tuple[str, ...] = ()  # a released field; a program is now always taken whole


@app.command()
def add(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Case files, scripts or folders.")
    ],
    timeout: Annotated[str, typer.Option(metavar="T", help="The limit for each file.")] = "1m",
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Run files in eager and add their graphs. The next campaign tries them first."""
    from dtfuzz.campaign.importing import import_cases

    seconds, found = spelling.duration(timeout), files.expand(paths)
    additions = []
    with CampaignWriter(db) as writer:
        known = {entry.id for entry in writer.corpus()}
        for item in import_cases(found, seconds):
            if item.program is None:
                additions.append(_Addition(str(item.path), None, False, (), item.error))
                continue
            entry = writer.add_to_corpus(item.program, frozenset(), f"user:{item.path.stem}")
            additions.append(
                _Addition(str(item.path), entry, entry not in known, item.program.ops, None)
            )
            known.add(entry)
    if len(additions) == 1 and additions[0].error:
        raise UserError(_line(additions[0]))
    if as_json:
        print_json([asdict(addition) for addition in additions])
    else:
        print("\n".join(one_line(_line(addition)) for addition in additions))
    if any(addition.error for addition in additions):
        raise typer.Exit(Exit.UNCHECKED)


@app.command("list")
def list_(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """List the entries, oldest first."""
    with reading(db) as store:
        entries = list_corpus(store)
    if as_json:
        print_json(
            [
                {"id": e.id, "origin": e.origin, "features": len(e.features), "ops": e.program.ops}
                for e in entries
            ]
        )
    elif entries:
        rows = [
            (e.id, e.origin, f"{len(e.features):,}", shorten(" ".join(e.program.ops), _OPS_WIDTH))
            for e in entries
        ]
        heading = ("id", "origin", "features", "ops")
        print(table([heading, *rows], numeric=[2]))
    else:
        print("The corpus is empty.")


@app.command()
def trim(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Drop campaign entries whose features the others cover. Seeds and your own files stay."""
    require_store(db)
    with CampaignWriter(db) as writer:
        entries = writer.corpus()
        dropped = redundant(entries)
        writer.remove_from_corpus(entry.id for entry in dropped)
    kept = len(entries) - len(dropped)
    if as_json:
        print_json({"dropped": len(dropped), "kept": kept})
    else:
        print(f"Dropped {counted(len(dropped), 'program')}, kept {kept:,}.")


def _line(addition: _Addition) -> str:
    outcome = f"not added: {addition.error}"
    if addition.id:
        state = "added" if addition.added else "already there"
        outcome = f"{state} as {addition.id}, with {counted(len(addition.ops), 'op')}"
    return f"{addition.file}: {outcome}"
