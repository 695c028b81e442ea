"""Fold one store into another. Every rule is a union or a maximum, so a repeat changes nothing.

Rows pass through the same checks as on any read: the other store is never attached or copied.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from sqlite3 import Connection

from dtfuzz.results.finding import Case, Replay, Trigger
from dtfuzz.results.verdict import Verdict
from dtfuzz.store import backlog, cells, filing, marks, progress, records, sweeps
from dtfuzz.store.corpus import Corpus, list_corpus
from dtfuzz.store.findings import Filter, Finding, Status, Summary, list_findings, load_finding
from dtfuzz.store.progress import Topic
from dtfuzz.store.records import amount, text, timestamp, whole
from dtfuzz.store.writer import build_of

_OWNED = (  # a table, its column, and the table whose ids that holds
    ("cases", "finding", "findings"),
    ("cases", "campaign", "campaigns"),
    ("signatures", "finding", "findings"),
)


def merge(db: Connection, other: Connection) -> None:
    """Call inside a transaction on `db`."""
    _require_whole(other)
    has_news = _campaigns(db, other)
    _counts(db, other)
    summaries = list_findings(other, Filter(statuses=()))
    homes = {s.id: _finding(db, other, load_finding(other, s.id)) for s in summaries}
    _hits(db, other, homes)
    _marks(db, other, summaries, homes)
    _replays(db, other, homes)
    _regressions(db)
    _guidance(db, other, homes)
    _cells(db, other, homes)
    if has_news:  # or hits that have been reduced here since the last merge would come back
        _backlog(db, other)


def take_edits(db: Connection, store: Connection, marked: Sequence[str]) -> None:
    """Bring a copy of a store up to date with its replays, and with these findings' marks."""
    homes = {finding: finding for (finding,) in store.execute("SELECT id FROM findings")}
    if marked:
        _marks(db, store, list_findings(store, Filter(statuses=(), ids=tuple(marked))), homes)
    _replays(db, store, homes)


def _require_whole(other: Connection) -> None:
    """Other readers pass over a row that has lost its index entry or its owner. A merge may not."""
    (verdict,) = other.execute("PRAGMA main.integrity_check(1)").fetchone()
    if verdict != "ok":
        raise records.Damaged(f"{' '.join(verdict.split()):.200}")
    for table, column, owners in _OWNED:
        query = f"SELECT {column} FROM {table} EXCEPT SELECT id FROM {owners}"
        if missing := other.execute(query).fetchone():
            raise records.Damaged(f"{column} {missing[0]!r:.40} is missing")


def _require_all(other: Connection, table: str, read: Iterable[object]) -> None:
    if unread := {key for (key,) in other.execute(f"SELECT id FROM {table}")}.difference(read):
        first = min(map(repr, unread))
        raise records.Damaged(f"entry {first:.40} of its {table} cannot be read by this release")


def _copy(
    db: Connection,
    other: Connection,
    table: str,
    **checks: Callable[[object], object],
) -> None:
    """`checks` has one for each column. A row that is here stays, with the larger `amount`."""
    rows = other.execute(f"SELECT {', '.join(checks)} FROM {table} ORDER BY rowid")
    clash = "UPDATE SET amount = max(amount, excluded.amount)" if "amount" in checks else "NOTHING"
    db.executemany(
        f"INSERT INTO {table} VALUES ({', '.join('?' * len(checks))}) ON CONFLICT DO {clash}",
        ([check(value) for check, value in zip(checks.values(), row, strict=True)] for row in rows),
    )


def _home(homes: Mapping[str, str], stored: object) -> str:
    if stored not in homes:
        raise records.Damaged(f"finding {stored!r:.40} is missing")
    return homes[text(stored)]


def _campaigns(db: Connection, other: Connection) -> bool:
    """Returns whether the other store knew of any campaign, or more of one, that this did not."""
    rows = [
        (
            *(c.id, build_of(c.environment), c.seed, c.next_index),
            *(c.started, c.updated, c.ended, c.arguments, records.dump(c.environment)),
        )
        for c in progress.campaigns(other)
    ]
    changed = db.executemany(
        "INSERT INTO campaigns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE"
        " SET next_index = max(next_index, excluded.next_index),"
        " updated = max(updated, excluded.updated), ended = coalesce(ended, excluded.ended)"
        " WHERE excluded.updated > updated OR excluded.next_index > next_index",
        rows,
    )
    return bool(changed.rowcount > 0)


def _counts(db: Connection, other: Connection) -> None:
    for name in progress.tallies(other, Topic.GRAPHS):
        target, _, verdict = name.partition("|")
        records.target(target)
        records.build(Verdict, verdict)
    _copy(db, other, "tallies", topic=text, name=text, campaign=text, amount=amount)
    db.executemany(
        "INSERT OR IGNORE INTO timeline VALUES (?, ?, ?, ?, ?, ?, ?)",
        (tuple(vars(sample).values()) for sample in progress.timeline(other)),
    )


def _finding(db: Connection, other: Connection, finding: Finding) -> str:
    """Returns its id here: another, if one of its signatures is already known."""
    summary = finding.summary
    signatures = (summary.signature, *finding.signatures)
    home = filing.owner(db, signatures) or filing.found(db, summary.signature, summary.first_seen)
    filing.add_signatures(db, home, signatures)
    places = [_place(db, finding, variant.case) or home for variant in finding.variants]
    for place, variant in zip(places, finding.variants, strict=True):
        filing.add_case(db, place, variant.case, variant.campaign, variant.found)
    db.execute(
        "UPDATE findings SET first_seen = min(first_seen, ?), last_seen = max(last_seen, ?)"
        " WHERE id = ?",
        [summary.first_seen, summary.last_seen, home],
    )
    if summary.upstream and summary.upstream not in (v.case.upstream for v in finding.variants):
        filing.link_report(db, home, summary.upstream)  # a case has brought its own
    return home


def _replays(db: Connection, other: Connection, homes: Mapping[str, str]) -> None:
    query = "SELECT finding, version, result, replayed FROM replays"
    for finding, version, stored, at in other.execute(query):
        result = records.build(Replay, stored)
        filing.add_replay(db, _home(homes, finding), text(version), result, timestamp(at))


def _place(db: Connection, finding: Finding, case: Case) -> str | None:
    """The finding here that the case's own signature founded, as after `triage split`."""
    query = "SELECT id FROM findings WHERE id = ?"
    for own in set(case.signatures[:1]).intersection(finding.signatures):
        for (found,) in db.execute(query, [filing.id_of(own)]).fetchall():
            return text(found)
    return None


def _hits(db: Connection, other: Connection, homes: Mapping[str, str]) -> None:
    home = partial(_home, homes)
    _copy(db, other, "hits", campaign=text, filed_as=text, finding=home, amount=whole)
    db.execute(
        "UPDATE findings SET hits = (SELECT total(amount) FROM hits WHERE finding = findings.id)"
    )


def _marks(
    db: Connection, other: Connection, summaries: Iterable[Summary], homes: Mapping[str, str]
) -> None:
    # Originals first, so that a link never has to be followed through a stale mark.
    for summary in sorted(summaries, key=lambda summary: summary.duplicate_of is not None):
        _mark(db, other, summary, homes)


def _mark(db: Connection, other: Connection, summary: Summary, homes: Mapping[str, str]) -> None:
    """The later mark wins. A URL or a note from the earlier one fills a gap."""
    home, query = homes[summary.id], "SELECT marked FROM findings WHERE id = ?"
    marked = timestamp(other.execute(query, [summary.id]).fetchone()[0])
    is_later = marked > timestamp(db.execute(query, [home]).fetchone()[0])
    either = "coalesce(?, {})" if is_later else "coalesce({}, ?)"
    db.execute(
        f"UPDATE findings SET url = {either.format('url')}, note = {either.format('note')}"
        " WHERE id = ?",
        [summary.url, summary.note, home],
    )
    if is_later and summary.status is Status.DUPLICATE:
        marks.mark_duplicate(db, home, _home(homes, summary.duplicate_of), marked)
    elif is_later:
        db.execute(
            "UPDATE findings SET status = ?, duplicate_of = NULL, regressed = ?, marked = ?"
            " WHERE id = ?",
            [summary.status, summary.regressed, marked, home],
        )


def _regressions(db: Connection) -> None:
    """Reopen what one machine marked fixed and another met afterwards."""
    returned = db.execute(
        "SELECT f.id, max(seen.last_seen) FROM findings f"
        " JOIN findings seen ON seen.id = f.id OR seen.duplicate_of = f.id"
        " WHERE f.status = ? AND seen.last_seen > f.marked GROUP BY f.id",
        [Status.FIXED],
    )
    for finding, last_seen in returned.fetchall():
        filing.reopen(db, finding, last_seen)


def _guidance(db: Connection, other: Connection, homes: Mapping[str, str]) -> None:
    def pattern(stored: object) -> str:
        return records.dump(records.load(Trigger, stored))

    _copy(db, other, "features", build=text, signal=text, name=text)
    _copy(db, other, "triggers", build=text, pattern=pattern, finding=partial(_home, homes))
    added = dict(other.execute("SELECT id, added FROM corpus"))
    corpus, entries = Corpus(db), list_corpus(other)
    _require_all(other, "corpus", (entry.id for entry in entries))
    for entry in entries:
        corpus.add(entry, timestamp(added[entry.id]))


def _cells(db: Connection, other: Connection, homes: Mapping[str, str]) -> None:
    """A cell that is here keeps its verdict, and gains its group's finding if it has none."""
    sweeps.list_sweeps(other)  # these two check the columns that they read
    for _ in cells.rows(other):
        pass
    db.executemany(
        f"INSERT INTO cells VALUES ({', '.join('?' * 13)}) ON CONFLICT DO UPDATE"
        " SET finding = excluded.finding WHERE finding IS NULL AND signature = excluded.signature",
        (
            (*row, signature and text(signature), finding and _home(homes, finding))
            for *row, signature, finding in other.execute(f"SELECT {cells.STORED} FROM cells")
        ),
    )
    settled = db.execute(
        "SELECT build, signature, max(finding) FROM cells WHERE signature IS NOT NULL"
        " GROUP BY 1, 2 HAVING count(finding) BETWEEN 1 AND count(*) - 1"
    )
    db.executemany(
        "UPDATE cells SET finding = ?3 WHERE build = ?1 AND signature = ?2 AND finding IS NULL",
        settled.fetchall(),
    )


def _backlog(db: Connection, other: Connection) -> None:
    read = []
    for (stored,) in other.execute("SELECT DISTINCT build FROM backlog").fetchall():
        build = text(stored)
        for hit_id, hit in backlog.waiting(other, build):
            read.append(hit_id)
            backlog.push(db, build, hit, backlog.last_id(db) + 1)
        if dropped := backlog.trim(db, build):
            db.execute(
                "INSERT INTO tallies SELECT ?, ?, id, ? FROM campaigns WHERE true"
                " ORDER BY started DESC LIMIT 1 ON CONFLICT (topic, name, campaign)"
                " DO UPDATE SET amount = amount + excluded.amount",
                [Topic.COUNTER, f"{progress.DROPPED}a merge filled the backlog", len(dropped)],
            )
    _require_all(other, "backlog", read)
