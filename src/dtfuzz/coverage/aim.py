"""The part of the compiler that a run is aimed at, as `--aim` names it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from unidiff.errors import UnidiffParseError
from unidiff.patch import PatchSet

from dtfuzz.errors import UserError

_DOTTED = re.compile(r"[^\W\d]\w*([.:][^\W\d]\w*)+")
_FILE_ENDINGS = (".py", ".diff", ".patch")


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
class Sights:
    """An aim as one build of torch has it."""

    lines: tuple[str, ...] = ()  # "path:line" of each statement that is aimed at
    ops: tuple[str, ...] = ()  # those of the catalogue that their functions mention
    words: frozenset[str] = frozenset()  # all that they mention: their names, and ATen's


def read_aim(what: str) -> Aim:
    path = Path(what).expanduser()
    if not path.exists() and _DOTTED.fullmatch(what) and not what.endswith(_FILE_ENDINGS):
        return Aim(what, dotted=what)
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix == ".py":
            return Aim(what, file=str(path.resolve()))
        hunks = _hunks(PatchSet(text))
    except (OSError, UnicodeError, UnidiffParseError) as error:
        raise UserError(f"--aim {what}: {getattr(error, 'strerror', error)}") from error
    if not hunks:
        raise UserError(f"--aim {what} is no diff of a Python file under torch/")
    return Aim(what, hunks)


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
            for line in hunk:
                if line.is_added or line.is_removed:  # for a removed one, what now stands there
                    changed.add(len(text))
                if line.is_added or line.is_context:
                    text.append(line.value.rstrip())
            found.append(Hunk(path, hunk.target_start, tuple(text), tuple(sorted(changed))))
    return tuple(found)
