"""The mutation that passes one of an op's optional arguments, as its ATen schema lists them.

The catalogue has only the common options of an op, and a compiler's rare branches are for the rest.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cache
from typing import Any

import torch

from dtfuzz.dtypes import Number
from dtfuzz.generate.mutations import Draft, mutation
from dtfuzz.ops import CATALOGUE, is_known, op_of
from dtfuzz.program import names, source
from dtfuzz.program.graph import Form, Literal, Node
from dtfuzz.targets.private.dispatch import parameters_of

_CALL = re.compile(r"((?:torch|F)\.\w+)\(((?:(?:\w+=)?\{\d+\}(?:, )?)+)\)")
_VALUES: dict[str, tuple[Number, ...]] = {
    "bool": (True, False),
    "int": (2, 3, 1, -1),
    "float": (0.3, 2.0, 0.5),
    "number": (2, 0.5, -3),
    "List[int]": (2, 3, 1),
}
# They say where a result lies, leave it unspecified, or are the caller's promise.
_LEFT_ALONE: tuple[str, ...] = (
    "layout",
    "memory_format",
    "pin_memory",
    "non_blocking",
    "sparse",
    "sparse_grad",
)
_LEFT_ALONE += ("sorted", "stable", "assume_unique", "unsafe", "hermitian")


@mutation(3)
def other_option(d: Draft) -> None:
    old, key = d.choices.pick([(n, key) for n in d.program.nodes for key in _options(n.op)])
    node, values = _as_function(old), d.scope.dtypes if key == "dtype" else _options(old.op)[key]
    keywords = tuple((dict(node.keywords) | {key: Literal(d.choices.pick(values))}).items())
    nodes = (replace(node, keywords=keywords) if n is old else n for n in d.program.nodes)
    d.program = replace(d.program, nodes=tuple(nodes))


@cache
def _options(op: str) -> dict[str, tuple[Number, ...]]:
    """Only public ops are sure to check theirs."""
    name = names.called(op)
    is_public = (
        not name.startswith("_") and "backward" not in name and hasattr(torch.ops.aten, name)
    )
    packet: Any = getattr(torch.ops.aten, name) if is_public else None
    return {
        parameter.name: values
        for overload in (packet.overloads() if packet else ())
        for parameter in parameters_of(getattr(packet, overload))
        if parameter.has_default_value() and parameter.name not in _LEFT_ALONE
        if (values := _VALUES.get(re.sub(r"Optional\[(.*)\]", r"\1", str(parameter.type))))
    }


def _as_function(node: Node) -> Node:
    """A call of the catalogue as one of the function that it spells, which takes any keywords."""
    op = op_of(node.op)
    if op.is_variadic:
        return node
    plain = replace(node, op=op.same_as) if op.infix and op.same_as in CATALOGUE else node
    call = _CALL.fullmatch(source.template(plain)) if node.form is Form.PLAIN else None
    if not (call and is_known(call[1])):
        raise ValueError("it is no plain call")
    given = [(key, node.args[int(n)]) for key, n in re.findall(r"(?:(\w+)=)?\{(\d+)\}", call[2])]
    args, keywords = (arg for key, arg in given if not key), (item for item in given if item[0])
    return replace(node, op=call[1], args=tuple(args), keywords=tuple(keywords))
