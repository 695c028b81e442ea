"""The part of the compiler that a run is aimed at, as `--aim` names it."""

from __future__ import annotations

import codecs
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TypeVar

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from dtfuzz.errors import UserError

_DOTTED = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_FILE_ENDINGS = (".py", ".diff", ".patch")
_PART = re.compile("[a-z]{3,}")  # of a name
_MOST_SHARERS = 12  # a part of more names than this, such as "pattern", tells nothing
T = TypeVar("T")


@dataclass(frozen=True)
class Hunk:
    path: str  # within torch's folder
    start: int  # the line that the diff gives; the text may have moved since
    text: tuple[str, ...]  # as it reads with the diff applied
    changed: tuple[int, ...]  # positions in `text`


@dataclass(frozen=True)
class Aim:
    """Exactly one of the last three is set."""

    name: str  # as the user gave it
    hunks: tuple[Hunk, ...] = ()
    file: str | None = None
    dotted: str | None = None


@dataclass(frozen=True)
class ResolvedAim:
    """An aim as one build of torch has it."""

    lines: tuple[str, ...] = ()  # "path:line" of each statement that is aimed at
    ops: Mapping[str, float] = field(default_factory=dict)  # of the catalogue, by `name_similarity`
    words: frozenset[str] = frozenset()  # what their functions mention: own names, and ATen's


def name_similarity(words: Collection[str], names: Mapping[T, Collection[str]]) -> dict[T, float]:
    """How likely code with these words is meant for each thing that goes by these names.

    It is 1 if a name is among the words. For one that only shares a part with them, as `pow_small`
    does with `pow_recursive`, it is less the more names have that part.
    """
    parts = {thing: set(_PART.findall(" ".join(own))) for thing, own in names.items()}
    sharers = Counter(part for own in parts.values() for part in own)
    telling = {p for p in _PART.findall(" ".join(words)) if sharers[p] <= _MOST_SHARERS}
    found = {}
    for thing, own in names.items():
        if any(name.strip("_") in words for name in own):
            found[thing] = 1.0
        elif shared := parts[thing] & telling:
            found[thing] = max(1 / (1 + sharers[part]) for part in shared)
    return found


def read_aim(what: str) -> Aim:
    path = Path(what).expanduser()
    if not path.exists() and _DOTTED.fullmatch(what) and not what.endswith(_FILE_ENDINGS):
        return Aim(what, dotted=what)
    try:
        text = _decoded(path.read_bytes())
        if path.suffix == ".py":
            return Aim(what, file=str(path.resolve()))
        hunks = _hunks(PatchSet(_COLOUR.sub("", text)))
    except (OSError, UnidiffParseError) as error:
        raise UserError(f"--aim {what}: {getattr(error, 'strerror', error)}") from error
    if not hunks:
        raise UserError(f"--aim {what} is no diff of a Python file under torch/")
    return Aim(what, hunks)


def _decoded(data: bytes) -> str:
    """A diff holds each file in that file's own encoding, and PowerShell saves it as UTF-16."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace").replace("\r\n", "\n")


def _hunks(patch: PatchSet) -> tuple[Hunk, ...]:
    found = []
    for file in patch:
        parts = PurePosixPath(file.target_file).parts
        if "torch" not in parts or not parts[-1].endswith(".py"):
            continue
        path = "/".join(parts[len(parts) - parts[::-1].index("torch") :])
        for hunk in file:
            text: list[str] = []
            changed = set()
            removed: dict[int, str] = {}  # the first of each run, by where it stood
            for line in hunk:
                if line.is_added:
                    changed.add(len(text))
                if line.is_removed and line.value.strip():
                    removed.setdefault(len(text), line.value)
                if line.is_added or line.is_context:
                    text.append(line.value.rstrip())
            changed |= {
                _stand_in(text, at, gone) for at, gone in removed.items() if at not in changed
            }
            found.append(Hunk(path, hunk.target_start, tuple(text), tuple(sorted(changed))))
    return tuple(found)


def _stand_in(text: list[str], at: int, removed: str) -> int:
    """The line that now stands where one was removed or, if that ended a block, the one before."""
    following = next((line for line in text[at:] if line), "")
    return at - 1 if at and _indent(following) < _indent(removed) else at


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
