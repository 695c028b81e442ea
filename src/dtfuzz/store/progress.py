"""Read what campaigns have done: counts, coverage, the timeline and the workers."""

import json
import shlex
import sqlite3
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from typing import Annotated

from dtfuzz.program import names
from dtfuzz.results.finding import Environment
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import backlog, records, sweeps
from dtfuzz.store.findings import Status
from dtfuzz.store.records import Count, Time

SAMPLED_SIGNALS = ("code", "kernel", "cells")  # the timeline has a column for each
SIGNALS = (*SAMPLED_SIGNALS, "decisions")
DROPPED = "dropped: "  # how the name of a counter of hits given up starts; the reason follows
SWALLOWED = "swallowed: "  # likewise, of errors in work that a verdict can do without
SILENT_SECONDS = 120  # a campaign that has neither ended nor written for so long has been killed
COUNTED = tuple(s for s in Status if s not in (Status.DUPLICATE, Status.EXPECTED))  # as breakage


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
    graphs: Count
    restarts: Count
    memory: Count  # bytes
    job: str = ""  # how far it is with the one in hand


@dataclass(frozen=True)
class Campaign:
    id: str
    build: str
    seed: str
    next_index: Count
    started: Time
    updated: Time
    ended: Time | None
    arguments: str  # JSON, only ever shown
    environment: Annotated[Environment, lambda stored: records.load(Environment, stored)]

    @property
    def command(self) -> str:
        """As it would be typed."""
        with suppress(LookupError, RecursionError, TypeError, ValueError):
            match json.loads(self.arguments)["argv"]:
                case list(words):
                    return shlex.join(["dtfuzz", *words])
        return self.arguments

    @property
    def running(self) -> bool:
        return self.ended is None and time.time() - self.updated < SILENT_SECONDS


@dataclass(frozen=True)
class Totals:
    graphs: int
    cells: int  # of the sweep, over every build and target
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
    at: Time
    graphs: Count
    findings: Count
    code: Count
    kernel: Count
    cells: Count


@dataclass(frozen=True)
class Pair:
    op: str  # its plain name
    dtype: str
    tried: int
    broke: int  # findings with a variant or a cell that holds both


def tallies(db: sqlite3.Connection, topic: Topic, of: str | None = None) -> dict[str, float]:
    """Largest first. Summed over all campaigns, or those `of` this campaign id or build id."""
    rows = db.execute(
        "SELECT name, total(amount) FROM tallies WHERE topic = :topic AND (:of IS NULL"
        " OR campaign IN (SELECT id FROM campaigns WHERE :of IN (id, build)))"
        " GROUP BY 1 ORDER BY 2 DESC, 1",
        {"topic": topic, "of": of},
    )
    return {records.text(name): records.amount(n) for name, n in rows}


def dropped(db: sqlite3.Connection, campaign: str | None = None) -> int:
    counters = tallies(db, Topic.COUNTER, campaign)
    return int(sum(n for name, n in counters.items() if name.startswith(DROPPED)))


def totals(db: sqlite3.Connection) -> Totals:
    verdicts: dict[str, dict[Verdict, int]] = {}
    for name, graphs in tallies(db, Topic.GRAPHS).items():
        target, _, verdict = name.partition("|")
        by_verdict = verdicts.setdefault(records.target(target), {})
        by_verdict[records.build(Verdict, verdict)] = int(graphs)
    by_status = db.execute("SELECT status, count(*) FROM findings GROUP BY 1")
    statuses = {records.build(Status, status): count for status, count in by_status}
    features = dict(db.execute("SELECT signal, count(DISTINCT name) FROM features GROUP BY 1"))
    sums = tallies(db, Topic.TOTALS)
    return Totals(
        graphs=sum(sum(by_verdict.values()) for by_verdict in verdicts.values()),
        cells=db.execute("SELECT count(*) FROM cells").fetchone()[0],
        input_sets=int(sums.get("input_sets", 0)),
        elements=int(sums.get("elements", 0)),
        too_wide=int(sums.get("too_wide", 0)),
        findings=sum(statuses.values()) - statuses.get(Status.DUPLICATE, 0),
        coverage={signal: features.get(signal, 0) for signal in SIGNALS},
        corpus=db.execute("SELECT count(*) FROM corpus").fetchone()[0],
        backlog=backlog.size(db),
        dropped=dropped(db),
        statuses=statuses,
        verdicts=verdicts,
    )


def campaigns(db: sqlite3.Connection) -> list[Campaign]:
    """Oldest first."""
    return records.rows(Campaign, db.execute("SELECT * FROM campaigns ORDER BY started"))


def timeline(db: sqlite3.Connection) -> list[Sample]:
    return records.rows(Sample, db.execute("SELECT * FROM timeline ORDER BY at"))


def op_by_dtype(db: sqlite3.Connection, build: str | None = None) -> list[Pair]:
    """What one build's search, or every build's, has tried. Findings belong to the whole store."""
    tried: Counter[tuple[str, str]] = Counter()
    for name, graphs in tallies(db, Topic.TRIED, build).items():
        op, _, dtype = name.partition("|")
        tried[names.plain(op), dtype] += int(graphs)
    found = findings_by_pair(db)
    return [Pair(*key, tried[key], len(found[key])) for key in sorted({*tried, *found})]


def findings_by_pair(db: sqlite3.Connection) -> defaultdict[tuple[str, str], set[str]]:
    """The ids of the findings that hold each op and dtype."""
    rows = db.execute("SELECT id, status FROM findings")
    counted = {finding for finding, status in rows if status in COUNTED}
    found = defaultdict(set)
    for seen in sweeps.sightings(db):
        if seen.finding in counted:
            for pair in product(map(names.plain, seen.ops), seen.dtypes):
                found[pair].add(seen.finding)
    return found


def workers(db: sqlite3.Connection) -> list[WorkerHealth]:
    """As of the latest campaign's last heartbeat."""
    return records.rows(WorkerHealth, db.execute("SELECT * FROM workers ORDER BY rowid"))
