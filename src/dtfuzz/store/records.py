"""The model's dataclasses to and from JSON, and the checks on whatever a store holds."""

from __future__ import annotations

import json
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Annotated, TypeVar, get_origin

from dtfuzz.errors import UserError
from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.results.target import TargetName

T = TypeVar("T")
ID_DIGITS = 10  # two of 10,000 findings share an id in one store out of 20,000
_ID = re.compile(f"[0-9a-f]{{{ID_DIGITS}}}")
_LAST_TIMESTAMP = 2.0**37  # the year 6325, which datetime still takes
_LARGEST_AMOUNT = 2.0**62  # leaves room for sums in SQLite's 64-bit integers


class Damaged(UserError):
    """A stored value that dtfuzz would never have written."""


def dump(item: object, without: Sequence[str] = ()) -> str:
    """`without` names fields of a dataclass to leave out."""
    data = _CONVERTER.unstructure(item)
    for name in without:
        del data[name]
    return json.dumps(data, separators=(",", ":"))


def load(kind: type[T], stored: object) -> T:
    """The inverse of `dump`. The result has the types that its annotations promise."""
    with _checked(kind):
        return _CONVERTER.structure(json.loads(text(stored)), kind)


def build(kind: type[T], data: object) -> T:
    with _checked(kind):
        return _CONVERTER.structure(data, kind)


def rows(kind: type[T], cursor: sqlite3.Cursor) -> list[T]:
    """A dataclass for each row, whose columns are named as its fields."""
    names = [column[0] for column in cursor.description]
    with _checked(kind):
        return [_CONVERTER.structure(dict(zip(names, row, strict=True)), kind) for row in cursor]


@contextmanager
def _checked(kind: type) -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise Damaged(f"a {kind.__name__} cannot be read ({error!s:.100})") from error


def program(stored: object) -> Program:
    try:
        return codec.loads(text(stored))
    except UserError as error:
        raise Damaged(f"{error!s:.200}") from error


def storable(words: str) -> str:
    """SQLite takes only valid Unicode, which file names and compiler output need not be."""
    return words.encode(errors="backslashreplace").decode()


def text(stored: object) -> str:
    if not isinstance(stored, str):
        raise Damaged(f"{stored!r:.40} is not text")
    return stored


def amount(stored: object) -> float:
    if not isinstance(stored, int | float) or not abs(stored) <= _LARGEST_AMOUNT:
        raise Damaged(f"{stored!r:.40} is not a count")
    return stored


def whole(stored: object) -> int:
    return int(amount(stored))


def timestamp(stored: object) -> float:
    if not isinstance(stored, int | float) or not 0 <= stored < _LAST_TIMESTAMP:
        raise Damaged(f"{stored!r:.40} is not a time")
    return stored


def finding_id(stored: object) -> str:
    """Ids become file names and Python identifiers."""
    if not _ID.fullmatch(text(stored)):
        raise Damaged(f"{stored!r:.40} is not a finding's id")
    return text(stored)


@lru_cache(maxsize=64)
def target(stored: object) -> str:
    try:
        return str(TargetName.parse(text(stored)))
    except UserError as error:
        raise Damaged(f"{stored!r:.40} is not a target") from error


# A field of one of these types is read through the function that the type names. cattrs sees that
# only in a module without `from __future__ import annotations`.
Count = Annotated[int, whole]
Time = Annotated[float, timestamp]
Flag = Annotated[bool, bool]
FindingId = Annotated[str, finding_id]
StoredTarget = Annotated[str, target]
Words = Annotated[tuple[str, ...], lambda stored: tuple(text(stored).split())]

_CONVERTER = codec.converter()
_CONVERTER.register_structure_hook_factory(
    lambda kind: hasattr(kind, "__metadata__"),
    lambda kind: lambda stored, _: kind.__metadata__[0](stored),
)
_CONVERTER.register_structure_hook(Program, lambda stored, _: program(stored))
_CONVERTER.register_unstructure_hook(Program, codec.dumps)
# Sorted, since a trigger's JSON is its key.
_CONVERTER.register_unstructure_hook_func(
    lambda kind: frozenset in (kind, get_origin(kind)), sorted
)
