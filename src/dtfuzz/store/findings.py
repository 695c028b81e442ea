"""Read findings: a ranked list with filters, or one in full."""

from __future__ import annotations

import re
import sqlite3
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from typing import Any

from dtfuzz.errors import UserError
from dtfuzz.program.dtypes import DType
from dtfuzz.results.finding import Case, Environment, Replay
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Judgement, Kind
from dtfuzz.store import records

# The first case in this order stands for its finding. Ties go to the CPU, which everyone has, and
# then to the oldest, so that exports change only when a better reproducer has been found.
CASE_ORDER = (
    "severity, coalesce(confirmation, 'fails') != 'fails', size, confirmation IS NULL, "
    "target NOT LIKE '%cpu', found, target, digest"
)
_CANDIDATES_SHOWN = 5


class Status(StrEnum):
    OPEN = "open"
    CONFIRMED = "confirmed"
    REPORTED = "reported"
    EXPECTED = "expected"
    FIXED = "fixed"
    DUPLICATE = "duplicate"


UNRESOLVED = (Status.OPEN, Status.CONFIRMED, Status.REPORTED)


@dataclass(frozen=True)
class Filter:
    """An empty field lets everything through. Targets, ops and dtypes match any variant."""

    statuses: tuple[Status, ...] = UNRESOLVED
    kinds: tuple[Kind, ...] = ()
    targets: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()
    dtypes: tuple[DType, ...] = ()
    since: float | None = None  # first seen, or reopened, at or after this Unix time


@dataclass(frozen=True)
class Summary:
    id: str
    title: str
    kind: Kind
    blame: Blame
    target: str
    signature: str
    status: Status
    hits: int  # its duplicates' included
    ops: tuple[str, ...]
    severity: int
    confirmation: Replay | None
    first_seen: float
    last_seen: float
    regressed: bool  # it came back after it was marked fixed
    duplicate_of: str | None
    url: str | None  # where the user reported it
    note: str | None
    upstream: str | None  # the report of a seed with the same cause

    @property
    def caveat(self) -> str | None:
        """Why this finding is less sure than the others."""
        if self.target.startswith("metal-lint:"):
            return "not confirmed on a Mac"
        if self.confirmation is Replay.FAILS:
            return None
        return "flaky" if self.confirmation is Replay.FLAKY else "unconfirmed"


@dataclass(frozen=True)
class CaseDetails:
    """The parts of a Case that are stored as one JSON value, since no query looks inside."""

    judgement: Judgement
    signatures: tuple[str, ...]
    aten_ops: tuple[str, ...]
    ablation: tuple[tuple[str, Replay], ...]
    elsewhere: tuple[tuple[str, Replay], ...]


@dataclass(frozen=True)
class Variant:
    case: Case
    environment: Environment
    campaign: str
    found: float


@dataclass(frozen=True)
class Finding:
    summary: Summary
    variants: tuple[Variant, ...]  # the one that stands for the finding comes first
    signatures: tuple[str, ...]
    duplicates: tuple[str, ...]
    replays: tuple[tuple[str, Replay], ...]  # by torch version, in the order they were recorded

    @property
    def case(self) -> Case:
        return self.variants[0].case

    @property
    def environment(self) -> Environment:
        return self.variants[0].environment

    @property
    def ablation(self) -> tuple[tuple[str, Replay], ...]:
        return next((v.case.ablation for v in self.variants if v.case.ablation), ())

    @property
    def devices(self) -> tuple[tuple[str, Replay], ...]:
        """Where it reproduces and where it does not, by target."""
        tried = dict(pair for v in reversed(self.variants) for pair in v.case.elsewhere)
        found = dict.fromkeys((v.case.target for v in self.variants), Replay.FAILS)
        return tuple((found | tried | found).items())


_SUMMARIES = """
    SELECT id, title, kind, blame, target, signature, status,
        hits + (SELECT total(hits) FROM findings WHERE duplicate_of = f.id),
        ops, severity, confirmation, first_seen, last_seen, regressed, duplicate_of, url, note,
        upstream
    FROM findings f
"""


def list_findings(
    db: sqlite3.Connection, wanted: Filter | None = None, limit: int | None = None
) -> list[Summary]:
    """Most serious first; by default, the unresolved ones."""
    condition, values = _condition(wanted or Filter())
    order = "severity, confirmation IS NOT 'fails', first_seen, id"
    rows = db.execute(f"{_SUMMARIES} WHERE {condition} ORDER BY {order}", values)
    return [_summary(*row) for row in islice(rows, limit)]


def count_findings(db: sqlite3.Connection, wanted: Filter) -> int:
    condition, values = _condition(wanted)
    return int(
        db.execute(f"SELECT count(*) FROM findings f WHERE {condition}", values).fetchone()[0]
    )


def _condition(wanted: Filter) -> tuple[str, list[object]]:
    values: list[object] = []

    def any_of(test: str, choices: tuple[str, ...]) -> str:
        values.extend(choices)
        return f"({' OR '.join([test] * len(choices)) or 'true'})"

    tests = [any_of("status = ?", wanted.statuses), any_of("kind = ?", wanted.kinds)]
    if wanted.targets or wanted.ops or wanted.dtypes:
        kinds = tuple(str(TargetName.parse(target).kind) for target in wanted.targets)
        variant = (
            any_of("instr(c.target || ':', ? || ':') = 1", kinds),
            any_of("instr(' ' || c.ops || ' ', ' ' || ? || ' ')", wanted.ops),
            any_of("instr(' ' || c.dtypes || ' ', ' ' || ? || ' ')", wanted.dtypes),
        )
        tests.append(
            f"EXISTS (SELECT 1 FROM cases c WHERE finding = f.id AND {' AND '.join(variant)})"
        )
    if wanted.since is not None:
        tests.append("(first_seen >= ? OR regressed AND marked >= ?)")
        values += [wanted.since, wanted.since]
    return " AND ".join(tests), values


def resolve_id(db: sqlite3.Connection, prefix: str) -> str:
    """The one finding whose id starts with `prefix`."""
    matches = []
    if re.fullmatch(f"[0-9a-fA-F]{{1,{records.ID_DIGITS}}}", prefix):
        query = "SELECT id FROM findings WHERE id GLOB ? ORDER BY id"
        matches = [records.finding_id(row[0]) for row in db.execute(query, [f"{prefix.lower()}*"])]
    if not matches:
        raise UserError(f"no finding's id starts with {prefix!r:.40}; `dtfuzz triage` lists them")
    if len(matches) > 1:
        shown = ", ".join(matches[:_CANDIDATES_SHOWN]) + ", ..." * (
            len(matches) > _CANDIDATES_SHOWN
        )
        raise UserError(f"{prefix!r} starts {len(matches)} ids ({shown}); give more digits")
    return matches[0]


def load_summary(db: sqlite3.Connection, prefix: str) -> Summary:
    return _summary(*db.execute(f"{_SUMMARIES} WHERE id = ?", [resolve_id(db, prefix)]).fetchone())


def load_finding(db: sqlite3.Connection, prefix: str) -> Finding:
    summary = load_summary(db, prefix)

    def rows(query: str) -> list[Any]:
        return db.execute(query, [summary.id]).fetchall()

    cases = rows(
        "SELECT target, program, details, title, severity, kernel, confirmation, environment,"
        " campaign, found FROM cases JOIN campaigns ON campaigns.id = campaign"
        f" WHERE finding = ? ORDER BY {CASE_ORDER}"
    )
    if not cases:
        raise records.Damaged(f"finding {summary.id} has no case")
    signatures = rows("SELECT signature FROM signatures WHERE finding = ? ORDER BY rowid")
    duplicates = rows("SELECT id FROM findings WHERE duplicate_of = ? ORDER BY id")
    replays = rows("SELECT version, result FROM replays WHERE finding = ? ORDER BY replayed")
    return Finding(
        summary,
        tuple(_variant(*row) for row in cases),
        tuple(records.text(signature) for (signature,) in signatures),
        tuple(records.finding_id(duplicate) for (duplicate,) in duplicates),
        tuple((records.text(name), records.member(Replay, result)) for name, result in replays),
    )


def _summary(*row: object) -> Summary:
    finding, title, kind, blame, target, signature, status, hits, ops, severity = row[:10]
    confirmation, first_seen, last_seen, regressed, duplicate_of, url, note, upstream = row[10:]
    return Summary(
        records.finding_id(finding),
        records.text(title),
        records.member(Kind, kind),
        records.member(Blame, blame),
        records.target(target),
        records.text(signature),
        records.member(Status, status),
        records.whole(hits),
        tuple(records.text(ops).split()),
        records.whole(severity),
        _confirmation(confirmation),
        records.timestamp(first_seen),
        records.timestamp(last_seen),
        bool(regressed),
        None if duplicate_of is None else records.finding_id(duplicate_of),
        records.optional_text(url),
        records.optional_text(note),
        records.optional_text(upstream),
    )


def _variant(*row: object) -> Variant:
    target, program, stored, title, severity, kernel, confirmation, environment, campaign, at = row
    details = records.load(CaseDetails, stored)
    case = Case(
        records.target(target),
        records.program(program),
        details.judgement,
        records.text(title),
        records.whole(severity),
        details.signatures,
        records.text(kernel),
        details.aten_ops,
        _confirmation(confirmation),
        details.ablation,
        details.elsewhere,
    )
    return Variant(
        case, records.load(Environment, environment), records.text(campaign), records.timestamp(at)
    )


def _confirmation(stored: object) -> Replay | None:
    return None if stored is None else records.member(Replay, stored)
