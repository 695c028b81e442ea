"""`dtfuzz recheck`: replay findings on this or other torch installs."""

from __future__ import annotations

import sys
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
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
from dtfuzz.errors import last_line
from dtfuzz.program.graph import Setting
from dtfuzz.recheck.replay import Replayer
from dtfuzz.report import history, runner
from dtfuzz.report.detail import TITLE_WIDTH
from dtfuzz.report.harness import as_options, needs, portable
from dtfuzz.report.history import Trend
from dtfuzz.report.table import clipped, table
from dtfuzz.report.text import one_line
from dtfuzz.results.finding import Environment, Replay
from dtfuzz.store import filing, findings, marks
from dtfuzz.store.connection import editing, reading
from dtfuzz.store.findings import UNRESOLVED, Filter, Finding, Status
from dtfuzz.store.versions import version_of

FLAKY_ATTEMPTS = 5  # before a finding that was flaky counts as passing
COLUMNS_SHOWN = 3  # of versions; more would leave no room for titles
HEADING_WIDTH = 12


@dataclass
class Row:
    finding: Finding
    results: dict[str, Replay] = field(default_factory=dict)  # by column, in the order asked for
    trends: dict[str, Trend] = field(default_factory=dict)

    @property
    def trend(self) -> Trend:
        """A regression anywhere; otherwise what the newest torch that could run it says."""
        if Trend.REGRESSED in self.trends.values():
            return Trend.REGRESSED
        ran = [column for column, trend in self.trends.items() if trend is not Trend.SKIPPED]
        return self.trends[max(reversed(ran), key=version_of)] if ran else Trend.SKIPPED

    @property
    def versions(self) -> dict[str, Replay]:
        return history.by_version(self.finding) | self.results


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
        bool, typer.Option("--fail-on-new", help="Exit 1 if a finding has regressed.")
    ] = False,
    mark_fixed: Annotated[
        bool, typer.Option("--mark-fixed", help="Mark the findings that turn out fixed.")
    ] = False,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Replay findings, record the results by torch version, and say what changed."""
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
            column = history.label(replayer.torch_version(), options)
            # Two builds can call themselves the same.
            columns.append(f"{column} #{len(columns) + 1}" if column in columns else column)
            _replay_all(rows, replayer, columns[-1], settings, db)
            replayer.close()
    if not options:  # a user's own patch says nothing about torch
        _update_marks(rows, db, mark_fixed)
    if as_json:
        print_json([_json(row) for row in rows])
    else:
        print(_table(rows, columns) if rows else "There is no finding to recheck.")
    if fail_on_new and any(row.trend is Trend.REGRESSED for row in rows):
        raise typer.Exit(Exit.BUG)
    if len(rows) < len(wanted) or any(Replay.SKIPPED in row.results.values() for row in rows):
        raise typer.Exit(Exit.UNCHECKED)


def _replay_all(
    rows: list[Row], replayer: Replayer, column: str, settings: tuple[Setting, ...], db: Path
) -> None:
    for number, row in enumerate(rows, start=1):
        finding, summary = row.finding, row.finding.summary
        attempts = FLAKY_ATTEMPTS if summary.confirmation is Replay.FLAKY else 1
        result = replayer.replay(finding.case, portable(finding.environment) + settings, attempts)
        row.trends[column] = history.trend(finding, column, result, row.results)
        row.results[column] = result
        with editing(db) as store:  # one by one, so that Ctrl-C keeps what has been learnt
            filing.add_replay(store, summary.id, column, result, time.time())
        why = _explanation(finding.environment, result, replayer.output, column)
        line = f"[{number}/{len(rows)}] {summary.id} {result} on torch {column}{why}"
        print(one_line(line), file=sys.stderr)


def _explanation(environment: Environment, result: Replay, output: str, column: str) -> str:
    if result is Replay.SKIPPED:
        return f" ({last_line(output):.200})"
    needed = needs(environment)
    lacking = result is Replay.PASSES and needed not in column
    return f" (it was found with {needed})" if lacking else ""


def _update_marks(rows: list[Row], db: Path, mark_fixed: bool) -> None:
    with editing(db) as store:
        for row in rows:
            summary = row.finding.summary
            if row.trend is Trend.REGRESSED:
                filing.reopen(store, summary.id, time.time())
            elif mark_fixed and row.trend is Trend.FIXED and summary.status in UNRESOLVED:
                marks.mark(store, summary.id, Status.FIXED, None, None, time.time())


def _json(row: Row) -> dict[str, object]:
    summary = row.finding.summary
    return {
        "id": summary.id,
        "title": summary.title,
        "change": row.trend,
        "results": row.results,
        "versions": row.versions,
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
            *(row.versions.get(column, "-") for column in columns),
            row.trend,
            clipped(row.finding.summary.title, TITLE_WIDTH),
        )
        for row in sorted(rows, key=lambda row: list(Trend).index(row.trend))
    ]
    legend = [one_line(f"{h} torch {c}") for h, c in zip(headings, columns, strict=True) if h != c]
    counts = Counter(row.trend for row in rows)
    footer = ", ".join(f"{counts[trend]:,} {trend}" for trend in Trend if counts[trend])
    return "\n".join([table([("ID", *headings, "CHANGE", "TITLE"), *cells]), "", *legend, footer])
