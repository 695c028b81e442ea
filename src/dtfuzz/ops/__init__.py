"""The operator catalogue: declarative tables, a file per family, one entry per op."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache

from dtfuzz.ops import (
    activation,
    arithmetic,
    bitwise,
    cast,
    comparison,
    constructor,
    convolution,
    division,
    functions,
    indexing,
    loss,
    normalisation,
    product,
    reduction,
    shape,
    sorting,
    structure,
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
STATEMENTS: dict[str, Op] = {op.name: replace(op, family=structure.FAMILY) for op in structure.OPS}
_FUNCTION_WORDS = functions.words(CATALOGUE)
# A name is only ever looked up under `torch.ops`, and Python's own attributes are out of its reach.
_WORD = r"(?!__)\w+"
_OVERLOAD = re.compile(rf"{_WORD}\.({_WORD}|__i?(and|x?or|[lr]shift)__)\.{_WORD}", re.ASCII)
_BEYOND_TENSORS = re.compile(  # they reach files, other processes or the interpreter
    r"(prim|debugprims|profiler|\w*c10d\w*|symm_mem|fsdp|streams)\.|aten\.(save|from_file|_?print)\."
)


def is_known(name: str) -> bool:
    """Whether a stored program may call it."""
    is_overload = _OVERLOAD.fullmatch(name) and not _BEYOND_TENSORS.match(name)
    return bool(is_overload or _listed(name))


@cache
def op_of(name: str) -> Op:
    """The entry for any op of a program. One is made up for a `torch.ops` overload."""
    family = name.partition(".")[0]
    return _listed(name) or Op(name, f"torch.ops.{name}(...)", (), family, is_variadic=True)


def _listed(name: str) -> Op | None:
    entry = CATALOGUE.get(name) or STATEMENTS.get(name)
    return entry or functions.entry(name, _FUNCTION_WORDS, CATALOGUE)
