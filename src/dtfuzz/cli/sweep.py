"""`dtfuzz sweep`."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dtfuzz import spelling
from dtfuzz.cli import campaign, narrowing, options
from dtfuzz.cli.options import Exit
from dtfuzz.errors import UserError
from dtfuzz.program.scope import make_scope
from dtfuzz.report import cell_file, cell_table
from dtfuzz.report.text import counted
from dtfuzz.results.cell import MAX_LEVEL, Table
from dtfuzz.results.verdict import Verdict
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.cells import CellRow

if TYPE_CHECKING:
    from dtfuzz.campaign.progress import Progress


def sweep(
    time: campaign.Time = None,
    tables: Annotated[
        list[str] | None,
        typer.Option("--tables", metavar="A,B", help="Of values, arguments, memory. Default: all."),
    ] = None,
    level: Annotated[
        int,
        typer.Option("--level", min=1, max=MAX_LEVEL, metavar="N", help="Go on through level N."),
    ] = 1,
    bitwise: Annotated[
        bool,
        typer.Option("--bitwise", help="Any differing bit is a bug, as under numerics=strict."),
    ] = False,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="FILE.csv", help="Write a row for each cell.")
    ] = None,
    expect: Annotated[
        Path | None,
        typer.Option("--expect", metavar="FILE.csv", help="Exit 1 if a cell is worse than there."),
    ] = None,
    workers: options.Workers = None,
    target: options.Targets = None,
    ops: narrowing.Ops = None,
    skip_ops: narrowing.SkipOps = None,
    dtypes: narrowing.DTypes = None,
    modes: narrowing.Modes = None,
    inductor: options.InductorSettings = None,
    setup: options.SetupFile = None,
    no_reduce: campaign.NoReduce = False,
    no_seeds: Annotated[bool, typer.Option("--no-seeds", hidden=True)] = False,  # it has none
    scratch: campaign.Scratch = None,
    ray: campaign.Ray = None,
    fail_on_new: campaign.FailOnNew = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> None:
    """Try every op, dtype and scalar, and every small read and write, resuming the store."""
    from dtfuzz.campaign.coordinator import Coordinator
    from dtfuzz.campaign.progress import RunOptions, SweepOptions
    from dtfuzz.cli.screen import Screen
    from dtfuzz.recheck.gate import still_open
    from dtfuzz.store.writer import CampaignWriter

    named = {spelling.member(Table, word, "table") for word in spelling.words(tables)}
    settings = options.parse_settings(inductor)
    scope = replace(make_scope(ops, skip_ops, dtypes, modes), settings=settings)
    bitwise = bitwise or campaign.promises_bits(settings)
    config = WorkerConfig(
        tuple(target or ()),
        scope,
        str(scratch) if scratch else None,
        options.read_setup(setup) if setup else None,
        settings,
        coverage=False,
        bitwise=bitwise,
    )
    plan = RunOptions(
        0,
        scope,
        spelling.duration(time) if time else None,
        reduce=not no_reduce,
        use_seeds=False,
        arguments={"argv": sys.argv[1:]},
        sweep=SweepOptions(tuple(t for t in Table if t in (named or Table)), level, bitwise),
    )
    expected = cell_file.read(expect) if expect else None
    if out:
        if out.resolve() == db.resolve():
            raise UserError(f"--out {out} is the store")
        cell_file.require_writable(out)
    with CampaignWriter(db) as writer, Screen(plan) as screen:
        coordinator = Coordinator(plan, writer, campaign.pool(config, workers, ray), screen)
        progress = campaign.run_until_stopped(coordinator)
        assert coordinator.sweep
        ranked, names = writer.ranked(progress.new), coordinator.sweep.names
        rows = [
            r for r in writer.cells(bitwise) if r.cell in names and r.target in progress.targets
        ]
    if not names and progress.remaining == 0:
        raise UserError("--tables, --ops, --skip-ops, --dtypes and --modes leave no cell")
    screen.summarise(progress, ranked)
    if out:
        cell_file.write(out, rows)
    changed = cell_file.compare(expected, rows) if expected is not None else None
    unchecked = _unchecked(progress, rows, changed, plan.reduce)
    failing = still_open(db, progress.targets)
    if json:
        lists = {"open": failing, "unchecked": unchecked}
        options.print_json(_summary(progress, rows, changed) | lists)
    else:
        print(_report(progress, rows, changed))
    for what in unchecked:
        screen.notice(f"not checked: {what}")
    is_worse = campaign.fails_gate(fail_on_new, failing, screen.notice) or (
        changed and changed.worse
    )
    raise typer.Exit(Exit.BUG if is_worse else Exit.UNCHECKED if unchecked else Exit.DONE)


def _unchecked(
    progress: Progress, rows: Sequence[CellRow], changed: cell_file.Comparison | None, reduces: bool
) -> list[str]:
    if progress.remaining != 0:
        left = counted(progress.remaining, "cell") if progress.remaining else "the level"
        return [f"{left}; the same command goes on from here"]
    judged = {row.target for row in rows if row.verdict is not Verdict.UNJUDGED}
    found = [f"any cell on {target}" for target in progress.targets if target not in judged]
    bugs = [row for row in rows if row.verdict is Verdict.BUG]
    if reduces and (waiting := sum(not row.finding for row in bugs)):
        found.append(f"{counted(waiting, 'failing cell')} to reduce; the same command does that")
    if changed and len(changed.unexpected) == len(rows):
        found.append("--expect, which has no row for any of these cells and targets")
    elif changed and (count := sum(row.verdict is Verdict.BUG for row in changed.unexpected)):
        found.append(f"{counted(count, 'failing cell')} that --expect has no row for")
    return found


def _summary(
    progress: Progress, rows: Sequence[CellRow], changed: cell_file.Comparison | None
) -> dict[str, object]:
    counts = Counter(row.verdict for row in rows)
    found = campaign.summary(progress) | {
        "verdicts": {verdict.value: counts[verdict] for verdict in Verdict},
        "new": progress.new,
    }
    for key in ("worse", "better") if changed else ():
        found[key] = list(dict.fromkeys(change.row.cell for change in getattr(changed, key)))
    return found


def _report(
    progress: Progress, rows: Sequence[CellRow], changed: cell_file.Comparison | None
) -> str:
    counts = Counter(row.verdict for row in rows)
    by_target = {name: [row for row in rows if row.target == name] for name in progress.targets}
    sections = [
        cell_table.failing(rows),
        *(cell_table.by_family(name, own) for name, own in by_target.items() if own),
        f"{counted(len(rows), 'cell')}: " + ", ".join(f"{counts[v]:,} {v}" for v in Verdict),
    ]
    if changed:
        sections += [cell_table.changes("better", changed.better)]
        sections += [cell_table.changes("worse", changed.worse)]
    return "\n\n".join(filter(None, sections))
