"""Lay out op-by-dtype counts as a table for each family of ops, the least covered first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from dtfuzz.dtypes import ARITHMETIC
from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.store.progress import Cell

SHADES = 4  # as in the style sheet
# A line for each op: its name, then the dtypes that eager on the CPU refuses for every operand.
# The dashboard has no torch to ask. `python -m tests.web.test_heatmap` writes it.
REFUSED = Path(__file__).with_name("refused.txt")
_OTHERS = "others"  # ops of models and of users' files


@dataclass(frozen=True)
class Square:
    cell: Cell
    shade: int  # 0 for untried; then by the logarithm of the count
    possible: bool

    @property
    def is_gap(self) -> bool:
        return self.possible and not self.cell.tried


@dataclass(frozen=True)
class Family:
    name: str
    rows: dict[str, list[Square]]  # by op

    @property
    def possible(self) -> int:
        return sum(square.possible for row in self.rows.values() for square in row)

    @property
    def gaps(self) -> int:
        """Only the catalogue's ops can be asked for, so only they have gaps to fill."""
        return sum(s.is_gap for op, row in self.rows.items() if op in CATALOGUE for s in row)

    @property
    def tried(self) -> int:
        return self.possible - self.gaps

    def emptiest(self, count: int) -> list[str]:
        gaps = {op: sum(square.is_gap for square in row) for op, row in self.rows.items()}
        return sorted(filter(gaps.get, gaps), key=lambda op: -gaps[op])[:count]


def families(cells: Sequence[Cell]) -> list[Family]:
    """An op that was never tried has a row too: gaps matter as much."""
    known = {(cell.op, cell.dtype): cell for cell in cells}
    most = math.log1p(max([1, *(cell.tried for cell in cells)]))

    def square(op: str, dtype: str) -> Square:
        cell = known.get((op, dtype), Cell(op, dtype, 0, 0))
        shade = math.ceil(SHADES * (math.log1p(max(cell.tried, 0)) / most))
        return Square(cell, shade, possible=shade > 0 or dtype not in refused().get(op, ()))

    members = FAMILIES | {_OTHERS: tuple(sorted({cell.op for cell in cells} - set(CATALOGUE)))}
    found = (
        Family(name, {op: [square(op, dtype) for dtype in ARITHMETIC] for op in ops})
        for name, ops in members.items()
        if ops
    )
    return sorted(found, key=lambda family: (family.tried / family.possible, -family.gaps))


@cache
def refused() -> dict[str, list[str]]:
    return {op: dtypes for op, *dtypes in map(str.split, REFUSED.read_text().splitlines())}
