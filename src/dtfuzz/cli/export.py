"""`dtfuzz export`: findings as a regression corpus."""

from __future__ import annotations

import os
import sqlite3
import sys
from collections.abc import Iterable
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz.cli.filters import Classes, Culprits, DTypes, FoundOn, Kinds, New, Ops, Since, Statuses
from dtfuzz.cli.options import DEFAULT_DB, Db, Exit, Json, print_json, read_setup
from dtfuzz.errors import UserError
from dtfuzz.program.source import MARKER
from dtfuzz.report import reproducer, suites
from dtfuzz.report.harness import harness, needs
from dtfuzz.report.text import counted, one_line
from dtfuzz.store import findings, query
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import UNRESOLVED, Finding, Status
from dtfuzz.store.records import Damaged


class Format(StrEnum):
    SCRIPT = "script"
    PYTEST = "pytest"
    INDUCTOR = "inductor"


SUITES = {
    Format.PYTEST: ("test_findings.py", suites.pytest_suite),
    Format.INDUCTOR: ("test_inductor_findings.py", suites.inductor_suite),
}


def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.")],
    only: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Only these findings, whatever their status."),
    ] = None,
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            help="Each writes ID.py for every finding. pytest and inductor add a test file, and "
            "take fixed findings too.",
        ),
    ] = Format.SCRIPT,
    setup_file: Annotated[
        Path | None,
        typer.Option("--setup", metavar="FILE.py", help="The scripts and tests run this first."),
    ] = None,
    status: Statuses = None,
    kind: Kinds = None,
    target: FoundOn = None,
    op: Ops = None,
    dtype: DTypes = None,
    since: Since = None,
    culprit: Culprits = None,
    low_class: Classes = None,
    new: New = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Write findings as scripts or tests that need only torch."""
    default = UNRESOLVED if form is Format.SCRIPT else (*UNRESOLVED, Status.FIXED)
    setup = None
    if setup_file:
        read_setup(setup_file)
        setup = os.path.relpath(setup_file.resolve(), folder.resolve())
    with reading(db) as store:
        wanted = query.parse_filter(
            store, status, kind, target, op, dtype, since, culprit, low_class, new, default
        )
        if only:
            named = tuple(findings.resolve_id(store, prefix) for prefix in only)
            wanted = replace(wanted, ids=named, statuses=wanted.statuses if status else ())
        ids = sorted(summary.id for summary in findings.list_findings(store, wanted))
        found = load_readable(store, ids)
    files = {folder / f"{f.summary.id}.py": reproducer.render_finding(f, setup) for f in found}
    if form in SUITES:
        name, render = SUITES[form]
        files[folder / name] = render(found, setup)
    _write(folder, files)
    for needed in sorted({needs(f.environment, bool(setup)) for f in found} - {""}):
        print(
            f"dtfuzz: some findings need {one_line(needed)}, which is not applied", file=sys.stderr
        )
    if as_json:
        print_json({"findings": [f.summary.id for f in found], "files": list(map(str, files))})
    else:
        print(f"Wrote {counted(len(found), 'finding')} to {one_line(str(folder))}")
    if len(found) < len(ids):
        raise typer.Exit(Exit.UNCHECKED)


def load_readable(store: sqlite3.Connection, ids: Iterable[str]) -> list[Finding]:
    """One finding that cannot be read, and is named on stderr, does not stop the rest."""
    found = []
    for finding in ids:
        try:
            loaded = findings.load_finding(store, finding)
            harness(loaded.case)  # a valid program may still be one that its target cannot hold
            found.append(loaded)
        except Damaged as error:
            print(f"dtfuzz: left out {finding}: {one_line(str(error))}", file=sys.stderr)
    return found


def _write(folder: Path, files: dict[Path, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        existing = {path: path.read_bytes() for path in files if path.exists()}
        for path, content in existing.items():
            if not content.startswith(MARKER.encode()):
                raise UserError(f"{path} was not written by dtfuzz; move it, or export elsewhere")
        for path, text in files.items():
            if existing.get(path) != text.encode():
                _replace(path, text.encode())
    except OSError as error:
        raise UserError(f"cannot write {error.filename or folder}: {error.strerror}") from error


def _replace(path: Path, content: bytes) -> None:
    """A full disk leaves the old file whole."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
