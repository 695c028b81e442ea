"""Dtypes and ops under the names that people give them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache

from dtfuzz import spelling
from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE, FAMILIES, STATEMENTS, op_of

_C_NAMES = {"half": "fp16", "float": "fp32", "double": "fp64"}
_C_NAMES |= {"short": "int16", "int": "int32", "long": "int64"}
_DTYPES = {name: DType(short) for name, short in _C_NAMES.items()} | {
    name: dtype
    for dtype in DType
    for name in (
        dtype,
        dtype.torch_name,
        dtype.replace("fp", "f").replace("uint", "u").replace("int", "i"),
    )
}
_DTYPES |= {f"torch.{name}": dtype for name, dtype in _DTYPES.items()}
_MODULES = {"torch", "nn", "functional", "f", "tensor", "special", "linalg", "ops"}
_MODULES |= {"fft", "masked"}
_DEFINED = {"@triton": "triton_kernel", ".Function": "autograd.Function", "": "custom_op"}
_AFFIXES = re.compile("^_*(?:special_|linalg_|native_)?|_+$")  # that ATen adds to a public name


def dtype_named(word: str, choices: Iterable[DType] = DType) -> DType:
    return spelling.member(choices, word, "dtype", _DTYPES)


def op_named(word: str) -> str | None:
    """The op or family that `add`, `torch.add`, `F.gelu` or `aten.add_.Tensor` stands for."""
    if word.lower() in FAMILIES:
        return word.lower()
    name = _without_modules(word) or ""
    return next((n for n in (name, name.removesuffix("_")) if n in CATALOGUE), None)


def resolve(words: Iterable[str]) -> tuple[str, ...]:
    """The catalogue's ops that these names of ops and families stand for."""
    found: list[str] = []
    for word in words:
        if name := op_named(word):
            found += FAMILIES.get(name, (name,))
        elif entries := entries_by_name().get(plain(word)):
            found += entries
        else:
            raise no_such_op(word)
    return tuple(dict.fromkeys(found))


def no_such_op(word: str) -> UserError:
    close = get_close_matches(word.lower().rpartition(".")[2][:80], [*CATALOGUE, *FAMILIES], n=3)
    hint = f"did you mean {', '.join(close)}?" if close else "`dtfuzz ops` lists them"
    return UserError(f"no op or family is called {word!r:.80}; {hint}")


@cache
def plain(op: str) -> str:
    """The one name under which an op is counted and listed, however a program spells it.

    `F.softmax`, `aten._softmax.default` and the catalogue's `softmax_dtype` are all `softmax`.
    Another library's op keeps its namespace, and loses its overload.
    """
    word = op_of(op).same_as or _without_modules(op)
    if word is None:
        return ".".join(op.removeprefix("torch.ops.").replace("::", ".").split(".")[:2])
    word = _AFFIXES.sub("", word)
    if word in FAMILIES:
        return f"aten.{word}"
    is_entry = word in CATALOGUE or word in STATEMENTS
    word = op_of(word if is_entry else f"torch.{word}").same_as or word
    # An entry that passes certain options is named after its function, and then those options.
    called = re.findall(r"\._*(\w+?)_*\(", CATALOGUE[word].template) if word in CATALOGUE else []
    return next((n for n in called if word.startswith(f"{n}_") and n not in STATEMENTS), word)


def called(op: str) -> str:
    """The name of what a program's text calls: unlike `plain`, it tells `view` from `reshape`."""
    entry = op_of(op)
    if entry.prelude:
        return next(name for mark, name in _DEFINED.items() if mark in entry.prelude)
    if entry.is_overload:
        return op.removeprefix("aten.").rpartition(".")[0]
    calls = [name for name in re.findall(r"\.(\w+)\(", entry.template) if name != "__setitem__"]
    return op if op in calls else calls[0] if calls else plain(op)


@cache
def entries_by_name() -> dict[str, list[str]]:
    """The catalogue's entries under each plain name."""
    found: dict[str, list[str]] = {}
    for op in CATALOGUE:
        found.setdefault(plain(op), []).append(op)
    return found


def family(op: str) -> str:
    entries = entries_by_name().get(plain(op))
    return CATALOGUE[entries[0]].family if entries else "other"


@cache
def spellings(op: str) -> frozenset[str]:
    """The names that find an op of a program: its plain name, its entry's, and its families'."""
    entry = op_of(op)
    return frozenset({plain(op), entry.same_as or op, family(op), entry.family})


def _without_modules(name: str) -> str | None:
    """`add_` of `aten.add_.Tensor`, or `gelu` of `F.gelu`. None for another library's op."""
    *path, word = name.lower().replace("::", ".").split(".")
    if "aten" in path:
        return [*path, word][path.index("aten") + 1]
    return word if _MODULES.issuperset(path) else None
