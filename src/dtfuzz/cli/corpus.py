"""`dtfuzz corpus`: the programs that campaigns mutate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.campaign.importing import (
    DEFAULT_TIMEOUT,
    Imported,
    import_cases,
    size_objection,
    within_limit,
)
from dtfuzz.campaign.trimming import redundant
from dtfuzz.capture import files
from dtfuzz.cli.check import PATHS_OR_COMMAND, PATHS_OR_COMMAND_HELP, command_in
from dtfuzz.cli.options import DEFAULT_DB, Db, Exit, Json, print_json
from dtfuzz.errors import UserError
from dtfuzz.report.table import table
from dtfuzz.report.text import counted, notice, one_line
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
        list[Path], typer.Argument(metavar=PATHS_OR_COMMAND, help=PATHS_OR_COMMAND_HELP)
    ],
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="T", help="The limit for each file, 1m by default. A command has none."
        ),
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Run files or a command in eager and add their graphs. The next campaign tries them first."""
    seconds = spelling.duration(timeout) if timeout else None
    command = command_in(paths)
    paths = [] if command else files.expand(paths)
    with CampaignWriter(db) as writer:
        if command:
            found, origin = _harvested(command, seconds, as_json), "command"
        else:
            found, origin = import_cases(paths, seconds or DEFAULT_TIMEOUT), None
        additions = list(_added(writer, found, origin))
    if len(additions) == 1 and additions[0].error:
        raise UserError(_line(additions[0]))
    if as_json:
        print_json([asdict(addition) for addition in additions])
    else:
        print("\n".join(map(one_line, _summary(additions) if command else map(_line, additions))))
    if any(addition.error for addition in additions):
        raise typer.Exit(Exit.UNCHECKED)


def _harvested(command: list[str], timeout: float | None, as_json: bool) -> list[Imported]:
    """The distinct pieces of a command's graphs, each under the name of its graph."""
    from dtfuzz.checking.jobs import harvest_command

    harvests, problems = harvest_command(command, timeout, keeps_stdout=as_json)
    pieces: dict[object, Imported] = {}
    for harvest in harvests:
        kept, large = within_limit(harvest.pieces)
        remarks, name = [*harvest.remarks, *large], Path(harvest.graph)
        for piece in kept:
            # The same ops in another folder, on another rank or on other values add nothing.
            piece = replace(piece, nodes=tuple(replace(node, source=None) for node in piece.nodes))
            form = piece.nodes, tuple((t.dtype, t.shape, t.requires_grad) for t in piece.tensors)
            pieces.setdefault(form, Imported(name, piece))
        for remark in remarks if kept else ():
            notice(f"{name}: {remark}")
        if remarks and not kept:
            pieces[name] = Imported(name, error=remarks[0])
    return [*pieces.values(), *(Imported(Path(command[0]), error=text) for text in problems)]


def _added(
    writer: CampaignWriter, found: list[Imported], origin: str | None
) -> Iterator[_Addition]:
    known = {entry.id for entry in writer.corpus()}
    for item in found:
        error = size_objection(item.program) if item.program else item.error
        if item.program is None or error:
            yield _Addition(str(item.path), None, False, (), error)
            continue
        entry = writer.add_to_corpus(item.program, frozenset(), f"user:{origin or item.path.stem}")
        yield _Addition(str(item.path), entry, entry not in known, item.program.ops, None)
        known.add(entry)


def _summary(additions: list[_Addition]) -> list[str]:
    stored = [addition for addition in additions if addition.id]
    new = sum(addition.added for addition in stored)
    count = f"Added {counted(new, 'piece')}; {len(stored) - new:,} already there."
    return [*(_line(addition) for addition in additions if addition.error), count]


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
