"""`dtfuzz check`: bug or rounding, in users' own files and jobs."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.capture import files
from dtfuzz.checking.result import CheckResult
from dtfuzz.cli.options import (
    Exit,
    Json,
    SetupFile,
    Targets,
    Workers,
    print_json,
    read_setup,
)
from dtfuzz.errors import UserError
from dtfuzz.report import witness
from dtfuzz.report.text import counted, notice, one_line
from dtfuzz.results.verdict import Verdict

LABEL_WIDTH = 12
FILE_TIMEOUT = "5m"
PATHS_OR_COMMAND = "PATH... | -- COMMAND..."
PATHS_OR_COMMAND_HELP = "Case files, scripts or folders; or, after --, any command."


def check(
    paths: Annotated[
        list[Path], typer.Argument(metavar=PATHS_OR_COMMAND, help=PATHS_OR_COMMAND_HELP)
    ],
    targets: Targets = None,
    workers: Workers = None,
    timeout: Annotated[
        str | None,
        typer.Option(
            metavar="T",
            help="The limit for each file on each target, 5m by default. A command has none.",
        ),
    ] = None,
    setup: SetupFile = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a reduced, stand-alone reproducer for each bug."),
    ] = None,
    db: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Also file each bug in this store.")
    ] = None,
    no_reduce: Annotated[
        bool, typer.Option("--no-reduce", help="Stop at the verdict, and seek no workaround.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Judge case files, scripts or any command that calls torch.compile: bug or rounding?

    Scripts and commands keep their own device and options. Exits 1 for a bug, or else 3 if
    anything went unjudged or the command failed.
    """
    from dtfuzz.checking.filing import Filer
    from dtfuzz.checking.jobs import check_command
    from dtfuzz.checking.supervisor import check_files
    from dtfuzz.workers.allotment import default_workers

    if no_reduce and (out or db):
        raise UserError("--out and --db take reduced cases, so they cannot go with --no-reduce")
    names = targets or []
    patch = read_setup(setup) if setup else None
    seconds = spelling.duration(timeout or FILE_TIMEOUT)
    if (command := command_in(paths)) and (targets or workers):
        raise UserError("a command picks its own devices, so it takes no --target or --workers")
    paths = [] if command else files.expand(paths)
    with contextlib.closing(Filer(patch, seconds, out, db, notice)) as filer:
        reducer = None if no_reduce else filer
        if command:
            results = check_command(command, patch, seconds if timeout else None, reducer, as_json)
        else:
            workers = workers or default_workers(names)
            checks = check_files(paths, names, patch, seconds, workers, notice, reducer)
            with contextlib.closing(checks) as found:
                results = [*itertools.chain(*found)] if as_json else _shown(found)
    counts = Counter(result.verdict for result in results)
    if as_json:
        print_json([asdict(result) for result in results])
    elif command:
        print(_summary(results))
    elif len(results) > 1:
        print(f"\n{_tally(results)}")
    if counts[Verdict.BUG] or counts[Verdict.UNJUDGED]:
        raise typer.Exit(Exit.BUG if counts[Verdict.BUG] else Exit.UNCHECKED)


def command_in(paths: list[Path]) -> list[str]:
    """The words after `--`, as typed. The parser drops that mark, and takes them for paths."""
    command = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []
    if command and len(paths) > len(command):
        raise UserError("give either paths or a command after --, not both")
    return command


def _tally(results: Iterable[CheckResult]) -> str:
    counts = Counter(result.verdict for result in results)
    return ", ".join(f"{counts[v]:,} {v}" for v in reversed(Verdict) if counts[v])


def _summary(results: list[CheckResult]) -> str:
    """Of a command: each bug once, each graph that went unjudged, and a count of the rest."""
    groups: dict[object, list[CheckResult]] = defaultdict(list)
    for result in results:
        if result.is_bug:
            place = result.source or (result.graph or "").partition(", ")[2]
            groups[result.target, result.kind, result.op, place].append(result)
        elif result.verdict is Verdict.UNJUDGED:
            groups[(result.graph or "").partition(", ")[2], result.reason].append(result)
    lines = [_text(replace(first, file=None), None, others) for first, *others in groups.values()]
    calls = [result for result in results if result.call]
    graphs = {result.graph or result.target for result in calls}
    unjudged = {r.graph or r.target for r in calls if r.verdict is Verdict.UNJUDGED}
    count = f"{counted(len(graphs), 'graph')} ran, {len(graphs - unjudged):,} judged"
    sample = f", in {counted(len(calls), 'call')}: {_tally(calls)}" if calls else ""
    return "\n".join(["", *lines, f"dtfuzz: {count}{sample}"])


def _places(result: CheckResult) -> list[str]:
    rank = None if result.rank is None else f"rank {result.rank}"
    return list(filter(None, [rank, result.test]))


def _shown(results: Iterable[list[CheckResult]]) -> list[CheckResult]:
    """Print each file's results as they come. A run of calls that end alike is shown once."""
    shown: list[CheckResult] = []
    for of_file in results:
        for _, group in itertools.groupby(of_file, key=_gist):
            first, *rest = group
            print(_text(first, rest[-1].call if rest else None), flush=True)
        shown += of_file
    return shown


def _gist(result: CheckResult) -> CheckResult:
    reason = None if result.evidence or result.resolution else result.reason
    return replace(result, call=None, evidence=None, reason=reason, resolution=None)


def _text(result: CheckResult, last_call: int | None, alike: Sequence[CheckResult] = ()) -> str:
    calls = f"calls {result.call}-{last_call}" if last_call else f"call {result.call}"
    about = ", ".join(
        filter(None, [calls if result.call else None, result.target, *_places(result)])
    )
    subject = result.file or (f"graph {result.graph}" if result.graph else "dtfuzz")
    heading = f"{subject}{f' ({about})' if about else ''}: {result.verdict}"
    if result.is_bug:
        heading, rows = f"{heading}: {result.kind}, blame {result.blame}", _bug_rows(result)
    else:
        heading, rows = ": ".join(filter(None, [heading, result.reason])), []
        if result.resolution:
            rows.append(
                ("resolution", f"one op {100 * result.resolution:.2g}% off would have shown")
            )
    places = dict.fromkeys(place for other in alike for place in _places(other))
    rows.append(("also in", ", ".join(place for place in places if place not in _places(result))))
    rows += [("remark", remark) for remark in result.remarks]
    lines = [f"  {name:{LABEL_WIDTH}}{one_line(value)}" for name, value in rows if value]
    return "\n".join([one_line(heading), *lines])


def _bug_rows(result: CheckResult) -> list[tuple[str, str | None]]:
    """An indented row is about the one above it."""
    evidence, culprit = result.evidence, result.culprit
    has_values = evidence is not None and evidence.eager is not None
    reason = result.reason or ""
    if has_values and reason.startswith("eager gives"):  # as the rows below say too
        reason = reason.partition("; ")[2]
    rows = [
        ("first op", " at ".join(filter(None, [result.op, result.source])) if result.op else ""),
        ("line", "" if result.op else result.source),
        ("  module", result.module),
        ("  operands", ", ".join(map(repr, evidence.operands)) if evidence else ""),
        ("culprit", f"{culprit.stage}, {culprit.name}" if culprit else None),
        ("  at", result.culprit_source),
        ("reason", reason),
    ]
    if evidence and has_values:
        at = f" at {witness.subscript(evidence)}" if evidence.index else ""
        rows.append(("result", f"{result.where}{at} {witness.extent(evidence)}"))
        rows += [(f"  {name}", value) for name, value in witness.numbers(evidence)]
    else:
        rows.append(("result", result.where))
    outcomes = ("workaround", "upstream", "reproducer", "finding")
    return [*rows, *((name, getattr(result, name)) for name in outcomes)]
