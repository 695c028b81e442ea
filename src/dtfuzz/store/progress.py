"""Read what campaigns have done: counts, coverage, the timeline and the workers."""

from __future__ import annotations

import sqlite3
import time
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from itertools import product

from dtfuzz.results.finding import Environment
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import backlog, records
from dtfuzz.store.findings import Status

SIGNALS = ("code", "kernel", "cells")
DROPPED = "dropped: "  # how the name of a counter of hits given up starts; the reason follows
SILENT_SECONDS = 120  # a campaign that has neither ended nor written for so long has been killed


class Topic(StrEnum):
    """What a tally counts, and so what its name is."""

    GRAPHS = "graphs"  # "target|verdict"
    TOTALS = "totals"  # input_sets, elements or too_wide
    TRIED = "tried"  # "op|dtype"
    COUNTER = "counter"  # whatever the coordinator calls it
    UNJUDGED = "unjudged"  # for these three, the reason
    ROUNDING = "rounding"
    UNDEFINED = "undefined"


@dataclass(frozen=True)
class WorkerHealth:
    name: str
    state: str
    graphs: int
    restarts: int
    memory: int  # bytes


@dataclass(frozen=True)
class Campaign:
    id: str
    seed: str
    started: float
    updated: float
    ended: float | None
    arguments: str  # JSON, only ever shown
    environment: Environment

    @property
    def running(self) -> bool:
        return self.ended is None and time.time() - self.updated < SILENT_SECONDS


@dataclass(frozen=True)
class Totals:
    graphs: int
    input_sets: int
    elements: int
    too_wide: int
    findings: int  # duplicates left out
    coverage: dict[str, int]  # by signal: distinct features, over every environment
    corpus: int
    backlog: int  # hits to reduce
    dropped: int  # hits given up without being reduced or attributed
    statuses: dict[Status, int]
    verdicts: dict[str, dict[Verdict, int]]  # graphs, by target


@dataclass(frozen=True)
class Sample:
    """The whole store's graphs and findings, and one environment's coverage, at one time."""

    campaign: str
    at: float
    graphs: int
    findings: int
    code: int
    kernel: int
    cells: int


@dataclass(frozen=True)
class Cell:
    op: str
    dtype: str
    tried: int
    broke: int  # findings with a variant that holds both


def tallies(db: sqlite3.Connection, topic: Topic) -> dict[str, float]:
    """Summed over all campaigns, largest first."""
    query = "SELECT name, total(amount) FROM tallies WHERE topic = ? GROUP BY 1 ORDER BY 2 DESC, 1"
    return {records.text(name): records.amount(n) for name, n in db.execute(query, [topic])}


def totals(db: sqlite3.Connection) -> Totals:
    verdicts: dict[str, dict[Verdict, int]] = {}
    for name, graphs in tallies(db, Topic.GRAPHS).items():
        target, _, verdict = name.partition("|")
        by_verdict = verdicts.setdefault(records.target(target), {})
        by_verdict[records.member(Verdict, verdict)] = int(graphs)
    by_status = db.execute("SELECT status, count(*) FROM findings GROUP BY 1")
    statuses = {records.member(Status, status): count for status, count in by_status}
    features = dict(db.execute("SELECT signal, count(DISTINCT name) FROM features GROUP BY 1"))
    sums, counters = tallies(db, Topic.TOTALS), tallies(db, Topic.COUNTER)
    return Totals(
        graphs=sum(sum(by_verdict.values()) for by_verdict in verdicts.values()),
        input_sets=int(sums.get("input_sets", 0)),
        elements=int(sums.get("elements", 0)),
        too_wide=int(sums.get("too_wide", 0)),
        findings=sum(statuses.values()) - statuses.get(Status.DUPLICATE, 0),
        coverage={signal: features.get(signal, 0) for signal in SIGNALS},
        corpus=db.execute("SELECT count(*) FROM corpus").fetchone()[0],
        backlog=backlog.size(db),
        dropped=int(sum(n for name, n in counters.items() if name.startswith(DROPPED))),
        statuses=statuses,
        verdicts=verdicts,
    )


def campaigns(db: sqlite3.Connection) -> list[Campaign]:
    """Oldest first."""
    rows = db.execute(
        "SELECT id, seed, started, updated, ended, arguments, environment FROM campaigns"
        " ORDER BY started"
    )
    return [
        Campaign(
            records.text(campaign),
            records.text(seed),
            records.timestamp(started),
            records.timestamp(updated),
            None if ended is None else records.timestamp(ended),
            records.text(arguments),
            records.load(Environment, environment),
        )
        for campaign, seed, started, updated, ended, arguments, environment in rows
    ]


def timeline(db: sqlite3.Connection) -> list[Sample]:
    query = "SELECT campaign, at, graphs, findings, code, kernel, cells FROM timeline ORDER BY at"
    return [
        Sample(records.text(campaign), records.timestamp(at), *map(records.whole, counts))
        for campaign, at, *counts in db.execute(query)
    ]


def op_by_dtype(db: sqlite3.Connection) -> list[Cell]:
    tried = {}
    for name, graphs in tallies(db, Topic.TRIED).items():
        op, _, dtype = name.partition("|")
        tried[op, dtype] = int(graphs)
    rows = db.execute(
        "SELECT finding, c.ops, dtypes FROM cases c JOIN findings ON id = finding"
        " WHERE status NOT IN (?, ?)",
        [Status.DUPLICATE, Status.EXPECTED],
    )
    blamed = {
        (finding, cell)
        for finding, ops, dtypes in rows
        for cell in product(records.text(ops).split(), records.text(dtypes).split())
    }
    broke = Counter(cell for _, cell in blamed)
    return [Cell(*cell, tried.get(cell, 0), broke[cell]) for cell in sorted({*tried, *broke})]


def workers(db: sqlite3.Connection) -> list[WorkerHealth]:
    """As of the latest campaign's last heartbeat."""
    rows = db.execute("SELECT name, state, graphs, restarts, memory FROM workers ORDER BY rowid")
    return [
        WorkerHealth(records.text(name), records.text(state), *map(records.whole, counts))
        for name, state, *counts in rows
    ]
