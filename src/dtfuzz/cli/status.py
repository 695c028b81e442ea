"""`dtfuzz status`: what a store's campaigns have done."""

from __future__ import annotations

from dtfuzz.cli.options import DEFAULT_DB, Db, Json, print_json
from dtfuzz.report.table import table
from dtfuzz.report.text import moment
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import state
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import Status
from dtfuzz.store.progress import Totals, WorkerHealth

REASONS_SHOWN = 5
MEBIBYTE = 2**20


def status(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show a store's counts, coverage and workers."""
    with reading(db) as store:
        now = state.read(store)
    if as_json:
        print_json(now.document())
        return
    sections = (
        _overview(now),
        _verdicts(now.totals),
        _sweeps(now),
        _counts("unjudged because", list(now.unjudged.items())[:REASONS_SHOWN]),
        _counts("counter", sorted(now.counters.items())),
        _workers(now.workers),
    )
    print("\n\n".join(filter(None, sections)))


def _overview(now: state.State) -> str:
    totals, campaigns = now.totals, now.campaigns
    marks = ", ".join(f"{totals.statuses[s]:,} {s}" for s in Status if s in totals.statuses)
    too_wide = totals.too_wide / max(totals.elements, 1)
    searched = [
        ("graphs", f"{totals.graphs:,} on {totals.input_sets:,} input sets"),
        ("elements", f"{totals.elements:,} compared, {too_wide:.2%} too wide to judge"),
        *(("coverage", _coverage(build)) for build in now.builds),
        ("corpus", f"{totals.corpus:,}"),
    ]
    rows = [
        ("campaigns", f"{len(campaigns):,}"),
        *([("cells", f"{totals.cells:,} swept")] if totals.cells else []),
        *([] if now.is_sweep_only else searched),
        ("findings", f"{totals.findings:,}" + (f" ({marks})" if marks else "")),
        ("hits", f"{totals.backlog:,} to reduce, {totals.dropped:,} dropped"),
    ]
    if campaigns:
        last = campaigns[-1]
        how = "running" if last.running else "ended" if last.ended else "interrupted"
        about = f"torch {last.environment.torch_version}, seed {last.seed}"
        rows.insert(1, ("latest", f"{how} {moment(last.updated)}, {about}"))
    return table(rows)


def _coverage(build: state.Build) -> str:
    return (
        ", ".join(f"{n:,} {signal}" for signal, n in build.coverage.items()) + f" on {build.name}"
    )


def _verdicts(totals: Totals) -> str:
    rows = [
        (target, *(f"{graphs.get(verdict, 0):,}" for verdict in Verdict))
        for target, graphs in sorted(totals.verdicts.items())
    ]
    return (
        table([("graphs on", *Verdict), *rows], numeric=range(1, len(Verdict) + 1)) if rows else ""
    )


def _sweeps(now: state.State) -> str:
    rows = [
        (
            sweep.target + (", bitwise" if sweep.bitwise else ""),
            *(f"{sweep.verdicts[verdict]:,}" for verdict in Verdict),
            now.build_names[sweep.build],
        )
        for sweep in now.sweeps
    ]
    heading = ("cells on", *Verdict, "build")
    return table([heading, *rows], numeric=range(1, len(Verdict) + 1)) if rows else ""


def _counts(heading: str, counts: list[tuple[str, float]]) -> str:
    rows = [(f"{amount:,.0f}", name) for name, amount in counts]
    return table([("", heading), *rows], numeric=[0]) if rows else ""


def _workers(workers: list[WorkerHealth]) -> str:
    rows = [
        (w.name, w.state, f"{w.graphs:,}", f"{w.restarts:,}", f"{w.memory // MEBIBYTE:,}", w.job)
        for w in workers
    ]
    heading = ("worker", "state", "graphs", "restarts", "MiB", "job")
    return table([heading, *rows], numeric=(2, 3, 4)) if rows else ""
