"""`dtfuzz recheck`: replay findings on this or other torch installs."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli.export import load_readable
from dtfuzz.cli.options import (
    DEFAULT_DB,
    Db,
    Exit,
    InductorSettings,
    Json,
    SetupFile,
    parse_settings,
    print_json,
    read_setup,
)
from dtfuzz.recheck.rows import Row, mark_if_fixed, replay_all
from dtfuzz.recheck.trend import Trend
from dtfuzz.report import runner
from dtfuzz.report.detail import TITLE_WIDTH
from dtfuzz.report.harness import as_options
from dtfuzz.report.table import clipped, table
from dtfuzz.report.text import one_line
from dtfuzz.results.finding import Replay
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.store import findings
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import UNRESOLVED, Filter, Status
from dtfuzz.store.versions import Column, version_of

COLUMNS_SHOWN = 3  # of versions; more would leave no room for titles
HEADING_WIDTH = 12


def recheck(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ID]...", help="Default: every unresolved or fixed finding."),
    ] = None,
    pythons: Annotated[
        list[str] | None,
        typer.Option(
            "--python", metavar="EXE", help="An interpreter that has torch. Repeatable, old first."
        ),
    ] = None,
    setup_file: SetupFile = None,
    inductor: InductorSettings = None,
    timeout: Annotated[
        str, typer.Option(metavar="T", help="After this long, a replay counts as a hang.")
    ] = f"{runner.TIMEOUT}s",
    fail_on_new: Annotated[
        bool, typer.Option("--fail-on-new", help="Exit 1 while a regression is not accepted.")
    ] = False,
    mark_fixed: Annotated[
        bool, typer.Option("--mark-fixed", help="Mark the findings that turn out fixed.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Replay findings, record the results by torch version and machine, and say what changed."""
    setup = None if setup_file is None else read_setup(setup_file)
    settings, seconds = parse_settings(inductor), spelling.duration(timeout)
    options = as_options(setup.name if setup else None, settings)
    with reading(db) as store:
        if ids:
            wanted = list(dict.fromkeys(findings.resolve_id(store, prefix) for prefix in ids))
        else:
            listed = findings.list_findings(store, Filter((*UNRESOLVED, Status.FIXED)))
            wanted = [summary.id for summary in listed]
        rows = [Row(finding) for finding in load_readable(store, wanted)]
    columns: list[str] = []
    with ExitStack() as stack:
        names: list[str | None] = [*pythons] if pythons else [None]
        replayers = [stack.enter_context(Replayer(name, setup, seconds)) for name in names]
        for replayer in replayers:
            column = Column(replayer.torch_version(), options)
            if str(column) in columns:  # two builds can call themselves the same
                column = column._replace(options=f"{options} #{len(columns) + 1}".strip())
            columns.append(str(column))
            replay_all(rows, replayer, column, settings, db)
            replayer.close()
    for row in rows if mark_fixed else ():
        mark_if_fixed(row, options, db)
    if as_json:
        print_json([_json(row) for row in rows])
    else:
        print(_table(rows, columns) if rows else "There is no finding to recheck.")
    if fail_on_new and any(row.trend is Trend.REGRESSED for row in rows):
        raise typer.Exit(Exit.BUG)
    if len(rows) < len(wanted) or any(Replay.SKIPPED in row.results.values() for row in rows):
        raise typer.Exit(Exit.UNCHECKED)


def _json(row: Row) -> dict[str, object]:
    summary = row.finding.summary
    return {
        "id": summary.id,
        "title": summary.title,
        "change": row.trend,
        "results": row.results,
        "versions": row.results | row.versions,
    }


def _table(rows: list[Row], asked: list[str]) -> str:
    stored = Counter(column for row in rows for column in row.versions if column not in asked)
    others = [column for column, _ in stored.most_common(max(0, COLUMNS_SHOWN - len(asked)))]
    columns = sorted([*others, *asked], key=version_of)
    headings = [
        column if len(column) <= HEADING_WIDTH else f"({number})"
        for number, column in enumerate(columns, start=1)
    ]
    cells = [
        (
            row.finding.summary.id,
            *((row.versions | row.results).get(column, "-") for column in columns),
            row.trend,
            clipped(row.finding.summary.title, TITLE_WIDTH),
        )
        for row in sorted(rows, key=lambda row: list(Trend).index(row.trend))
    ]
    legend = [one_line(f"{h} torch {c}") for h, c in zip(headings, columns, strict=True) if h != c]
    counts = Counter(row.trend for row in rows)
    footer = ", ".join(f"{counts[trend]:,} {trend}" for trend in Trend if counts[trend])
    return "\n".join([table([("ID", *headings, "CHANGE", "TITLE"), *cells]), "", *legend, footer])
