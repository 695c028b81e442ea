"""The rest of the `arguments` table: the calls that torch's own OpInfo samples make."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from dtfuzz.dtypes import DType
from dtfuzz.generate.blocks.samples import OpSample, samples
from dtfuzz.generate.sweep.covering import Row
from dtfuzz.generate.sweep.operands import Draft
from dtfuzz.inputs import runnable
from dtfuzz.ops import is_known
from dtfuzz.program.graph import (
    DEVICE,
    ELLIPSIS,
    Draw,
    Group,
    Literal,
    Mode,
    Node,
    Operand,
    Program,
    Recipe,
    Ref,
    Span,
    Symbol,
    Tensor,
)
from dtfuzz.results.cell import Cell

PREFIX = "sample:"
_NAMESPACES = {"": "torch", "functional": "torch", "nn.functional": "F"}
_DTYPES = {dtype.torch_name: dtype for dtype in DType}
_DIGITS = 6


def rows() -> Iterator[Row]:
    """The samples of one function take turns with the dtypes and modes."""
    for op, named in _by_op().items():
        modes = (Mode.FORWARD, Mode.BACKWARD)
        yield Row(((op,), ("fp32", "bf16", "int64"), modes, tuple(named)))


def program(cell: Cell) -> Program:
    """Raises whatever eager does, since it runs the call to count its results."""
    sample, draft = _by_op()[cell.op][cell.choices[0]], Draft(cell)
    args = tuple(_operand(draft, cell, arg, n) for n, arg in enumerate(sample.args))
    named = enumerate(sample.keywords.items(), len(args))
    keywords = tuple((key, _operand(draft, cell, value, n)) for n, (key, value) in named)
    if not draft.program().tensors:
        draft.declare(Tensor("", cell.dtype, (1,)))  # a function learns its device from a tensor
    result = draft.add(Node("", cell.op, args, keywords=keywords))
    made = draft.program(result, random_incoming_grad=True)
    live, (node,) = runnable.make(made.inputs, "cpu"), made.nodes
    runnable.step(made, node, live)
    if not isinstance(live[node.name], tuple | list):
        return made
    parts = tuple(f"p{n}" for n in range(len(live[node.name])))
    return replace(made, nodes=(replace(node, parts=parts),), outputs=parts)


@cache
def _by_op() -> dict[str, dict[str, OpSample]]:
    """A sample is named by its content, so that the name outlives a new edition of the file."""
    found: dict[str, dict[str, OpSample]] = {}
    for sample in (sample for alike in samples().values() for sample in alike):
        namespace, _, word = sample.function.removeprefix("ops.").rpartition(".")
        op = f"{_NAMESPACES.get(namespace, namespace)}.{word}"
        if is_known(op) and "empty" not in op:  # what that gives cannot be judged
            text = json.dumps([sample.args, sample.keywords]).encode()
            found.setdefault(op, {})[PREFIX + hashlib.sha256(text).hexdigest()[:_DIGITS]] = sample
    return found


def _operand(draft: Draft, cell: Cell, arg: Any, seed: int) -> Operand:
    match arg:
        case list():
            return Group(tuple(_operand(draft, cell, a, 10 * seed + n) for n, a in enumerate(arg)))
        case {"shape": shape, "values": values, "dtype": dtype}:
            return draft.declare(Tensor("", _DTYPES[dtype], tuple(shape), tuple(values)))
        case {"shape": shape, "from": low, "to": high, "learns": learns}:
            return _drawn(draft, cell, tuple(shape), Recipe(Draw.UNIFORM, low, high, seed), learns)
        case {"slice": parts}:
            return Span(tuple(map(Literal, parts)))
        case {"constant": name}:
            special: dict[str, Operand] = {
                "dtype": Literal(cell.dtype),
                "device": DEVICE,
                "...": ELLIPSIS,
            }
            return special.get(name) or (
                Literal(_DTYPES[name]) if name in _DTYPES else Symbol(name)
            )
    return Literal(arg)


def _drawn(draft: Draft, cell: Cell, shape: tuple[int, ...], recipe: Recipe, learns: bool) -> Ref:
    if not cell.dtype.is_float:
        recipe = Recipe(Draw.WHOLE, math.ceil(recipe.a), math.ceil(recipe.b), recipe.seed)
    learns = learns and cell.mode is Mode.BACKWARD and cell.dtype.is_float
    return draft.declare(Tensor("", cell.dtype, shape, requires_grad=learns, recipe=recipe))
