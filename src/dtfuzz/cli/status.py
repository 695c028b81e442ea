"""`dtfuzz status`: what a store's campaigns have done."""

from __future__ import annotations

from dataclasses import asdict

from dtfuzz.cli.options import DEFAULT_DB, Db, Json, print_json
from dtfuzz.report.table import table
from dtfuzz.report.text import moment
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import progress
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import Status
from dtfuzz.store.progress import Campaign, Topic, Totals, WorkerHealth

REASONS_SHOWN = 5
MEBIBYTE = 2**20


def status(db: Db = DEFAULT_DB, as_json: Json = False) -> None:
    """Show a store's counts, coverage and workers."""
    with reading(db) as store:
        totals = progress.totals(store)
        campaigns = progress.campaigns(store)
        unjudged = progress.tallies(store, Topic.UNJUDGED)
        counters = progress.tallies(store, Topic.COUNTER)
        running = any(campaign.running for campaign in campaigns)
        workers = progress.workers(store) if running else []
    if as_json:
        extra = {
            "campaigns": len(campaigns),
            "running": running,
            "workers": [*map(asdict, workers)],
        }
        print_json(asdict(totals) | extra | {"unjudged": unjudged, "counters": counters})
        return
    sections = (
        _overview(totals, campaigns),
        _verdicts(totals),
        _counts("unjudged because", list(unjudged.items())[:REASONS_SHOWN]),
        _counts("counter", sorted(counters.items())),
        _workers(workers),
    )
    print("\n\n".join(filter(None, sections)))


def _overview(totals: Totals, campaigns: list[Campaign]) -> str:
    marks = ", ".join(f"{totals.statuses[s]:,} {s}" for s in Status if s in totals.statuses)
    too_wide = totals.too_wide / max(totals.elements, 1)
    rows = [
        ("campaigns", f"{len(campaigns):,}"),
        ("graphs", f"{totals.graphs:,} on {totals.input_sets:,} input sets"),
        ("elements", f"{totals.elements:,} compared, {too_wide:.2%} too wide to judge"),
        ("findings", f"{totals.findings:,}" + (f" ({marks})" if marks else "")),
        ("coverage", ", ".join(f"{n:,} {signal}" for signal, n in totals.coverage.items())),
        ("corpus", f"{totals.corpus:,}"),
        ("hits", f"{totals.backlog:,} to reduce, {totals.dropped:,} dropped"),
    ]
    if campaigns:
        last = campaigns[-1]
        state = "running" if last.running else "ended" if last.ended else "interrupted"
        about = f"torch {last.environment.torch_version}, seed {last.seed}"
        rows.insert(1, ("latest", f"{state} {moment(last.updated)}, {about}"))
    return table(rows)


def _verdicts(totals: Totals) -> str:
    rows = [
        (target, *(f"{graphs.get(verdict, 0):,}" for verdict in Verdict))
        for target, graphs in sorted(totals.verdicts.items())
    ]
    return table([("target", *Verdict), *rows], numeric=range(1, len(Verdict) + 1)) if rows else ""


def _counts(heading: str, counts: list[tuple[str, float]]) -> str:
    rows = [(f"{amount:,.0f}", name) for name, amount in counts]
    return table([("", heading), *rows], numeric=[0]) if rows else ""


def _workers(workers: list[WorkerHealth]) -> str:
    rows = [
        (w.name, w.state, f"{w.graphs:,}", f"{w.restarts:,}", f"{w.memory // MEBIBYTE:,}")
        for w in workers
    ]
    heading = ("worker", "state", "graphs", "restarts", "MiB")
    return table([heading, *rows], numeric=(2, 3, 4)) if rows else ""
