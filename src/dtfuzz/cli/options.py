"""The options that several commands share, and the parsing of their values."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Iterable
from enum import IntEnum
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz import spelling
from dtfuzz.errors import UserError
from dtfuzz.program.graph import Setting
from dtfuzz.program.validate import SETTING_KEY
from dtfuzz.report.text import strict_json
from dtfuzz.results.finding import Setup
from dtfuzz.results.target import TargetName

DEFAULT_DB = Path("dtfuzz.db")
MAX_SETUP_BYTES = 2**20  # its text is sent to every worker


class Exit(IntEnum):
    DONE = 0
    BUG = 1
    USAGE = 2
    UNCHECKED = 3


def _targets(typed: list[str] | None) -> list[str]:
    return list(dict.fromkeys(str(TargetName.parse(word)) for word in spelling.words(typed)))


Db = Annotated[Path, typer.Option("--db", envvar="DTFUZZ_DB", metavar="PATH", help="The store.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="T",
        callback=_targets,
        help="[BACKEND:]DEVICE[:INDEX], such as cpu, cuda:1 or aoti:cpu. Repeatable. "
        "Default: Inductor on every device present.",
    ),
]
Workers = Annotated[
    int | None,
    typer.Option(
        "--workers",
        min=1,
        metavar="N",
        help="Worker processes. Default: as many as the CPUs and memory allotted allow.",
    ),
]
SetupFile = Annotated[
    Path | None,
    typer.Option(
        "--setup",
        metavar="FILE.py",
        help="Python to run in every worker first: a patch, configuration or a back end.",
    ),
]
InductorSettings = Annotated[
    list[str] | None,
    typer.Option("--inductor", metavar="KEY=VALUE", help="An Inductor setting. Repeatable."),
]


def parse_settings(pairs: Iterable[str] | None) -> tuple[Setting, ...]:
    """`--inductor KEY=VALUE` options. A value that is no number, bool or None is a string."""
    settings = {}
    for pair in pairs or ():
        key, equals, text = map(str.strip, pair.partition("="))
        if not equals or not SETTING_KEY.fullmatch(key):
            raise UserError(f"--inductor takes KEY=VALUE, such as cpp.simdlen=1, not {pair!r:.80}")
        settings[key] = _setting_value(text)
    return tuple(sorted(settings.items()))


def _setting_value(text: str) -> bool | int | float | str | None:
    words = {"true": True, "false": False, "none": None}
    if text.lower() in words:
        return words[text.lower()]
    try:
        value = ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return text
    return value if isinstance(value, int | float | str) else text


def read_setup(path: Path) -> Setup:
    """Read a --setup file as Python would: by its BOM or coding line, with any line ending."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SETUP_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read --setup {path}: {error.strerror}") from error
    if len(data) > MAX_SETUP_BYTES:
        raise UserError(f"--setup {path} is over the limit of {MAX_SETUP_BYTES} bytes")
    try:
        source = decode_source(data)
        with warnings.catch_warnings(action="ignore"):
            compile(source, str(path), "exec", dont_inherit=True)
    except SyntaxError as error:
        where = f", line {error.lineno}" if error.lineno else ""
        raise UserError(f"--setup {path}{where}: {error.msg}") from error
    except (MemoryError, RecursionError, ValueError) as error:
        raise UserError(f"--setup {path} is not Python source: {error}") from error
    return Setup(path.name, source)


def print_json(document: object) -> None:
    print(strict_json(document))


def answer(as_json: bool, document: object, text: str) -> None:
    print(strict_json(document) if as_json else text)
