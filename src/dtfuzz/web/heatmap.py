"""Lay out op-by-dtype counts as a table for each family of ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.program.dtypes import ARITHMETIC
from dtfuzz.store.progress import Cell

SHADES = 4  # as in the style sheet
_RETIRED = "no longer in the catalogue"


@dataclass(frozen=True)
class Square:
    cell: Cell
    shade: int  # 0 for untried; then by the logarithm of the count


def tables(cells: Sequence[Cell]) -> dict[str, dict[str, list[Square]]]:
    """Rows by op, by family. An op that was never tried has a row too: gaps matter as much."""
    known = {(cell.op, cell.dtype): cell for cell in cells}
    most = math.log1p(max([1, *(cell.tried for cell in cells)]))

    def square(op: str, dtype: str) -> Square:
        cell = known.get((op, dtype), Cell(op, dtype, 0, 0))
        return Square(cell, math.ceil(SHADES * (math.log1p(max(cell.tried, 0)) / most)))

    families = FAMILIES | {_RETIRED: tuple(sorted({cell.op for cell in cells} - set(CATALOGUE)))}
    return {
        family: {op: [square(op, dtype) for dtype in ARITHMETIC] for op in ops}
        for family, ops in families.items()
        if ops
    }
