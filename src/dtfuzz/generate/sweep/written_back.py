"""The rest of the `memory` table: an op's result is written back to the tensor that it read.

The compiler turns such a pair into one write, and must see which ops read more than the element
that they write. `memory/cumsum/fp32/forward/6/back:add/result/x/0` stands for

    y = torch.cumsum(x, 0)
    x.add_(y)
    return y
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dtfuzz.dtypes import Domain
from dtfuzz.generate.sweep import arguments, memory
from dtfuzz.generate.sweep.covering import Row
from dtfuzz.generate.sweep.operands import Draft
from dtfuzz.generate.sweep.values import is_elementwise
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.oracle import exactness
from dtfuzz.program import edit
from dtfuzz.program.graph import Form, Mode, Program, Ref, Tensor
from dtfuzz.results.cell import Cell

PREFIX = "back:"
_WRITES = (f"{PREFIX}copy", f"{PREFIX}add")
_RETURNS = ("result", "input")


def rows(sides: tuple[str, ...] = memory.SIDES) -> Iterator[Row]:
    """An op that only moves one tensor's values is among the reads of `memory.rows`."""
    for op in CATALOGUE.values():
        has_other = any(isinstance(slot, spec.Other) for slot in op.slots)
        is_read = op.family == "shape" and not has_other
        if not (is_elementwise(op) or op.assigns or is_read or op.family == "constructor"):
            words = [arguments.words(op, slot) for slot in op.slots]
            words[op.lead] = ("x",)
            for returned in _RETURNS:
                axes = (sides, _WRITES, (returned,), *words)
                yield Row(((op.name,), ("fp32", "int64"), (Mode.FORWARD,), *axes))


def program(cell: Cell) -> Program | None:
    """None unless it has one right answer."""
    side, write, returned, *words = cell.choices
    draft = Draft(cell)
    result = draft.apply(CATALOGUE[cell.op], tuple(words), (int(side),) * 2)
    x = Ref(draft.program().inputs[0].name)
    op = CATALOGUE[write.removeprefix(PREFIX)]
    draft.call(op.name, x, result, form=Form.PLAIN if op.assigns else Form.IN_PLACE)

    def filled(tensor: Tensor) -> Tensor:
        if tensor.domain is Domain.INDEX:  # rows that stayed in place could not be read too late
            return replace(tensor, values=tensor.values[::-1])
        return memory.whole(tensor, int(tensor.name[1:])) if tensor.dtype is cell.dtype else tensor

    made = edit.map_tensors(draft.program(result if returned == "result" else x), filled)
    return None if side in memory.SIDES and exactness.objection(made) else made
