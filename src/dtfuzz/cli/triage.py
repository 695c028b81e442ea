"""`dtfuzz triage`: list findings, read one, mark it, and draft its report."""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli.filters import Classes, Culprits, DTypes, FoundOn, Kinds, New, Ops, Since, Statuses
from dtfuzz.cli.options import DEFAULT_DB, Db, Json, SetupFile, answer, print_json, read_setup
from dtfuzz.errors import UserError
from dtfuzz.recheck.drafts import collect_env, tried
from dtfuzz.report import detail, draft
from dtfuzz.report.table import table
from dtfuzz.report.text import counted, one_line
from dtfuzz.results.verdict import Verdict
from dtfuzz.sandbox.replay import Replayer, find_python
from dtfuzz.store import cells, findings, marks, progress, query, splitting, sweeps
from dtfuzz.store.connection import editing, reading
from dtfuzz.store.findings import FirstScreen, Status
from dtfuzz.store.progress import Topic

DEFAULT_LIMIT = 100
MARKS = tuple(status for status in Status if status is not Status.DUPLICATE)
Id = Annotated[str, typer.Argument(metavar="ID", help="A finding's id, or the start of it.")]

app = typer.Typer(invoke_without_command=True, subcommand_metavar="[COMMAND]")


@app.callback()
def triage(
    context: typer.Context,
    status: Statuses = None,
    kind: Kinds = None,
    target: FoundOn = None,
    op: Ops = None,
    dtype: DTypes = None,
    since: Since = None,
    culprit: Culprits = None,
    low_class: Classes = None,
    new: New = False,
    by_culprit: Annotated[
        bool, typer.Option("--by-culprit", help="Group the findings under their culprits.")
    ] = False,
    by_design: Annotated[
        bool, typer.Option("--by-design", help="List the differences that are no bugs, by cause.")
    ] = False,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="N",
            help=f"Rows to show; 0 for all. Default: {DEFAULT_LIMIT}, with slight findings folded "
            "by class; or all with --json.",
        ),
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """List the findings that are open, confirmed or reported, most serious first."""
    filters = (status, kind, target, op, dtype, since, culprit, low_class, new)
    if any((*filters, by_culprit)) and (by_design or context.invoked_subcommand):
        raise UserError("filters apply only to the list of findings")
    if context.invoked_subcommand:
        context.obj = (db, as_json)
    elif by_design:
        _list_by_design(db, as_json)
    else:
        with reading(db) as store:
            wanted = query.parse_filter(store, *filters)
            if limit is None and not as_json:
                screen = findings.first_screen(store, wanted, DEFAULT_LIMIT, by_culprit)
            else:
                total = findings.count_findings(store, wanted)
                listed = findings.list_findings(
                    store, wanted, min(limit or total, total), by_culprit=by_culprit
                )
                screen = FirstScreen(listed, {}, total)
        if as_json:
            print_json([detail.summary_json(summary) for summary in screen.listed])
        else:
            _list(screen, by_culprit)


@app.command()
def show(context: typer.Context, finding: Id, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show a finding: culprit, reproducer, values, ablation, variants, devices and kernel."""
    db, as_json = _inherited(context, db, as_json)
    with reading(db) as store:
        found = findings.load_finding(store, finding)
        swept = list(cells.rows(store, finding=found.summary.id))
    if as_json:
        print_json(detail.finding_json(found, swept))
    else:
        print(detail.in_full(found, swept))


@app.command()
def mark(
    context: typer.Context,
    finding: Id,
    status: Annotated[str, typer.Argument(metavar="STATUS", help=f"One of {', '.join(MARKS)}.")],
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Where it is reported.")
    ] = None,
    note: Annotated[
        str | None, typer.Option("--note", metavar="TEXT", help="Replaces the finding's note.")
    ] = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Set a finding's status. It works while a campaign runs, and outlasts it."""
    db, as_json = _inherited(context, db, as_json)
    status = spelling.member(Status, status, "status")
    with editing(db) as store:
        finding = findings.resolve_id(store, finding)
        marks.mark(store, finding, status, url, note, time.time())
        summary = findings.load_summary(store, finding)
    answer(as_json, detail.summary_json(summary), f"{finding} is now {status}")


@app.command()
def accept(context: typer.Context, db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Mark every open finding confirmed, so that `--fail-on-new` passes until there is another."""
    db, as_json = _inherited(context, db, as_json)
    with editing(db) as store:
        accepted = marks.accept(store, time.time())
    answer(as_json, {"accepted": accepted}, f"Accepted {counted(len(accepted), 'finding')}")


@app.command()
def dup(
    context: typer.Context,
    finding: Id,
    of: Annotated[str, typer.Argument(metavar="OF", help="The finding that it repeats.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Count a finding towards another with the same cause. `mark ID open` undoes it."""
    db, as_json = _inherited(context, db, as_json)
    with editing(db) as store:
        finding, of = (findings.resolve_id(store, prefix) for prefix in (finding, of))
        original = marks.mark_duplicate(store, finding, of, time.time())
        if original is None:
            circle = "" if of == finding else f": {of} is already a duplicate of it"
            raise UserError(f"{finding} cannot be a duplicate of itself{circle}")
        summary = findings.load_summary(store, finding)
    answer(as_json, detail.summary_json(summary), f"{finding} is now a duplicate of {original}")


@app.command()
def split(
    context: typer.Context,
    finding: Id,
    variant: Annotated[int, typer.Argument(metavar="N", help="Its number in `triage show`.")],
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Undo an automatic merge: make a variant a finding of its own. `dup` joins them again."""
    db, as_json = _inherited(context, db, as_json)
    with editing(db) as store:
        found = findings.load_finding(store, finding)
        summary = findings.load_summary(store, splitting.split(store, found, variant))
    message = f"{summary.id} is now apart from {found.summary.id}: {one_line(summary.title)}"
    answer(as_json, detail.summary_json(summary), message)


@app.command()
def report(
    context: typer.Context,
    finding: Id,
    env: Annotated[bool, typer.Option(help="Run torch's collect_env for the draft.")] = True,
    run: Annotated[bool, typer.Option(help="Run the draft's script before printing it.")] = True,
    python: Annotated[
        str | None, typer.Option(metavar="EXE", help="The interpreter for both.")
    ] = None,
    setup: SetupFile = None,
    db: Db = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Print a Markdown draft of a PyTorch issue. Nothing is posted."""
    db, as_json = _inherited(context, db, as_json)
    with reading(db) as store:
        found = findings.load_finding(store, finding)
    interpreter = sys.executable if python is None else find_python(python)
    versions = collect_env(interpreter) if env else None
    with Replayer(python, read_setup(setup) if setup else None) as replayer:
        ran = tried(found, replayer.run if run else None)
    markdown = draft.draft(found, versions, ran)
    if as_json:
        warnings = draft.warnings(found, versions, ran)
        print_json({"id": found.summary.id, "markdown": markdown, "warnings": warnings})
    else:
        print(markdown, end="")


def _inherited(context: typer.Context, db: Path, as_json: bool) -> tuple[Path, bool]:
    """--db and --json may also stand before the subcommand."""
    outer_db, outer_json = context.obj
    source = context.get_parameter_source("db")
    return db if source and source.name == "COMMANDLINE" else outer_db, as_json or outer_json


def _list(screen: FirstScreen, by_culprit: bool) -> None:
    if not screen.total:
        print("No findings match. `--status all` includes the fixed, expected and duplicate ones.")
        return
    shown = screen.listed
    folded = [
        (f"{count:,}", f"folded: {name}", f"add --class {name.replace(' ', '-')}")
        for name, count in screen.folded.items()
    ]
    targets = {summary.target for summary in shown}
    footer = counted(len(shown), "finding")
    if len(targets) == 1:
        footer += f" on {min(targets)}"
    if len(shown) < screen.total:
        footer += f"; --limit 0 lists all {screen.total:,}"
    parts = (
        detail.listing(shown, by_culprit) if shown else "",
        table(folded, numeric=[0]),
        f"{footer}. Next: dtfuzz triage show ID",
    )
    print("\n\n".join(filter(None, parts)))


def _list_by_design(db: Path, as_json: bool) -> None:
    with reading(db) as store:
        causes = [
            (int(graphs), verdict, cause)
            for verdict in (Topic.ROUNDING, Topic.UNDEFINED)
            for cause, graphs in progress.tallies(store, verdict).items()
        ]
        swept = [sweep.verdicts for sweep in sweeps.list_sweeps(store)]
    if as_json:
        print_json([{"graphs": n, "verdict": v, "cause": cause} for n, v, cause in causes])
        return
    if causes:
        rows = [(f"{graphs:,}", verdict, cause) for graphs, verdict, cause in causes]
        print(table([("GRAPHS", "VERDICT", "CAUSE"), *rows], numeric=[0]))
    else:
        print("No graph has differed by design.")
    if count := sum(own[Verdict.ROUNDING] + own[Verdict.UNDEFINED] for own in swept):
        print(
            f"{counted(count, 'cell')} of the sweep differed by design; `sweep --out` lists them."
        )
