"""File cases and hits under findings. Campaigns and merges both go through here."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from sqlite3 import Connection

from dtfuzz.dtypes import DType
from dtfuzz.program import codec
from dtfuzz.program.graph import Literal, Program
from dtfuzz.results.finding import Case, Replay
from dtfuzz.results.verdict import Blame, Kind
from dtfuzz.store import records
from dtfuzz.store.findings import CASE_COLUMNS, CASE_ORDER, DIAGNOSIS, Status

MAX_VARIANTS = 16  # enough to show which dtypes and targets a cause reaches
MAX_KERNEL_CHARACTERS = 2**17  # a reduced case's kernel is a few thousand


def id_of(signature: str) -> str:
    return hashlib.sha256(signature.encode()).hexdigest()[: records.ID_DIGITS]


def owner(db: Connection, signatures: Iterable[str]) -> str | None:
    """The finding that the first known one of these signatures belongs to."""
    for signature in signatures:
        row = db.execute("SELECT finding FROM signatures WHERE signature = ?", [signature])
        if found := row.fetchone():
            return records.finding_id(found[0])
    return None


def holder(db: Connection, case: Case, programs: Iterable[Program]) -> str | None:
    """The finding under which a release of schema 1 filed one of these very programs.

    Those releases signed some cases otherwise, and are known by recording no method of judging.
    """
    query = (
        "SELECT finding, program FROM cases WHERE target = ? AND kind = ? AND ops = ?"
        """ AND NOT instr(details, '"method":"')"""  # as text, since SQLite refuses NaN in JSON
    )
    for program in programs:
        key = (case.target, case.judgement.kind, " ".join(program.ops))
        for finding, stored in db.execute(query, key).fetchall():
            with suppress(records.Damaged):
                if codec.digest(records.program(stored)) == codec.digest(program):
                    return records.finding_id(finding)
    return None


def original(db: Connection, finding: str) -> str:
    """Follows a `dup` link. Links are kept flat, so one step is enough."""
    query = "SELECT coalesce(duplicate_of, id) FROM findings WHERE id = ?"
    if row := db.execute(query, [finding]).fetchone():
        return records.finding_id(row[0])
    raise records.Damaged(f"finding {finding} is missing")


def found(db: Connection, signature: str, now: float) -> str:
    """Start a finding. It is whole once it has a case."""
    finding = id_of(signature)
    db.execute(
        "INSERT OR IGNORE INTO findings (id, signature, first_seen, last_seen, status, regressed,"
        " marked, hits) VALUES (?, ?, ?, ?, ?, 0, 0, 0)",
        [finding, signature, now, now, Status.OPEN],
    )
    return finding


def add_signatures(db: Connection, finding: str, signatures: Iterable[str]) -> None:
    rows = ((signature, finding) for signature in signatures)
    db.executemany("INSERT OR IGNORE INTO signatures VALUES (?, ?)", rows)


def add_case(db: Connection, finding: str, case: Case, campaign: str, now: float) -> None:
    digest = _key(db, finding, case)
    if case.upstream:
        link_report(db, finding, case.upstream)
    earlier = db.execute(
        f"SELECT confirmation, {DIAGNOSIS} IS NOT NULL FROM cases"
        " WHERE finding = ? AND target = ? AND digest = ?",
        [finding, case.target, digest],
    ).fetchone()
    told = (_sureness(case.confirmation), case.diagnosis is not None)
    if earlier and told <= (_sureness(earlier[0]), earlier[1]):
        return
    row = {
        "finding": finding,
        "target": case.target,
        "digest": digest,
        "campaign": campaign,
        "found": now,
        "severity": case.severity,
        "size": len(case.program.nodes),
        "title": records.storable(case.title),
        "kind": case.judgement.kind or Kind.VALUE,
        "blame": case.judgement.blame or Blame.UNKNOWN,
        "ops": " ".join(case.program.ops),
        "dtypes": " ".join(_dtypes(case.program)),
        "confirmation": case.confirmation,
        "details": records.dump(case, without=CASE_COLUMNS),
        "program": codec.dumps(case.program),
        "kernel": records.storable(case.kernel[:MAX_KERNEL_CHARACTERS]),
    }
    slots = ", ".join(f":{column}" for column in row)
    db.execute(f"INSERT OR REPLACE INTO cases ({', '.join(row)}) VALUES ({slots})", row)
    _evict(db, finding)
    summarise(db, finding)


def link_report(db: Connection, finding: str, report: str) -> None:
    db.execute(
        "UPDATE findings SET upstream = coalesce(upstream, ?) WHERE id = ?",
        [records.storable(report), finding],
    )


def add_hit(db: Connection, finding: str, campaign: str, now: float) -> bool:
    """Count a hit of a finding. Returns whether this reopened a fixed one."""
    db.execute(
        "INSERT INTO hits VALUES (?, ?, ?, 1) ON CONFLICT (campaign, filed_as)"
        " DO UPDATE SET amount = amount + 1",
        [campaign, finding, finding],
    )
    db.execute("UPDATE findings SET hits = hits + 1, last_seen = ? WHERE id = ?", [now, finding])
    return reopen(db, finding, now)


def reopen(db: Connection, finding: str, now: float) -> bool:
    changed = db.execute(
        "UPDATE findings SET status = ?, regressed = 1, marked = ? WHERE id = ? AND status = ?",
        [Status.OPEN, now, finding, Status.FIXED],
    )
    return changed.rowcount > 0


def add_replay(db: Connection, finding: str, version: str, result: Replay, now: float) -> None:
    """Record a replay. The latest on each version stands, unless it could not run."""
    db.execute(
        "INSERT INTO replays VALUES (?, ?, ?, ?) ON CONFLICT (finding, version) DO UPDATE"
        " SET result = excluded.result, replayed = excluded.replayed"
        " WHERE excluded.replayed > replayed AND excluded.result != ?",
        [finding, records.storable(version), result, now, Replay.SKIPPED],
    )


def _key(db: Connection, finding: str, case: Case) -> str:
    """The program's digest, as computed by the release that first stored it."""
    digest = codec.digest(case.program)
    query = "SELECT digest, program FROM cases WHERE finding = ? AND target = ? AND size = ?"
    for key, stored in db.execute(query, [finding, case.target, len(case.program.nodes)]):
        with suppress(records.Damaged):
            if key == digest or codec.digest(records.program(stored)) == digest:
                return records.text(key)
    return digest


def _sureness(confirmation: object) -> int:
    """How much a confirmation tells: a later look at a case replaces one that told less."""
    order = (None, Replay.SKIPPED, Replay.PASSES, Replay.FLAKY, Replay.FAILS)
    return order.index(confirmation) if confirmation in order else 0


def _dtypes(program: Program) -> list[DType]:
    literals = (arg.value for n in program.nodes for arg in n.args if isinstance(arg, Literal))
    used = (*(tensor.dtype for tensor in program.tensors), *literals, program.autocast)
    return list(dict.fromkeys(item for item in used if isinstance(item, DType)))


def _evict(db: Connection, finding: str) -> None:
    """Keep the best case, the best with a diagnosis or an ablation, and then a spread."""
    db.execute(
        f"""
        DELETE FROM cases WHERE rowid IN (
            SELECT id FROM (
                SELECT rowid AS id,
                    row_number() OVER (ORDER BY {CASE_ORDER}) AS place,
                    row_number() OVER (
                        PARTITION BY {DIAGNOSIS} IS NULL ORDER BY {CASE_ORDER}
                    ) AS explained,
                    row_number() OVER (PARTITION BY confirmation ORDER BY {CASE_ORDER}) AS checked,
                    row_number() OVER (PARTITION BY target ORDER BY {CASE_ORDER}) AS there,
                    row_number() OVER (
                        PARTITION BY target, kind, ops, dtypes ORDER BY {CASE_ORDER}
                    ) AS alike
                FROM cases WHERE finding = ?
            )
            ORDER BY place > 1, explained > 1, checked > 1, there > 1, alike, place
            LIMIT -1 OFFSET ?
        )
        """,
        [finding, MAX_VARIANTS],
    )


def summarise(db: Connection, finding: str) -> None:
    db.execute(
        f"""
        UPDATE findings SET
            (title, kind, blame, target, severity, ops) = (
                SELECT title, kind, blame, target, severity, ops FROM cases
                WHERE finding = :id ORDER BY {CASE_ORDER} LIMIT 1
            ),
            confirmation = (
                SELECT confirmation FROM cases WHERE finding = :id AND confirmation IS NOT NULL
                ORDER BY {CASE_ORDER} LIMIT 1
            )
        WHERE id = :id
        """,
        {"id": finding},
    )
