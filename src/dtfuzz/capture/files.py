"""Find and read users' files, without running them."""

from __future__ import annotations

import os
import symtable
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from dtfuzz.errors import UserError

MAX_FILE_BYTES = 2**23  # parsing takes hundreds of bytes of memory for each byte of source
MAX_FILES = 10_000
COMPILES_NOTHING = "it neither defines fn and make_inputs nor calls a compiled function"
_CASE_NAMES = frozenset({"fn", "make_inputs"})
_UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")


class BadFile(Exception):
    """One file cannot be used, for the reason given. The others still can."""


@dataclass(frozen=True)
class UserFile:
    path: str  # absolute, since the file may change the working directory
    text: str
    is_case: bool  # otherwise a script


def expand(paths: Iterable[Path]) -> list[Path]:
    """Each file once, with the Python files below each folder in its place."""
    found: dict[str, Path] = {}
    for path in paths:
        if not os.path.lexists(path):
            raise UserError(f"there is no file or folder called {path}")
        files = _python_files(path) if os.path.isdir(path) else [path]
        if not files:
            raise UserError(f"the folder {path} holds no .py file")
        for file in files:
            found.setdefault(os.path.realpath(file), file)
        if len(found) > MAX_FILES:
            raise UserError(f"{path} brings the number of files over the limit of {MAX_FILES:,}")
    return list(found.values())


def read(path: Path) -> UserFile:
    """Read a file as Python would: by its BOM or coding line, with any line ending."""
    try:
        if path.exists() and not path.is_file():
            raise BadFile("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadFile(f"it cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise BadFile(f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
    if data.startswith(_UTF16_MARKS):
        raise BadFile("it is saved as UTF-16, which Python cannot run: save it as UTF-8")
    try:
        text = decode_source(data)
        with warnings.catch_warnings(action="ignore"):
            symbols = symtable.symtable(text, str(path), "exec").get_symbols()
    except SyntaxError as error:
        where = f" on line {error.lineno}" if error.lineno else ""
        raise BadFile(f"{type(error).__name__}{where}: {error.msg}") from error
    except (LookupError, MemoryError, RecursionError, ValueError) as error:
        raise BadFile(f"it is not Python source: {error}") from error
    defined = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    return UserFile(os.path.abspath(path), text, defined >= _CASE_NAMES)


def _python_files(folder: Path) -> list[Path]:
    files: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if _is_users(Path(parent, name)))
        wanted = (n for n in names if n.endswith(".py") and not n.startswith((".", "__init__.")))
        files += (Path(parent, name) for name in sorted(wanted))
        if len(files) > MAX_FILES:
            break
    return files


def _is_users(folder: Path) -> bool:
    return not folder.name.startswith(".") and not os.path.exists(folder / "pyvenv.cfg")
