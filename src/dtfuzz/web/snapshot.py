"""What a request reads. Each read is short, so that it never holds a campaign up."""

from __future__ import annotations

import sqlite3
from contextlib import AbstractContextManager
from dataclasses import dataclass

from flask import abort, current_app

from dtfuzz.errors import UserError
from dtfuzz.store import findings, progress
from dtfuzz.store.connection import reading
from dtfuzz.store.findings import Finding
from dtfuzz.store.progress import Campaign, Topic, Totals, WorkerHealth
from dtfuzz.store.records import Damaged

STORE = "DTFUZZ_STORE"
CPU_PREFIX = "cpu."


@dataclass(frozen=True)
class State:
    totals: Totals
    campaigns: list[Campaign]
    workers: list[WorkerHealth]  # empty unless a campaign is running
    unjudged: dict[str, float]
    counters: dict[str, float]

    @property
    def running(self) -> bool:
        return any(campaign.running for campaign in self.campaigns)

    @property
    def cpu_seconds(self) -> dict[str, float]:
        """By phase."""
        return {
            name.removeprefix(CPU_PREFIX): seconds
            for name, seconds in self.counters.items()
            if name.startswith(CPU_PREFIX)
        }

    @property
    def hit_counts(self) -> dict[str, float]:
        """How many were attributed, audited or dropped."""
        return {name: n for name, n in self.counters.items() if not name.startswith(CPU_PREFIX)}


def snapshot() -> AbstractContextManager[sqlite3.Connection]:
    return reading(current_app.config[STORE])


def read_state() -> State:
    with snapshot() as db:
        campaigns = progress.campaigns(db)
        return State(
            progress.totals(db),
            campaigns,
            progress.workers(db) if any(campaign.running for campaign in campaigns) else [],
            progress.tallies(db, Topic.UNJUDGED),
            progress.tallies(db, Topic.COUNTER),
        )


def read_finding(prefix: str) -> Finding:
    with snapshot() as db:
        try:
            finding_id = findings.resolve_id(db, prefix)
        except Damaged:
            raise
        except UserError as error:
            abort(404, str(error))
        return findings.load_finding(db, finding_id)
