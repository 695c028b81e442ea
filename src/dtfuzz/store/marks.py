"""What users say about findings. None of it needs the campaign lock."""

from __future__ import annotations

import re
from sqlite3 import Connection

from dtfuzz.errors import UserError
from dtfuzz.store import filing, records
from dtfuzz.store.findings import Status

MAX_NOTE = 10_000
MAX_URL = 2_000
_URL = re.compile(r"https?://[^\s/]\S*")


def mark(
    db: Connection, finding: str, status: Status, url: str | None, note: str | None, now: float
) -> None:
    """A URL or note of None stays as it is; an empty one is erased. It undoes a `dup`."""
    if status is Status.DUPLICATE:
        raise UserError("to mark a duplicate, use `dtfuzz triage dup ID OF`")
    if url and not (len(url) <= MAX_URL and url.isprintable() and _URL.fullmatch(url)):
        raise UserError(f"{url!r:.80} is not an http or https URL of at most {MAX_URL} characters")
    if note and len(note) > MAX_NOTE:
        raise UserError(f"the note has {len(note)} characters, over the limit of {MAX_NOTE}")
    (stored_url,) = db.execute("SELECT url FROM findings WHERE id = ?", [finding]).fetchone()
    if status is Status.REPORTED and not (stored_url if url is None else url):
        raise UserError("say where it is reported, with --url")
    db.execute(
        "UPDATE findings SET status = ?, duplicate_of = NULL, regressed = 0, marked = ?,"
        " url = nullif(coalesce(?, url), ''), note = nullif(coalesce(?, note), '') WHERE id = ?",
        [status, now, url, note and records.storable(note), finding],
    )


def reopen(db: Connection, finding: str, now: float) -> None:
    """It has regressed, so it fails every gate until it is marked again."""
    db.execute(
        "UPDATE findings SET status = ?, regressed = 1, marked = ?"
        " WHERE id = ? AND NOT regressed AND duplicate_of IS NULL",
        [Status.OPEN, now, finding],
    )


def accept(db: Connection, now: float) -> list[str]:
    """Mark every open finding confirmed, or reported if it has a URL. Returns their ids."""
    rows = db.execute("SELECT id, url FROM findings WHERE status = ? ORDER BY id", [Status.OPEN])
    links = {records.finding_id(finding): url for finding, url in rows}
    for finding, url in links.items():
        mark(db, finding, Status.REPORTED if url else Status.CONFIRMED, None, None, now)
    return list(links)


def mark_duplicate(db: Connection, finding: str, of: str, now: float) -> str | None:
    """Returns the original that it now counts towards; None if that would be itself."""
    root = filing.original(db, of)
    if root == finding:
        return None
    db.execute(
        "UPDATE findings SET status = ?, duplicate_of = ?, regressed = 0, marked = ? WHERE id = ?",
        [Status.DUPLICATE, root, now, finding],
    )
    db.execute("UPDATE findings SET duplicate_of = ? WHERE duplicate_of = ?", [root, finding])
    db.execute(
        "UPDATE findings SET upstream = (SELECT upstream FROM findings WHERE id = ?)"
        " WHERE id = ? AND upstream IS NULL",
        [finding, root],
    )
    return root
