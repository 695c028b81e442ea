"""Read findings: a ranked list with filters, or one in full."""

import re
import sqlite3
from collections import Counter
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Annotated, Any

from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.program import names
from dtfuzz.results.finding import Case, Diagnosis, Environment, Replay
from dtfuzz.results.harm import harm_at
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Blame, Culprit, Kind
from dtfuzz.store import records, sweeps, versions
from dtfuzz.store.records import Count, FindingId, Flag, StoredTarget, Time, Words

# The first case in this order stands for its finding. Ties go to the CPU, which everyone has, and
# then to the oldest, so that exports change only when a better reproducer has been found.
CASE_ORDER = (
    "severity, coalesce(confirmation, 'fails') != 'fails', size, confirmation IS NULL, "
    "target NOT LIKE '%cpu', found, target, digest"
)
# These fields of a Case have columns. The rest are one JSON value, so a new one needs no migration.
CASE_COLUMNS = ("target", "program", "title", "severity", "kernel", "confirmation")
# Of a row of `cases`: its diagnosis as JSON, or null. Spoilt details must not spoil the whole list.
# The fields before it are cut off, since they may hold NaN, which is not JSON to SQLite.
_LAST_FIELDS = """'{' || substr(details, instr(details, '"diagnosis":'))"""
DIAGNOSIS = f"iif(json_valid({_LAST_FIELDS}), json_extract({_LAST_FIELDS}, '$.diagnosis'), NULL)"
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
    """An empty field lets everything through. Targets, ops and dtypes match a variant or cell."""

    statuses: tuple[Status, ...] = UNRESOLVED
    kinds: tuple[Kind, ...] = ()
    targets: tuple[str, ...] = ()
    ops: tuple[str, ...] = ()  # any of an op's `names.spellings` finds it
    dtypes: tuple[DType, ...] = ()
    since: float | None = None  # first seen, or reopened, at or after this Unix time
    culprits: tuple[Culprit | None, ...] = ()
    classes: tuple[str | None, ...] = ()  # each a `Harm.low_class`
    new: bool = False  # only those that are not known upstream
    ids: tuple[str, ...] = ()
    run: str | None = None  # first seen, or reopened, by the campaign with this id

    @property
    def is_broad(self) -> bool:
        """It asks for no sort of bug in particular, so the slight sorts can be folded away."""
        return not (self.kinds or self.ops or self.dtypes or self.culprits or self.classes)


def _diagnosis(stored: object) -> Diagnosis | None:
    return None if stored is None else records.load(Diagnosis, stored)


@dataclass(frozen=True)
class Summary:
    id: FindingId
    title: str
    kind: Kind
    blame: Blame
    target: StoredTarget
    signature: str
    status: Status
    hits: Count  # its duplicates' included
    ops: Words
    severity: Count
    confirmation: Replay | None
    first_seen: Time
    last_seen: Time
    regressed: Flag  # it came back after it was marked fixed
    duplicate_of: FindingId | None
    url: str | None  # where the user reported it
    note: str | None
    upstream: str | None  # a filed report with the same cause
    diagnosis: Annotated[Diagnosis | None, _diagnosis]  # that of the best case that has one
    passes_on: str | None  # the newest torch that it was tried on, if it is gone there
    replayed: Replay | None  # by `recheck`, anywhere: a failure if there was one

    @property
    def culprit(self) -> Culprit | None:
        return self.diagnosis.culprit if self.diagnosis else None

    @property
    def standing(self) -> str:
        return "regressed" if self.regressed and self.status is Status.OPEN else self.status

    @property
    def why(self) -> str:
        """Why it ranks where it does."""
        gone = f"gone in torch {self.passes_on}; " if self.passes_on else ""
        return gone + harm_at(self.severity).why

    @property
    def low_class(self) -> str | None:
        return harm_at(self.severity).low_class

    @property
    def is_confirmed_on_device(self) -> bool:
        """It was found without its device, and its script has since failed there."""
        has_failed = self.replayed in (Replay.FAILS, Replay.FLAKY)
        return has_failed and TargetName.parse(self.target).lacks_device

    @property
    def caveat(self) -> str | None:
        """Why this finding is less sure than the others."""
        if self.is_confirmed_on_device:
            return "flaky" if self.replayed is Replay.FLAKY else None
        if self.target.startswith("metal-lint:"):
            return "not confirmed on a Mac"
        if TargetName.parse(self.target).is_simulated:
            return "simulated, and not seen on the device" if self.replayed else "simulated"
        if self.confirmation is Replay.FAILS:
            return None
        return "flaky" if self.confirmation is Replay.FLAKY else "unconfirmed"


@dataclass(frozen=True)
class FirstScreen:
    listed: list[Summary]
    folded: dict[str, int]  # how many findings each low class has, the least slight class first
    total: int


@dataclass(frozen=True)
class Variant:
    case: Case
    environment: Environment
    campaign: str
    found: float
    is_checked: bool = False  # `check` filed it, so it comes from a user's own code


@dataclass(frozen=True)
class Finding:
    summary: Summary
    variants: tuple[Variant, ...]  # the one that stands for the finding comes first
    signatures: tuple[str, ...]
    duplicates: tuple[str, ...]
    replays: tuple[tuple[str, Replay], ...]  # by `Column`, in the order they were recorded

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


_IS_CHECKED = "CASE WHEN json_valid(arguments) THEN json_type(arguments, '$.check') IS NOT NULL END"
_BEST_DIAGNOSIS = f"""(
    SELECT {DIAGNOSIS} FROM cases WHERE finding = f.id AND {DIAGNOSIS} IS NOT NULL
    ORDER BY {CASE_ORDER} LIMIT 1
)"""
_SUMMARIES = f"""
    SELECT id, title, kind, blame, target, signature, status,
        hits + (SELECT total(hits) FROM findings WHERE duplicate_of = f.id) AS hits,
        ops, severity, confirmation, first_seen, last_seen, regressed, duplicate_of, url, note,
        upstream, {_BEST_DIAGNOSIS} AS diagnosis, passes_on(id) AS passes_on,
        (
            SELECT result FROM replays WHERE finding = f.id AND result != '{Replay.SKIPPED}'
            ORDER BY result = '{Replay.PASSES}', result = '{Replay.FLAKY}' LIMIT 1
        ) AS replayed
    FROM findings f
"""
_RANK = "passes_on(id) IS NOT NULL, severity, confirmation IS NOT 'fails', first_seen, id"


def list_findings(
    db: sqlite3.Connection,
    wanted: Filter | None = None,
    limit: int = -1,
    offset: int = 0,
    by_culprit: bool = False,
) -> list[Summary]:
    """Most serious first; by default, the unresolved ones.

    `by_culprit` brings each culprit's findings up to its most serious one, and puts last those
    that have none.
    """
    condition, values = _condition(db, wanted or Filter())
    db.create_function("passes_on", 1, versions.gone(db).get)
    ranked = f"SELECT id FROM findings f WHERE {condition} ORDER BY {_RANK} LIMIT ? OFFSET ?"
    if by_culprit:
        ranked = f"""
            SELECT id FROM (
                SELECT id, json_extract({_BEST_DIAGNOSIS}, '$.culprit') AS culprit,
                    row_number() OVER (ORDER BY {_RANK}) AS place
                FROM findings f WHERE {condition}
            )
            ORDER BY culprit IS NULL, min(place) OVER (PARTITION BY culprit), place LIMIT ? OFFSET ?
        """
    # Only the rows that are shown pay for a summary.
    ids = [records.finding_id(found) for (found,) in db.execute(ranked, [*values, limit, offset])]
    query = f"{_SUMMARIES} JOIN (SELECT key, value FROM json_each(?)) ON value = id ORDER BY key"
    return records.rows(Summary, db.execute(query, [records.dump(ids)]))


def first_screen(
    db: sqlite3.Connection, wanted: Filter, limit: int, by_culprit: bool = False
) -> FirstScreen:
    """Like `list_findings`, but a low class with several findings is only counted."""
    condition, values = _condition(db, wanted)
    query = f"SELECT severity, count(*) FROM findings f WHERE {condition} GROUP BY 1 ORDER BY 1"
    counts: Counter[str | None] = Counter()
    for severity, count in db.execute(query, values):
        counts[harm_at(records.whole(severity)).low_class] += count
    folded = {name: n for name, n in counts.items() if name and n > 1 and wanted.is_broad}
    if folded:
        wanted = replace(wanted, classes=(None, *(counts.keys() - folded)))
    return FirstScreen(list_findings(db, wanted, limit, 0, by_culprit), folded, counts.total())


def culprits(db: sqlite3.Connection) -> list[Culprit]:
    """Of any case in the store."""
    rows = db.execute(f"SELECT DISTINCT json_extract({DIAGNOSIS}, '$.culprit') FROM cases")
    return sorted((records.load(Culprit, stored) for (stored,) in rows if stored), key=repr)


def count_findings(db: sqlite3.Connection, wanted: Filter) -> int:
    condition, values = _condition(db, wanted)
    return int(
        db.execute(f"SELECT count(*) FROM findings f WHERE {condition}", values).fetchone()[0]
    )


def _condition(db: sqlite3.Connection, wanted: Filter) -> tuple[str, list[object]]:
    values: list[object] = []

    def any_of(test: str, choices: tuple[str, ...]) -> str:
        values.extend(choices)
        return f"({' OR '.join([test] * len(choices)) or 'true'})"

    tests = [any_of("status = ?", wanted.statuses), any_of("kind = ?", wanted.kinds)]
    if wanted.targets or wanted.ops or wanted.dtypes:
        tests.append("id IN (SELECT value FROM json_each(?))")
        values.append(records.dump(_sighted(db, wanted)))
    if wanted.run:
        tests.append(
            "EXISTS (SELECT 1 FROM hits JOIN campaigns c ON c.id = campaign"
            " WHERE finding = f.id AND campaign = ? AND (first_seen >= started"
            " OR regressed AND marked BETWEEN started AND coalesce(ended, marked)))"
        )
        values.append(wanted.run)
    if wanted.since is not None:
        tests.append("(first_seen >= ? OR regressed AND marked >= ?)")
        values += [wanted.since, wanted.since]
    if wanted.ids:
        tests.append("id IN (SELECT value FROM json_each(?))")
        values.append(records.dump(wanted.ids))
    if wanted.new:
        tests.append(f"upstream IS NULL AND status != '{Status.REPORTED}'")
    if wanted.classes:
        db.create_function("is_in_class", 1, lambda n: harm_at(n).low_class in wanted.classes)
        tests.append("is_in_class(severity)")
    if wanted.culprits:
        chosen = cache(lambda stored: (stored and records.load(Culprit, stored)) in wanted.culprits)
        db.create_function("is_chosen", 1, chosen)
        tests.append(f"is_chosen(json_extract({_BEST_DIAGNOSIS}, '$.culprit'))")
    return " AND ".join(tests), values


def _sighted(db: sqlite3.Connection, wanted: Filter) -> list[str]:
    """The findings that have a variant or a cell with one of the targets, ops and dtypes."""
    kinds = tuple(f"{TargetName.parse(target).kind}:" for target in wanted.targets)
    ops, dtypes = set(wanted.ops), set(wanted.dtypes)
    return [
        seen.finding
        for seen in sweeps.sightings(db)
        if (not kinds or f"{seen.target}:".startswith(kinds))
        and (not ops or any(ops & names.spellings(op) for op in seen.ops))
        and (not dtypes or dtypes.intersection(seen.dtypes))
    ]


def resolve_id(db: sqlite3.Connection, prefix: str) -> str:
    """The one finding whose id starts with `prefix`."""
    matches = []
    if re.fullmatch(f"[0-9a-fA-F]{{1,{records.ID_DIGITS}}}", prefix):
        query = "SELECT id FROM findings WHERE id GLOB ? ORDER BY id"
        matches = [records.finding_id(row[0]) for row in db.execute(query, [f"{prefix.lower()}*"])]
    if not matches:
        raise UserError(f"no finding's id starts with {prefix!r:.40}; `dtfuzz triage` lists them")
    if len(matches) > 1:
        more = ", ..." if len(matches) > _CANDIDATES_SHOWN else ""
        shown = ", ".join(matches[:_CANDIDATES_SHOWN]) + more
        raise UserError(f"{prefix!r} starts {len(matches)} ids ({shown}); give more digits")
    return matches[0]


def load_summary(db: sqlite3.Connection, prefix: str) -> Summary:
    finding = resolve_id(db, prefix)
    db.create_function("passes_on", 1, versions.gone(db, finding).get)
    return records.rows(Summary, db.execute(f"{_SUMMARIES} WHERE id = ?", [finding]))[0]


def load_finding(db: sqlite3.Connection, prefix: str) -> Finding:
    summary = load_summary(db, prefix)

    def rows(query: str) -> list[Any]:
        return db.execute(query, [summary.id]).fetchall()

    cases = rows(
        f"SELECT details, environment, campaign, found, {_IS_CHECKED}, {', '.join(CASE_COLUMNS)}"
        " FROM cases"
        f" JOIN campaigns ON campaigns.id = campaign WHERE finding = ? ORDER BY {CASE_ORDER}"
    )
    if not cases:
        raise records.Damaged(f"finding {summary.id} has no case")
    signatures = rows("SELECT signature FROM signatures WHERE finding = ? ORDER BY rowid")
    duplicates = rows("SELECT id FROM findings WHERE duplicate_of = ? ORDER BY id")
    replays = rows("SELECT version, result FROM replays WHERE finding = ? ORDER BY replayed")
    try:
        variants = tuple(_variant(*row) for row in cases)
    except records.Damaged as error:
        raise records.Damaged(f"in finding {summary.id}: {error}") from error
    return Finding(
        summary,
        variants,
        tuple(records.text(signature) for (signature,) in signatures),
        tuple(records.finding_id(duplicate) for (duplicate,) in duplicates),
        tuple(records.build(tuple[str, Replay], pair) for pair in replays),
    )


def _variant(
    details: str, environment: str, campaign: str, found: float, is_checked: int, *row: object
) -> Variant:
    fields = records.load(dict[str, Any], details) | dict(zip(CASE_COLUMNS, row, strict=True))
    return Variant(
        records.build(Case, fields | {"target": records.target(fields["target"])}),
        records.load(Environment, environment),
        records.text(campaign),
        records.timestamp(found),
        bool(is_checked),
    )
