"""Signatures: what two reduced cases share when they have one cause."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from dtfuzz.kernels.parse import CAST, CONSTANT, INDEX, LOAD, STORE, parse

DIGITS = 32
_MOVES_ONLY = {LOAD, STORE, CONSTANT, CAST, INDEX, "Vectorized<T>(_)"}
_DTYPE = (
    r"\b(?:torch\.|at::|c10::|tl\.|triton\.language\.)?"
    r"(?:b?float\d*|half|double|bool|u?int\d*(?:_t)?|long|short|char"
    r"|byte|(?:un)?signed|[bf]p?f?\d\d)\b"
)
_ARITHMETIC = r"[-+*/%() \d]{0,40}"  # what may stand between the symbols of a dynamic size
_VARIABLE_PARTS = (
    (re.compile(r"(?:/[\w.+-]+){2,}"), "PATH"),
    (re.compile(rf"(?:{_ARITHMETIC}\b(?:[su]|zu?f)\d+\b)+{_ARITHMETIC}"), " SIZE "),
    (re.compile(r"\{aka .*?\}|(?<=\w)\(.*\)"), ""),
    (re.compile(r"\{.*?\}|(?<=[\w\]]=)\w+"), "X"),
    (re.compile(r"(?<=Error: )\w+(?:\(\))?: "), ""),  # the op that a shared check speaks for
    (re.compile(r"(?<=argument )'\w+'"), "X"),
    (re.compile(_DTYPE, re.IGNORECASE), "T"),
    (re.compile(r"\bT(?:,? T\b)+"), "T"),
    (re.compile(r"CPU_CAPABILITY::|AVX\w*::"), ""),
    (re.compile(r"(?<=\w)<[\w, ]*>|(?<=operator)[-+*/%&|^<>=!~]+"), ""),
    (
        re.compile(r"\b0x[0-9a-f]+|-?\d[\d.]*(?:e[-+]?\d+)?|-?\b(?:inf|infinity|nan|oo)\b", re.I),
        "N",
    ),
    (re.compile(r"\[[N, ]*\]|\([N, ]*\)"), "SHAPE"),
)


def digest(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode(errors="replace")).hexdigest()[:DIGITS]


def canonical_kernel(sources: Iterable[str]) -> str | None:
    """The kernels without names, sizes or loops; None if they compute nothing, as when folded."""
    statements = [statement for source in sources for statement in parse(source)]
    if all(statement.primitive in _MOVES_ONLY for statement in statements):
        return None
    return "\n".join(sorted({f"{s.text} <- {', '.join(s.producers)}" for s in statements}))


def canonical_message(message: str) -> str:
    """An error message without the dtypes, numbers and paths that vary from case to case."""
    for pattern, replacement in _VARIABLE_PARTS:
        message = pattern.sub(replacement, message)
    return message
