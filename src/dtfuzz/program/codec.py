"""Programs to and from JSON. Whatever is read is validated before it is used."""

from __future__ import annotations

import hashlib
import json
import math
from enum import StrEnum
from typing import Any, TypeVar

import cattrs

from dtfuzz.dtypes import DType, Number, Shape
from dtfuzz.program.graph import (
    Group,
    Input,
    Literal,
    Operand,
    Program,
    Ref,
    Scalar,
    Setting,
    Span,
    Symbol,
    Tensor,
)
from dtfuzz.program.validate import InvalidProgram, validate

T = TypeVar("T")
_NON_FINITE = ("nan", "inf", "-inf")


def dumps(program: Program) -> str:
    return json.dumps(_CONVERTER.unstructure(program), separators=(",", ":"), allow_nan=False)


def loads(text: str) -> Program:
    try:
        program = _CONVERTER.structure(_upgraded(json.loads(text)), Program)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise InvalidProgram(f"invalid program: {error!r:.200}") from error
    return validate(program)


def digest(program: Program) -> str:
    return hashlib.sha256(dumps(program).encode()).hexdigest()[:16]


def encode_number(value: Number) -> Number | str:
    """JSON has no NaN or infinity, so they travel as "nan", "inf" and "-inf"."""
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value


def decode_number(data: object) -> Number:
    if isinstance(data, str) and data in _NON_FINITE:
        return float(data)
    if isinstance(data, float) or (isinstance(data, int) and data.bit_length() <= 64):
        return data
    raise TypeError(f"{data!r:.40} is not a number")


def converter(omit_if_default: bool = False) -> cattrs.Converter:
    """One that coerces nothing: what it makes has the types that its annotations promise."""
    made = cattrs.Converter(omit_if_default=omit_if_default, detailed_validation=False)
    for kind in (bool, int, str):
        made.register_structure_hook(kind, _typed)
    made.register_structure_hook(Number, lambda data, _: decode_number(data))
    made.register_structure_hook(Number | None, lambda d, _: d if d is None else decode_number(d))
    made.register_unstructure_hook(Number, encode_number)
    made.register_structure_hook_func(lambda asked: asked == Setting, _setting)
    return made


def _typed(data: object, kind: type[T]) -> T:
    if issubclass(kind, StrEnum):
        return kind(_typed(data, str))
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.40} is not of type {kind.__name__}")
    return data


def _setting(data: Any, _: object) -> Setting:
    key, value = data
    is_plain = value is None or isinstance(value, str)
    return _typed(key, str), value if is_plain else decode_number(value)


def _upgraded(data: dict[str, Any]) -> dict[str, Any]:
    """Stores of schema 1 flag checkpoints, and may hold an earlier call in its inputs' fields."""
    for node in data["nodes"]:
        if node.get("checkpoint"):
            node["context"] = "checkpoint"
    changed = [
        item | {field: item[f"earlier_{field}"]}
        for item in data["inputs"]
        for field in ("shape", "value")
        if f"earlier_{field}" in item
    ]
    return data | {"earlier": [changed]} if changed else data


def _encode(operand: Operand) -> object:
    match operand:
        case Ref(name) | Symbol(name):
            return {type(operand).__name__.lower(): name}
        case Group(items) | Span(items):
            return {type(operand).__name__.lower(): list(map(_encode, items))}
        case Literal(str(text)):
            return {"dtype" if isinstance(text, DType) else "text": text}
        case Literal(int(number) | float(number)):
            return encode_number(number)
    return operand.value


def _decode(data: object, _: object = None) -> Operand:
    match data:
        case {"ref": str(name)}:
            return Ref(name)
        case {"symbol": str(name)}:
            return Symbol(name)
        case {"group": list(items)}:
            return Group(tuple(map(_decode, items)))
        case {"span": list(items)}:
            return Span(tuple(map(_decode, items)))
        case {"dtype": str(name)}:
            return Literal(DType(name))
        case {"text": str(text)}:
            return Literal(text)
        case None:
            return Literal(None)
        case list():
            return Literal(_CONVERTER.structure(data, Shape))
    return Literal(decode_number(data))


_CONVERTER = converter(omit_if_default=True)
_CONVERTER.register_unstructure_hook(Operand, _encode)
_CONVERTER.register_structure_hook(Operand, _decode)
_CONVERTER.register_structure_hook(
    Input, lambda data, _: _CONVERTER.structure(data, Scalar if "value" in data else Tensor)
)
