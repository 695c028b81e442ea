"""Replay a store's findings, record the results, and move their marks."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from pathlib import Path

from dtfuzz.errors import last_line
from dtfuzz.program.graph import Setting
from dtfuzz.recheck.trend import Trend, speaks_for, trend
from dtfuzz.report import history
from dtfuzz.report.harness import needs, portable
from dtfuzz.report.text import notice
from dtfuzz.results.finding import Environment, Replay
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.store import filing, findings, marks
from dtfuzz.store.connection import editing
from dtfuzz.store.findings import UNRESOLVED, Finding, Status
from dtfuzz.store.versions import Column, version_of

FLAKY_ATTEMPTS = 5  # before a finding that was flaky counts as passing


@dataclass
class Row:
    finding: Finding
    results: dict[str, Replay] = field(default_factory=dict)  # by column, in the order asked for
    trends: dict[str, Trend] = field(default_factory=dict)
    versions: dict[str, Replay] = field(default_factory=dict)  # all that the store holds

    @property
    def trend(self) -> Trend:
        """A regression anywhere; otherwise what the newest torch that could run it says."""
        if Trend.REGRESSED in self.trends.values():
            return Trend.REGRESSED
        ran = [column for column, trend in self.trends.items() if trend is not Trend.SKIPPED]
        return self.trends[max(reversed(ran), key=version_of)] if ran else Trend.SKIPPED


def replay_all(
    rows: list[Row], replayer: Replayer, column: Column, settings: tuple[Setting, ...], db: Path
) -> None:
    for number, row in enumerate(rows, start=1):
        finding, summary, name = row.finding, row.finding.summary, str(column)
        attempts = FLAKY_ATTEMPTS if summary.confirmation is Replay.FLAKY else 1
        result = replayer.replay(finding.case, portable(finding.environment) + settings, attempts)
        here = column._replace(machine=replayer.machine(finding.case))
        row.trends[name] = trend(finding, here, result, row.results)
        row.results[name] = result
        with editing(db) as store:  # one by one, so that Ctrl-C keeps what has been learnt
            filing.add_replay(store, summary.id, str(here), result, time.time())
            if row.trends[name] is Trend.REGRESSED and speaks_for(finding, column.options):
                marks.reopen(store, summary.id, time.time())
            row.versions = history.by_version(findings.load_finding(store, summary.id))
        why = _explanation(finding.environment, result, replayer.output, name)
        notice(f"[{number}/{len(rows)}] {summary.id} {result} on torch {here}{why}")


def _explanation(environment: Environment, result: Replay, output: str, column: str) -> str:
    if result is Replay.SKIPPED:
        return f" ({last_line(output):.200})"
    needed = needs(environment)
    lacking = result is Replay.PASSES and needed not in column
    return f" (it was found with {needed})" if lacking else ""


def mark_if_fixed(row: Row, options: str, db: Path) -> None:
    summary = row.finding.summary
    if row.trend is not Trend.FIXED or summary.status not in UNRESOLVED:
        return
    if speaks_for(row.finding, options):
        with editing(db) as store:
            marks.mark(store, summary.id, Status.FIXED, None, None, time.time())
    else:
        notice(f"{summary.id} is not marked: it was not found with {options}")
