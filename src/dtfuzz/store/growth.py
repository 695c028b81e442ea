"""How a store has grown over time, even one merged from campaigns that ran side by side."""

from __future__ import annotations

import sqlite3
from itertools import accumulate

from dtfuzz.store import progress, records

Curve = list[tuple[float, int]]  # by time


def findings(db: sqlite3.Connection) -> Curve:
    """Duplicates are left out. It spans the campaigns, so that a dry spell shows."""
    rows = db.execute("SELECT first_seen FROM findings WHERE duplicate_of IS NULL")
    found = sorted(records.timestamp(at) for (at,) in rows)
    times = found + [at for c in progress.campaigns(db) for at in (c.started, c.updated)]
    if not times:
        return []
    return [(min(times), 0), *((at, n) for n, at in enumerate(found, 1)), (max(times), len(found))]


def coverage(db: sqlite3.Connection, build: str) -> dict[str, Curve]:
    """By signal, the most that any one campaign on this build had reached."""
    campaigns = {campaign.id for campaign in progress.campaigns(db) if campaign.build == build}
    samples = [sample for sample in progress.timeline(db) if sample.campaign in campaigns]
    times = [sample.at for sample in samples]
    return {
        signal: list(
            zip(times, accumulate((getattr(s, signal) for s in samples), max), strict=True)
        )
        for signal in progress.SAMPLED_SIGNALS
    }
