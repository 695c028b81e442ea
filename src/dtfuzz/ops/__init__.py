"""The operator catalogue: declarative tables, a file per family, one entry per op."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from difflib import get_close_matches

from dtfuzz.errors import UserError
from dtfuzz.ops import (
    activation,
    arithmetic,
    bitwise,
    cast,
    comparison,
    constructor,
    convolution,
    division,
    indexing,
    loss,
    normalisation,
    product,
    reduction,
    shape,
    sorting,
    unary,
)
from dtfuzz.ops.spec import Op

_TABLES = (
    activation,
    arithmetic,
    bitwise,
    cast,
    comparison,
    constructor,
    convolution,
    division,
    indexing,
    loss,
    product,
    normalisation,
    reduction,
    shape,
    sorting,
    unary,
)
CATALOGUE: dict[str, Op] = {
    op.name: replace(op, family=table.FAMILY) for table in _TABLES for op in table.OPS
}
FAMILIES: dict[str, tuple[str, ...]] = {
    table.FAMILY: tuple(op.name for op in table.OPS) for table in _TABLES
}


def resolve(names: Iterable[str]) -> tuple[str, ...]:
    """The ops that these op and family names stand for."""
    found: dict[str, None] = {}
    for name in names:
        if name not in CATALOGUE and name not in FAMILIES:
            close = get_close_matches(name, [*CATALOGUE, *FAMILIES], n=3)
            hint = f"did you mean {', '.join(close)}?" if close else "`dtfuzz ops` lists them"
            raise UserError(f"no op or family is called {name!r}; {hint}")
        found.update(dict.fromkeys(FAMILIES.get(name, (name,))))
    return tuple(found)
