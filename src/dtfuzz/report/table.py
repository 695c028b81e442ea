"""Aligned columns for the terminal. Ten thousand rows take rich's Table several seconds."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells, set_cell_size

from dtfuzz.report.text import one_line

GAP = "  "
ELLIPSIS = "..."
MIN_LAST_COLUMN = 16  # narrower than this it cannot be read, so the line runs over instead


def table(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> str:
    """The last column wraps to fit the terminal. `numeric` columns are aligned right."""
    return "\n".join(table_rows(rows, numeric))


def table_rows(rows: Sequence[Sequence[str]], numeric: Sequence[int] = ()) -> list[str]:
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    indent = sum(widths[:-1]) + len(GAP) * (len(widths) - 1)
    room = max(shutil.get_terminal_size().columns - indent, MIN_LAST_COLUMN)

    def aligned(column: int, cell: str) -> str:
        if column == len(widths) - 1 and column not in numeric:
            return ("\n" + " " * indent).join(_wrapped(cell, room))
        padding = " " * (widths[column] - _width(cell))
        return padding + cell if column in numeric else cell + padding

    return [GAP.join(aligned(*pair) for pair in enumerate(row)).rstrip() for row in cells]


def clipped(text: str, width: int) -> str:
    text = one_line(text)
    if _width(text) <= width:
        return text
    return set_cell_size(text, width - len(ELLIPSIS)) + ELLIPSIS


def _wrapped(text: str, width: int) -> list[str]:
    if _width(text) <= width:
        return [text]
    lines = textwrap.wrap(text, width, break_on_hyphens=False)
    # textwrap counts characters, and some take two columns.
    return lines if text.isascii() else [part for line in lines for part in chop_cells(line, width)]


def _width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)
