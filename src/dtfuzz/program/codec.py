"""Programs to and from JSON. Whatever is read is validated before it is used."""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import fields
from typing import Any, TypeVar

from dtfuzz.program.dtypes import DType, Number
from dtfuzz.program.graph import (
    Domain,
    Form,
    Input,
    Layout,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
    Shape,
    Tensor,
)
from dtfuzz.program.validate import InvalidProgram, validate

T = TypeVar("T")
_NON_FINITE = ("nan", "inf", "-inf")


def dumps(program: Program) -> str:
    return json.dumps(_encode(program), separators=(",", ":"), allow_nan=False)


def loads(text: str) -> Program:
    try:
        data = json.loads(text)
        program = Program(
            inputs=tuple(map(_input, data["inputs"])),
            nodes=tuple(map(_node, data["nodes"])),
            outputs=tuple(_typed(name, str) for name in data["outputs"]),
            dynamic=_typed(data.get("dynamic", False), bool),
            autocast=DType(data["autocast"]) if "autocast" in data else None,
            emulate_casts=_typed(data.get("emulate_casts", False), bool),
            random_incoming_grad=_typed(data.get("random_incoming_grad", False), bool),
        )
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


def _encode(item: object) -> Any:
    if isinstance(item, (float, int)):
        return encode_number(item)
    if isinstance(item, Ref):
        return {"ref": item.name}
    if isinstance(item, Literal):
        tag = "dtype" if isinstance(item.value, DType) else "text"
        return {tag: item.value} if isinstance(item.value, str) else _encode(item.value)
    if isinstance(item, Program | Node | Tensor | Scalar):
        pairs = ((f, getattr(item, f.name)) for f in fields(item))
        return {f.name: _encode(value) for f, value in pairs if value != f.default}
    if isinstance(item, tuple):
        # Most items are a tensor's finite values, which are not worth a call each.
        return [e if isinstance(e, (float, int)) and e - e == 0 else _encode(e) for e in item]
    return item


def _typed(data: object, kind: type[T]) -> T:
    if not isinstance(data, kind):
        raise TypeError(f"{data!r:.40} is not of type {kind.__name__}")
    return data


def _shape(data: object) -> Shape:
    return tuple(_typed(size, int) for size in _typed(data, list))


def _input(data: dict[str, Any]) -> Input:
    name = _typed(data["name"], str)
    if "value" in data:
        earlier = decode_number(data["earlier_value"]) if "earlier_value" in data else None
        return Scalar(name, decode_number(data["value"]), earlier)
    return Tensor(
        name=name,
        dtype=DType(data["dtype"]),
        shape=_shape(data["shape"]),
        values=tuple(map(decode_number, data.get("values", ()))),
        layout=Layout(data.get("layout", Layout.CONTIGUOUS)),
        role=Role(data.get("role", Role.ARGUMENT)),
        on_cpu=_typed(data.get("on_cpu", False), bool),
        requires_grad=_typed(data.get("requires_grad", False), bool),
        alias_of=_typed(data["alias_of"], str) if "alias_of" in data else None,
        domain=Domain(data.get("domain", Domain.ANY)),
        limit=_typed(data.get("limit", 0), int),
        earlier_shape=_shape(data["earlier_shape"]) if "earlier_shape" in data else None,
    )


def _node(data: dict[str, Any]) -> Node:
    args = tuple(map(_operand, data["args"]))
    form = Form(data.get("form", Form.PLAIN))
    return Node(_typed(data["name"], str), _typed(data["op"], str), args, form)


def _operand(data: object) -> Operand:
    match data:
        case {"ref": str(name)}:
            return Ref(name)
        case {"dtype": str(name)}:
            return Literal(DType(name))
        case {"text": str(text)}:
            return Literal(text)
        case None:
            return Literal(None)
        case list():
            return Literal(_shape(data))
    return Literal(decode_number(data))
