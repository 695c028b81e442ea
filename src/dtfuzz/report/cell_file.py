"""The CSV file of a sweep, and what has changed since one was written."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from dtfuzz import spelling
from dtfuzz.errors import UserError
from dtfuzz.report.text import one_line
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.cells import CellRow

COLUMNS = (
    "cell",
    "table",
    "op",
    "dtype",
    "mode",
    "target",
    "verdict",
    "max_ulp",
    "finding",
    "note",
)
MAX_BYTES = 2**30  # the last level on four targets is under half of it
Expected = dict[tuple[str, str], Verdict]  # by cell and target
_READ = ("cell", "target", "verdict")
_SEPARATORS = ",;\t|"  # a spreadsheet saves with its locale's
_HEADER_WITHIN = 20  # lines
_PARTICULARS = re.compile(r"(?:/[\w.+-]+){2,}|0x[0-9a-f]+")  # which differ from run to run
_BADNESS = {
    Verdict.MATCH: 0,
    Verdict.ROUNDING: 1,
    Verdict.UNDEFINED: 1,
    Verdict.UNJUDGED: 2,
    Verdict.BUG: 3,
}


@dataclass(frozen=True)
class Change:
    row: CellRow
    before: Verdict


@dataclass(frozen=True)
class Comparison:
    worse: list[Change]
    better: list[Change]
    unexpected: list[CellRow]  # those that the file has no row for


def require_writable(path: Path) -> None:
    """Only an earlier sweep's file is ever replaced."""
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"--out {path}: its folder does not exist, or cannot be written")
    if path.exists() and (not path.is_file() or path.stat().st_size):
        try:
            read(path)
        except UserError as error:
            raise UserError(f"--out {path} exists, and is not the file of a sweep") from error


def write(path: Path, rows: Iterable[CellRow]) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(COLUMNS)
            writer.writerows(map(_fields, rows))
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UserError(
            f"cannot write {path}: {error.strerror}; the store has the results"
        ) from error


def read(path: Path) -> Expected:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        return _expected(path, text)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except csv.Error as error:
        raise UserError(f"{path} is not CSV: {error}") from error


def compare(expected: Mapping[tuple[str, str], Verdict], rows: Iterable[CellRow]) -> Comparison:
    """A bug that can no longer be judged has not got better."""
    found = Comparison([], [], [])
    for row in rows:
        if (before := expected.get((row.cell, row.target.lower()))) is None:
            found.unexpected.append(row)
        elif _BADNESS[row.verdict] > _BADNESS[before]:
            found.worse.append(Change(row, before))
        elif _BADNESS[row.verdict] < _BADNESS[before] and row.verdict is not Verdict.UNJUDGED:
            found.better.append(Change(row, before))
    return found


def _fields(row: CellRow) -> list[str]:
    note = "" if row.verdict is Verdict.ROUNDING else _PARTICULARS.sub("...", row.note or "")
    named = (row.cell, row.table, row.op, row.dtype, row.mode, row.target, row.verdict)
    fields = (*named, f"{row.max_ulp:.0f}", row.finding or "", note)
    # A spreadsheet would run a field that starts with one of these.
    return [re.sub(r"^(?=[=+\-@])", "'", one_line(field)) for field in fields]


def _expected(path: Path, text: str) -> Expected:
    separator, start, positions = _header(path, text)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    found: Expected = {}
    for fields in reader:
        cell, target, word = ((fields[n:] or [""])[0].strip() for n in positions)
        if reader.line_num <= start or not (target or word) or word.lower() == "verdict":
            continue
        try:
            verdict = spelling.member(Verdict, word, "verdict")
        except UserError as error:
            raise UserError(f"{path}, line {reader.line_num}: {error}") from error
        if not cell or not target:
            raise UserError(f"{path}, line {reader.line_num}: it lacks its cell or its target")
        if found.setdefault((cell, target.lower()), verdict) is not verdict:
            raise UserError(
                f"{path}, line {reader.line_num}: {cell!r:.80} has another verdict above"
            )
    return found


def _header(path: Path, text: str) -> tuple[str, int, list[int]]:
    """The separator, the header's line, and where in it the columns that are read stand."""
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], 1):
        for separator in _SEPARATORS:
            (fields,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
            names = [field.strip().lower() for field in fields]
            if set(_READ) <= set(names):
                return separator, number, [names.index(name) for name in _READ]
    raise UserError(
        f"{path} has no header with the columns {', '.join(_READ)}: "
        "give a file from `dtfuzz sweep --out`, saved as UTF-8"
    )
