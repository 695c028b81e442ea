"""A store at a glance, as `status`, the dashboard and the metrics all show it."""

from __future__ import annotations

import sqlite3
from dataclasses import dataclass

from dtfuzz.store import findings, progress, sweeps
from dtfuzz.store.findings import Filter, FirstScreen
from dtfuzz.store.progress import SIGNALS, Campaign, Topic, Totals, WorkerHealth
from dtfuzz.store.sweeps import Sweep

_CPU = "cpu."


@dataclass(frozen=True)
class Build:
    """One torch with its CPU, setup file and settings. Coverage is kept apart for each."""

    id: str
    name: str
    coverage: dict[str, int]  # by signal


@dataclass(frozen=True)
class State:
    totals: Totals
    campaigns: list[Campaign]  # oldest first
    builds: list[Build]  # the latest used first
    sweeps: list[Sweep]  # likewise
    workers: list[WorkerHealth]  # empty unless a campaign is running
    unjudged: dict[str, float]
    counters: dict[str, float]

    @property
    def running(self) -> bool:
        return any(campaign.running for campaign in self.campaigns)

    @property
    def is_sweep_only(self) -> bool:
        """Nothing has been searched, so the counts of graphs and coverage would all be zero."""
        return bool(self.sweeps) and not self.totals.graphs

    @property
    def build_names(self) -> dict[str, str]:
        return {s.build: s.build for s in self.sweeps} | {b.id: b.name for b in self.builds}

    @property
    def cpu_seconds(self) -> dict[str, float]:
        """By phase."""
        return {n.removeprefix(_CPU): s for n, s in self.counters.items() if n.startswith(_CPU)}

    @property
    def events(self) -> dict[str, float]:
        """The counters other than CPU time, such as of hits attributed or dropped."""
        return {name: n for name, n in self.counters.items() if not name.startswith(_CPU)}

    def document(self) -> dict[str, object]:
        fields = vars(self) | {"campaigns": len(self.campaigns), "running": self.running}
        return vars(fields.pop("totals")) | fields


@dataclass(frozen=True)
class Run:
    campaign: Campaign
    graphs: int
    dropped: int
    new: FirstScreen  # the unresolved findings that it was first to see, or reopened
    known: int  # how many more of those there are that are known upstream


def read(db: sqlite3.Connection) -> State:
    campaigns = progress.campaigns(db)
    return State(
        progress.totals(db),
        campaigns,
        builds(db, campaigns),
        sweeps.list_sweeps(db),
        progress.workers(db) if any(campaign.running for campaign in campaigns) else [],
        progress.tallies(db, Topic.UNJUDGED),
        progress.tallies(db, Topic.COUNTER),
    )


def builds(db: sqlite3.Connection, campaigns: list[Campaign]) -> list[Build]:
    rows = db.execute("SELECT build, signal, count(*) FROM features GROUP BY 1, 2")
    counts = {(build, signal): count for build, signal, count in rows}
    found = []
    for build, e in {c.build: c.environment for c in reversed(campaigns)}.items():
        commit = f" ({e.torch_commit:.7})" if e.torch_commit else ""
        settings = (f"{key}={value}" for key, value in e.settings)
        name = ", ".join(
            filter(None, [f"torch {e.torch_version}{commit}", e.cpu, e.setup, *settings])
        )
        found.append(Build(build, name, {s: counts.get((build, s), 0) for s in SIGNALS}))
    return found


def read_run(db: sqlite3.Connection, campaign: Campaign, limit: int) -> Run:
    new = findings.first_screen(db, Filter(run=campaign.id, new=True), limit)
    return Run(
        campaign,
        int(sum(progress.tallies(db, Topic.GRAPHS, campaign.id).values())),
        progress.dropped(db, campaign.id),
        new,
        findings.count_findings(db, Filter(run=campaign.id)) - new.total,
    )
