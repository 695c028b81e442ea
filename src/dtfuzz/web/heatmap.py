"""Lay out counts by op and dtype as a table for each family: the sweep's, or the search's."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dtfuzz.dtypes import ARITHMETIC, DType
from dtfuzz.program import names
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.progress import Pair
from dtfuzz.store.sweeps import Place

SHADES = 4  # as in the style sheet
# A line for each op: its name, then the dtypes that eager on the CPU refuses for every operand.
# The dashboard has no torch to ask. `python -m tests.web.test_heatmap` writes it.
REFUSED = Path(__file__).with_name("refused.txt")


@dataclass(frozen=True)
class Square:
    dtype: str
    tried: int  # graphs, or cells
    broke: int  # findings, or cells with a bug
    look: str  # its class in the style sheet


@dataclass(frozen=True)
class Row:
    family: str
    op: str
    squares: list[Square]
    broke: int  # a finding that has several dtypes counts once

    @property
    def tried(self) -> int:
        return sum(square.tried for square in self.squares)

    @property
    def gaps(self) -> int:
        return sum(square.look == "gap" for square in self.squares)


@dataclass(frozen=True)
class Family:
    name: str
    rows: list[Row]

    @property
    def possible(self) -> int:
        return sum(square.look != "impossible" for row in self.rows for square in row.squares)

    @property
    def gaps(self) -> int:
        return sum(row.gaps for row in self.rows)

    @property
    def tried(self) -> int:
        return self.possible - self.gaps

    def emptiest(self, count: int) -> list[str]:
        return [row.op for row in sorted(self.rows, key=lambda row: -row.gaps)[:count] if row.gaps]


def of_search(pairs: Sequence[Pair], findings: Mapping[tuple[str, str], set[str]]) -> list[Family]:
    """The least covered family first. An op that was never tried has a row too."""
    known = {(pair.op, pair.dtype): pair for pair in pairs}
    most = math.log1p(max([1, *(pair.tried for pair in pairs)]))
    dtypes = _columns(pair.dtype for pair in pairs)

    def square(op: str, dtype: str) -> Square:
        pair = known.get((op, dtype), Pair(op, dtype, 0, 0))
        shade = math.ceil(SHADES * (math.log1p(max(pair.tried, 0)) / most))
        look = "broke" if pair.broke else f"shade{shade}" if shade else _untried(op, dtype)
        return Square(dtype, pair.tried, pair.broke, look)

    def row(op: str) -> Row:
        own = {finding for dtype in dtypes for finding in findings.get((op, dtype), ())}
        return Row(names.family(op), op, [square(op, dtype) for dtype in dtypes], len(own))

    found = _families(map(row, {*names.entries_by_name(), *(pair.op for pair in pairs)}))
    return sorted(found, key=lambda family: (family.tried / max(family.possible, 1), -family.gaps))


def of_sweep(counts: Mapping[Place, Counter[Verdict]]) -> list[Family]:
    """A square looks like the worst verdict among its cells."""
    dtypes = _columns(dtype for _, _, dtype in counts)

    def square(family: str, op: str, dtype: DType) -> Square:
        verdicts = counts.get((family, op, dtype), Counter())
        worst = next((verdict for verdict in reversed(Verdict) if verdicts[verdict]), "none")
        look = "broke" if worst is Verdict.BUG else worst
        return Square(dtype, verdicts.total(), verdicts[Verdict.BUG], look)

    def row(family: str, op: str) -> Row:
        squares = [square(family, op, dtype) for dtype in dtypes]
        return Row(family, op, squares, sum(square.broke for square in squares))

    return _families(row(*key) for key in {place[:2] for place in counts})


def broke_most(families: Iterable[Family]) -> list[Row]:
    rows = (row for family in families for row in family.rows if row.broke)
    return sorted(rows, key=lambda row: (-row.broke, row.tried, row.op))


@cache
def refused() -> dict[str, list[str]]:
    return {op: dtypes for op, *dtypes in map(str.split, REFUSED.read_text().splitlines())}


def _untried(op: str, dtype: str) -> str:
    """Only the catalogue's ops can be asked for, so only they have gaps to fill."""
    if not (entries := names.entries_by_name().get(op)):
        return "none"
    accepted = dtype in ARITHMETIC and any(dtype not in refused().get(e, ()) for e in entries)
    return "gap" if accepted else "impossible"


def _columns(used: Iterable[str]) -> list[DType]:
    wanted = {*ARITHMETIC, *used}
    return [dtype for dtype in DType if dtype in wanted]


def _families(rows: Iterable[Row]) -> list[Family]:
    members = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.family, row.op)):
        members[row.family].append(row)
    return [Family(name, own) for name, own in members.items()]
