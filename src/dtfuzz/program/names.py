"""Dtypes and ops under the names that people give them."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache

from dtfuzz import spelling
from dtfuzz.dtypes import DType
from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE, FAMILIES, op_of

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


def dtype_named(word: str, choices: Iterable[DType] = DType) -> DType:
    return spelling.member(choices, word, "dtype", _DTYPES)


def op_named(word: str) -> str | None:
    """The op or family that `add`, `torch.add`, `F.gelu` or `aten.add_.Tensor` stands for."""
    *path, name = word.lower().replace("::", ".").split(".")
    if "aten" in path:
        name = [*path, name][path.index("aten") + 1]
    elif not _MODULES.issuperset(path):
        return None
    known = CATALOGUE.keys() | (() if path else FAMILIES)
    return next((n for n in (name, name.removesuffix("_")) if n in known), None)


def resolve(words: Iterable[str]) -> tuple[str, ...]:
    """The catalogue's ops that these names of ops and families stand for."""
    found: list[str] = []
    for word in words:
        if (name := op_named(word)) is None:
            raise no_such_op(word)
        found += FAMILIES.get(name, (name,))
    return tuple(dict.fromkeys(found))


def no_such_op(word: str) -> UserError:
    close = get_close_matches(word.lower().rpartition(".")[2][:80], [*CATALOGUE, *FAMILIES], n=3)
    hint = f"did you mean {', '.join(close)}?" if close else "`dtfuzz ops` lists them"
    return UserError(f"no op or family is called {word!r:.80}; {hint}")


@cache
def spellings(op: str) -> frozenset[str]:
    """The names that find an op of a program: its own, its plainest, and its family's."""
    packet = op.rpartition(".")[0]  # `aten.add` or `mylib.scale`, for an overload
    listed = op_of(op).same_as or op_named(op) or op
    names = {op, packet, listed, op_of(listed).same_as}
    families = (op_of(name).family for name in (op, listed))
    return frozenset(filter(None, names.union(families)))
