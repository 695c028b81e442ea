"""The only way a campaign's results reach the store."""

from __future__ import annotations

import hashlib
import json
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.results.cell import CellResult
from dtfuzz.results.finding import Case, Environment, Hit, Trigger
from dtfuzz.results.outcome import GraphResult
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import backlog, cells, connection, filing, lock, progress, records
from dtfuzz.store.cells import CellRow
from dtfuzz.store.corpus import CAMPAIGN, Corpus, CorpusEntry, list_corpus, reproducers
from dtfuzz.store.findings import Filter, Status, Summary, list_findings, load_finding, load_summary
from dtfuzz.store.progress import DROPPED, SAMPLED_SIGNALS, SIGNALS, Topic, WorkerHealth

MAX_NAMES = 200  # distinct reasons or counters in one topic of one campaign; the rest are OTHER
MAX_NAME_LENGTH = 200
OTHER = "other"
MAX_SAMPLES = 256  # of one campaign's timeline: about one for every few pixels of a chart
FIRST_SAMPLE_SECONDS = 2.0
_OPEN_ENDED = (Topic.COUNTER, Topic.UNJUDGED, Topic.ROUNDING, Topic.UNDEFINED)


@dataclass(frozen=True)
class Recorded:
    finding_id: str
    new: bool
    reopened: bool


def build_of(environment: Environment) -> str:
    """What decides the generated code. Another host or OS release with the same build resumes."""
    e = environment
    parts = (e.torch_version, e.torch_commit, e.cpu, e.setup_digest, e.settings)
    return hashlib.sha256(records.dump(parts).encode()).hexdigest()[: records.ID_DIGITS]


class CampaignWriter:
    """Holds the store's lock. Each call is atomic; `transaction` makes several calls so.

    A read that fails is explained to the user as it leaves the `with` block.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as stack:
            stack.enter_context(lock.exclusive(path))
            stack.enter_context(connection.explained(path))
            self._db = stack.enter_context(closing(connection.open_for_writing(path)))
            self._resources = stack.pop_all()
        self._campaign = secrets.token_hex(8)
        self._build = ""
        self._names: dict[Topic, set[str]] = {topic: set() for topic in _OPEN_ENDED}
        self._last_hit = 0
        self.reopened: list[str] = []  # fixed findings that a hit was counted towards, unreduced
        self._last_sample = 0.0
        self._sample_seconds = FIRST_SAMPLE_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._resources.__exit__(*exception)

    def close(self) -> None:
        self._resources.close()

    def transaction(self) -> AbstractContextManager[None]:
        return connection.transaction(self._db, self.path)

    def begin(
        self, seed: int, arguments: dict[str, object], environment: Environment
    ) -> str | None:
        """Start a campaign. Returns a notice if torch has changed since the last one."""
        self._build = build_of(environment)
        now = time.time()
        with self.transaction():
            earlier = progress.campaigns(self._db)
            self._last_hit = backlog.last_id(self._db)
            given, machine = json.dumps(arguments, default=str), records.dump(environment)
            self._db.execute(
                "INSERT INTO campaigns VALUES (?, ?, ?, 0, ?, ?, NULL, ?, ?)",
                [self._campaign, self._build, str(seed), now, now, given, machine],
            )
            self._db.execute("DELETE FROM workers")
            self._sample(now)
        return _torch_change(earlier[-1].environment, environment) if earlier else None

    def end(self) -> None:
        now = time.time()
        with self.transaction():
            self._db.execute(
                "UPDATE campaigns SET updated = ?, ended = ? WHERE id = ?",
                [now, now, self._campaign],
            )
            self._db.execute("UPDATE workers SET state = 'stopped', job = ''")
            self._sample(now)

    def next_index(self, seed: int) -> int:
        """How many graph indices campaigns with this seed have been handed."""
        return self._number("SELECT max(next_index) FROM campaigns WHERE seed = ?", str(seed))

    def seconds_fuzzed(self) -> int:
        """How long the store's campaigns have run on this build."""
        query = "SELECT CAST(total(updated - started) AS INTEGER) FROM campaigns WHERE build = ?"
        return self._number(query, self._build)

    def reserve(self, index: int) -> None:
        """Every index below this one has been handed out."""
        self._write(
            "UPDATE campaigns SET next_index = max(next_index, ?) WHERE id = ?",
            [(index, self._campaign)],
        )

    def record_graphs(self, results: Sequence[GraphResult]) -> None:
        """Only sums are kept, so that the store does not grow with the graphs run."""
        sums: Counter[tuple[Topic, str]] = Counter()
        for result in results:
            sums[Topic.GRAPHS, f"{result.target}|{result.verdict}"] += 1
            sums[Topic.TOTALS, "input_sets"] += result.input_sets
            sums[Topic.TOTALS, "elements"] += result.elements
            sums[Topic.TOTALS, "too_wide"] += result.too_wide
            if result.verdict in (Verdict.UNJUDGED, Verdict.ROUNDING, Verdict.UNDEFINED):
                topic = Topic(result.verdict)
                sums[topic, self._bounded(topic, result.reason or OTHER)] += 1
            for op_and_dtype in {cell.rpartition("|")[0] for cell in result.features.cells}:
                sums[Topic.TRIED, op_and_dtype] += 1
        self._tally(sums)

    def count(self, name: str, amount: float = 1) -> None:
        self._tally({(Topic.COUNTER, self._bounded(Topic.COUNTER, name)): amount})

    def features(self) -> dict[str, set[str]]:
        query = "SELECT name FROM features WHERE build = ? AND signal = ?"
        return {
            signal: {records.text(n) for (n,) in self._db.execute(query, [self._build, signal])}
            for signal in SIGNALS
        }

    def add_features(self, signal: str, names: Iterable[str]) -> None:
        rows = ((self._build, signal, records.storable(name)) for name in names)
        self._write("INSERT OR IGNORE INTO features VALUES (?, ?, ?)", rows)

    def corpus(self) -> list[CorpusEntry]:
        return list_corpus(self._db)

    def reproducers(self) -> list[Program]:
        return reproducers(self._db)

    @cached_property
    def _corpus(self) -> Corpus:
        return Corpus(self._db)

    def add_to_corpus(self, program: Program, features: frozenset[str], origin: str) -> str:
        """Returns the entry's id, which is an older entry's if that holds the same program."""
        entry = CorpusEntry(codec.digest(program), program, features, origin)
        with self.transaction():
            return self._corpus.add(entry, time.time())

    def add_seeds(self, seeds: Sequence[tuple[str, Program]]) -> None:
        """Each is an origin with its program."""
        with self.transaction():
            self._corpus.renew(seeds)
            for origin, program in seeds:
                self.add_to_corpus(program, frozenset(), origin)

    def retry_files(self) -> None:
        """Seeds and users' files count as untried again, as they are on a new build."""
        self._write("UPDATE corpus SET features = '[]' WHERE origin != ?", [(CAMPAIGN,)])

    def remove_from_corpus(self, ids: Iterable[str]) -> None:
        self._write("DELETE FROM corpus WHERE id = ?", ((digest,) for digest in ids))

    def push_hit(self, hit: Hit) -> int:
        # SQLite would reuse the id of a hit that was dropped while a worker still has it.
        self._last_hit += 1
        with self.transaction():
            return backlog.push(self._db, self._build, hit, self._last_hit)

    def trim_backlog(self) -> set[int]:
        """Returns the ids of the hits that had to go."""
        with self.transaction():
            if dropped := backlog.trim(self._db, self._build):
                self.count(f"{DROPPED}the backlog is full", len(dropped))
        return dropped

    def backlog(self, ids: Iterable[int] | None = None) -> Iterator[tuple[int, Hit]]:
        """By default, all of this build's hits."""
        db = self._db
        return backlog.waiting(db, self._build) if ids is None else backlog.load(db, ids)

    def backlog_size(self) -> int:
        return backlog.size(self._db)

    def drop_hit(self, hit_id: int) -> None:
        self._write("DELETE FROM backlog WHERE id = ?", [(hit_id,)])

    def record_case(self, case: Case, triggers: Sequence[Trigger], *origins: Program) -> Recorded:
        """`origins` are the programs that it was reduced from."""
        db, now = self._db, time.time()
        with self.transaction():
            known = filing.owner(db, case.signatures)
            if known is None and case.judgement.method:
                known = filing.holder(db, case, (case.program, *origins))
            finding = filing.original(db, known or filing.found(db, case.signatures[0], now))
            filing.add_signatures(db, finding, case.signatures)
            filing.add_case(db, finding, case, self._campaign, now)
            reopened = filing.add_hit(db, finding, self._campaign, now)
            rows = ((self._build, records.dump(trigger), finding) for trigger in triggers)
            self._write("INSERT OR IGNORE INTO triggers VALUES (?, ?, ?)", rows)
            return Recorded(finding, known is None, reopened)

    def record_attributed(self, signature: str) -> str | None:
        """Count a hit of the finding that has this signature. Returns its id."""
        with self.transaction():
            known = filing.owner(self._db, [signature])
            return known and self._count_hits(known, 1)

    def swept(self, bitwise: bool, targets: Iterable[str]) -> set[str]:
        """The names of the cells that this build has a verdict for, on all these targets."""
        return cells.done(self._db, self._build, bitwise, targets)

    def cells(self, bitwise: bool) -> list[CellRow]:
        return list(cells.rows(self._db, self._build, bitwise=bitwise))

    def record_cell(self, target: str, bitwise: bool, result: CellResult) -> bool:
        """Returns whether it is the first of its group to fail, so that its hit must be reduced."""
        with self.transaction():
            db, signature = self._db, result.hit and result.hit.group
            is_known, finding = (
                cells.group(db, self._build, signature) if signature else (True, None)
            )
            cells.add(db, self._build, bitwise, target, result, finding)
            if finding:
                self._count_hits(finding, 1)
        return not is_known

    def settle_cells(self, signature: str, finding: str | None, why_not: str) -> None:
        """Tell a group of failing cells what came of its hit, which is counted already."""
        with self.transaction():
            if finding:
                count = cells.settle(self._db, self._build, signature, finding)
                self._count_hits(finding, count - 1)
            else:
                cells.retract(self._db, self._build, signature, why_not)

    def _count_hits(self, finding: str, count: int) -> str:
        finding = filing.original(self._db, finding)
        for _ in range(count):
            if filing.add_hit(self._db, finding, self._campaign, time.time()):
                self.reopened.append(finding)
        return finding

    def knowledge(self) -> tuple[frozenset[str], tuple[tuple[Trigger, str], ...]]:
        """A fixed finding's triggers are left out: a regression must be shown, not presumed."""
        signatures = self._db.execute("SELECT signature FROM signatures").fetchall()
        triggers = self._db.execute(
            "SELECT DISTINCT pattern, root.signature FROM triggers"
            " JOIN findings f ON f.id = finding"
            " JOIN findings root ON root.id = coalesce(f.duplicate_of, f.id)"
            " WHERE build = ? AND root.status != ? ORDER BY 1, 2",
            [self._build, Status.FIXED],
        )
        return (
            frozenset(records.text(signature) for (signature,) in signatures),
            tuple((records.load(Trigger, t), records.text(first)) for t, first in triggers),
        )

    def link_report(self, finding_id: str, report: str) -> None:
        """The finding has the same cause as a seed, which was reported there."""
        with self.transaction():
            filing.link_report(self._db, finding_id, report)

    def link_reports(self, report_of: Callable[[Sequence[str], str, str], str | None]) -> None:
        """A later release knows of more reports than the one that filed a finding."""
        with self.transaction():
            for summary in list_findings(self._db, Filter(new=True)):
                with suppress(records.Damaged):
                    variants = load_finding(self._db, summary.id).variants
                    reports = (
                        report_of(v.case.signatures, v.case.target, v.environment.torch_version)
                        for v in variants
                        if not v.environment.setup_digest
                    )
                    if report := next(filter(None, reports), None):
                        filing.link_report(self._db, summary.id, report)

    def upstream(self, finding_id: str) -> str | None:
        return load_summary(self._db, finding_id).upstream

    def ranked(self, finding_ids: Iterable[str]) -> list[Summary]:
        """As they stand now, most serious first."""
        ids = tuple(finding_ids)
        return list_findings(self._db, Filter(statuses=(), ids=ids)) if ids else []

    def finding_count(self) -> int:
        return self._number("SELECT count(*) FROM findings WHERE duplicate_of IS NULL")

    def heartbeat(self, workers: Sequence[WorkerHealth]) -> None:
        now = time.time()
        with self.transaction():
            self._db.execute("UPDATE campaigns SET updated = ? WHERE id = ?", [now, self._campaign])
            self._db.execute("DELETE FROM workers")
            self._write(
                "INSERT OR REPLACE INTO workers VALUES (?,?,?,?,?,?)", map(astuple, workers)
            )
            if now - self._last_sample >= self._sample_seconds:
                self._sample(now)

    def _sample(self, now: float) -> None:
        """Add to the timeline. When that is full, every second sample goes and the pace halves."""
        self._last_sample = now
        graphs = self._number("SELECT total(amount) FROM tallies WHERE topic = ?", Topic.GRAPHS)
        features = "SELECT count(*) FROM features WHERE build = ? AND signal = ?"
        coverage = (self._number(features, self._build, signal) for signal in SAMPLED_SIGNALS)
        row = (self._campaign, now, graphs, self.finding_count(), *coverage)
        self._write("INSERT OR REPLACE INTO timeline VALUES (?, ?, ?, ?, ?, ?, ?)", [row])
        query = "SELECT rowid FROM timeline WHERE campaign = ? ORDER BY at"
        samples = self._db.execute(query, [self._campaign]).fetchall()
        if len(samples) > MAX_SAMPLES:
            self._write("DELETE FROM timeline WHERE rowid = ?", samples[1:-1:2])
            self._sample_seconds *= 2

    def _bounded(self, topic: Topic, name: str) -> str:
        name, known = records.storable(name[:MAX_NAME_LENGTH]), self._names[topic]
        if name not in known and len(known) >= MAX_NAMES:
            return OTHER
        known.add(name)
        return name

    def _tally(self, sums: Mapping[tuple[Topic, str], float]) -> None:
        self._write(
            "INSERT INTO tallies VALUES (?, ?, ?, ?) ON CONFLICT (topic, name, campaign)"
            " DO UPDATE SET amount = amount + excluded.amount",
            ((topic.value, name, self._campaign, n) for (topic, name), n in sums.items()),
        )

    def _write(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self.transaction():
            self._db.executemany(statement, rows)

    def _number(self, query: str, *values: object) -> int:
        return records.whole(self._db.execute(query, values).fetchone()[0] or 0)


def _torch_change(before: Environment, now: Environment) -> str | None:
    old, new = before.torch_version, now.torch_version
    if old == new:
        if before.torch_commit == now.torch_commit:
            return None
        old, new = f"{old} ({before.torch_commit:.10})", f"{new} ({now.torch_commit:.10})"
    return (
        f"this store was last used with torch {old!r:.80}, and this is {new!r:.80}: findings and "
        "corpus carry over, while coverage and hits to reduce are kept apart for each build; "
        "`dtfuzz recheck` shows which findings remain"
    )
