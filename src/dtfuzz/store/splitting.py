"""Undo an automatic merge: make a variant a finding of its own.

A case's first signature is its own, and is the first to be looked up. So once that has moved,
later hits follow it, whatever else they share with the finding that they left.
"""

from __future__ import annotations

from sqlite3 import Connection

from dtfuzz.errors import UserError
from dtfuzz.store import filing
from dtfuzz.store.findings import CASE_ORDER, Finding, Variant


def separable(finding: Finding) -> list[int]:
    """The numbers, from 1, of the variants that joined by something but their own signature."""
    own = [_own(variant) for variant in finding.variants]
    if len(set(own)) == 1:
        return []
    return [n for n, s in enumerate(own, 1) if s != finding.summary.signature and s]


def split(db: Connection, finding: Finding, number: int) -> str:
    """Returns the id of the finding that now has this variant and all with its signature."""
    old = finding.summary.id
    if number not in (choices := separable(finding)):
        hint = f"choose from {', '.join(map(str, choices))}" if choices else "no merge made it"
        raise UserError(f"{old} has no variant {number} that was merged into it; {hint}")
    signature = _own(finding.variants[number - 1])
    moved = [variant for variant in finding.variants if _own(variant) == signature]
    kept = [variant.case for variant in finding.variants if _own(variant) != signature]
    new = filing.owner(db, [signature])
    if new is None or new == old:
        new = filing.found(db, signature, min(variant.found for variant in moved))
    if filing.original(db, new) == old:
        raise UserError(f"{new} is marked as its duplicate: `dtfuzz triage mark {new} open` first")

    query = f"SELECT rowid FROM cases WHERE finding = ? ORDER BY {CASE_ORDER}"
    for (row,), variant in zip(db.execute(query, [old]).fetchall(), finding.variants, strict=True):
        if _own(variant) == signature:
            db.execute("DELETE FROM cases WHERE rowid = ?", [row])
    filing.summarise(db, old)
    for variant in sorted(moved, key=lambda variant: variant.found):
        filing.add_case(db, new, variant.case, variant.campaign, variant.found)
        filing.add_hit(db, new, variant.campaign, variant.found)
        _take_hit(db, old, variant.campaign)

    shared = {finding.summary.signature, *(s for case in kept for s in case.signatures)}
    theirs = {signature} | ({s for v in moved for s in v.case.signatures} - shared)
    db.executemany(
        "UPDATE signatures SET finding = ? WHERE finding = ? AND signature = ?",
        ((new, old, one) for one in theirs),
    )
    # They would go on counting the new finding's hits as the old one's. Campaigns learn them again.
    db.execute("DELETE FROM triggers WHERE finding = ?", [old])
    if _own(finding.variants[0]) == signature:  # `recheck` replays a finding's first case
        db.execute("UPDATE OR IGNORE replays SET finding = ? WHERE finding = ?", [new, old])
    if (report := finding.summary.upstream) and report in (v.case.upstream for v in moved):
        left = next((case.upstream for case in kept if case.upstream), None)
        db.execute("UPDATE findings SET upstream = ? WHERE id = ?", [left, old])
    return new


def _own(variant: Variant) -> str:
    return next(iter(variant.case.signatures), "")


def _take_hit(db: Connection, finding: str, campaign: str) -> None:
    """Take one hit from a finding, for a case that has moved. Hits that were only counted stay."""
    taken = db.execute(
        "UPDATE hits SET amount = amount - 1 WHERE rowid ="
        " (SELECT min(rowid) FROM hits WHERE finding = ? AND campaign = ? AND amount > 0)",
        [finding, campaign],
    )
    db.execute("UPDATE findings SET hits = hits - ? WHERE id = ?", [taken.rowcount, finding])
