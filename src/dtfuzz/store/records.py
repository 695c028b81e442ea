"""The model's dataclasses to and from JSON, and the checks on whatever a store holds."""

from __future__ import annotations

import json
import re
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import cache, lru_cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from dtfuzz.errors import UserError
from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.results.target import TargetName

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)
ID_DIGITS = 10  # two of 10,000 findings share an id in one store out of 20,000
_ID = re.compile(f"[0-9a-f]{{{ID_DIGITS}}}")
_LAST_TIMESTAMP = 2.0**37  # the year 6325, which datetime still takes
_LARGEST_AMOUNT = 2.0**62  # leaves room for sums in SQLite's 64-bit integers


class Damaged(UserError):
    """A stored value that dtfuzz would never have written."""


def dump(item: object) -> str:
    return json.dumps(item, default=_plain, separators=(",", ":"))


def load(kind: type[T], stored: object) -> T:
    """The inverse of `dump`. The result has the types that its annotations promise."""
    try:
        return cast(T, _build(kind, json.loads(text(stored))))
    except (RecursionError, TypeError, ValueError) as error:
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


def optional_text(stored: object) -> str | None:
    return None if stored is None else text(stored)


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


def member(kind: type[E], stored: object) -> E:
    try:
        return kind(text(stored))
    except ValueError as error:
        raise Damaged(f"{stored!r:.40} is not a {kind.__name__.lower()}") from error


def _plain(item: object) -> object:
    if isinstance(item, Program):
        return codec.dumps(item)
    if isinstance(item, frozenset):
        return sorted(item)
    if is_dataclass(item):
        return {field.name: getattr(item, field.name) for field in fields(item)}
    raise TypeError(f"{item!r:.40} cannot be stored")


@cache
def _annotations(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)


def _build(kind: Any, data: object) -> object:
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        if type(data) in parts:
            return _build(type(data), data)
        return _build(parts[0], data)
    if origin in (tuple, frozenset) and isinstance(data, list):
        uniform = origin is frozenset or parts[-1] is Ellipsis
        pairs = zip([parts[0]] * len(data) if uniform else parts, data, strict=True)
        return origin(_build(part, element) for part, element in pairs)
    if kind is Program:
        return program(data)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(data, dict):
        known = _annotations(kind)
        return kind(**{name: _build(known[name], data[name]) for name in known if name in data})
    if isinstance(kind, type) and issubclass(kind, StrEnum):
        return member(kind, data)
    if type(data) is int and kind in (int, float):
        return kind(codec.decode_number(data))
    if type(data) is kind:
        return data
    raise TypeError(f"{data!r:.40} has the wrong type")
