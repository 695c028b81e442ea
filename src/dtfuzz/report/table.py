"""Aligned columns for the terminal. Ten thousand rows take rich's Table several seconds."""

from __future__ import annotations

from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size

from dtfuzz.report.text import one_line

GAP = "  "
ELLIPSIS = "..."
MIN_LAST_COLUMN = 16  # narrower than this it says nothing, so the line runs over instead


def table(
    rows: Sequence[Sequence[str]], width: int | None = None, numeric: Sequence[int] = ()
) -> str:
    """With a `width`, the last column is cut to fit. `numeric` columns are aligned right."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    if width is not None and widths:
        room = width - sum(widths[:-1]) - len(GAP) * (len(widths) - 1)
        widths[-1] = min(widths[-1], max(room, MIN_LAST_COLUMN))

    def aligned(column: int, cell: str) -> str:
        cell = clipped(cell, widths[column])
        padding = " " * (widths[column] - cell_len(cell))
        return padding + cell if column in numeric else cell + padding

    return "\n".join(GAP.join(aligned(*pair) for pair in enumerate(row)).rstrip() for row in cells)


def clipped(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    return set_cell_size(text, width - len(ELLIPSIS)) + ELLIPSIS
