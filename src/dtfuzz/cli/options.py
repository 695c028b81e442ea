"""The options that several commands share, and the parsing of their values."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from collections.abc import Iterable
from enum import IntEnum
from importlib.util import decode_source
from pathlib import Path
from typing import Annotated

import typer

from dtfuzz.errors import UserError
from dtfuzz.report.text import SETTING_KEY
from dtfuzz.results.finding import Setting, Setup

DEFAULT_DB = Path("dtfuzz.db")
MAX_SETUP_BYTES = 2**20  # its text is sent to every worker
MAX_DURATION = 10 * 365 * 86400  # seconds; the system's timers overflow far beyond it
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_AMOUNT = r"[0-9]+(?:\.[0-9]+)?"


class Exit(IntEnum):
    DONE = 0
    BUG = 1
    USAGE = 2
    UNCHECKED = 3


Db = Annotated[Path, typer.Option("--db", envvar="DTFUZZ_DB", metavar="PATH", help="The store.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(
        "--target",
        metavar="T",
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


def parse_duration(text: str) -> float:
    """The seconds in "90s", "10m", "1h30m", "2d" or a bare number of seconds."""
    spelt = text.strip().lower()
    if re.fullmatch(_AMOUNT, spelt):
        spelt += "s"
    if not re.fullmatch(f"(?:{_AMOUNT}[smhd])+", spelt):
        raise UserError(f"{text!r:.80} is not a duration: write 90s, 10m, 1h30m or 2d")
    seconds = sum(float(n) * _UNITS[unit] for n, unit in re.findall(f"({_AMOUNT})(.)", spelt))
    if not 0 < seconds <= MAX_DURATION:
        raise UserError(f"the duration {text!r:.80} must be above zero and at most ten years")
    return seconds


def parse_settings(pairs: Iterable[str] | None) -> tuple[Setting, ...]:
    """`--inductor KEY=VALUE` options. A value that is no number, bool or None is a string."""
    settings = {}
    for pair in pairs or ():
        key, equals, text = pair.partition("=")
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
    """Strict JSON: NaN and the infinities are printed as "nan", "inf" and "-inf"."""
    try:
        text = json.dumps(document, allow_nan=False)
    except ValueError:
        text = json.dumps(_finite(document), allow_nan=False)
    print(text)


def _finite(item: object) -> object:
    if isinstance(item, dict):
        return {key: _finite(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_finite(element) for element in item]
    return repr(item) if isinstance(item, float) and not math.isfinite(item) else item
