"""List a level of the sweep: the cells that eager accepts, in packs, in the order to run them."""

from __future__ import annotations

import hashlib
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import torch

from dtfuzz.dtypes import DType
from dtfuzz.generate.op_calls import kills_eager
from dtfuzz.generate.sweep import arguments, idioms, memory, opinfo, values, written_back
from dtfuzz.generate.sweep.covering import Picks, Row, cover
from dtfuzz.inputs import runnable
from dtfuzz.ops import op_of
from dtfuzz.program.graph import Literal, Mode, Program
from dtfuzz.program.scope import Scope, admits
from dtfuzz.program.validate import is_valid
from dtfuzz.results.cell import FEEDS, Cell, Table

Pack = tuple[Cell, ...]
# Tracing costs a cell no less in a larger pack, and a pack that does not compile is paid for twice.
PACK_SIZE, LARGE_PACK_SIZE = 16, 4
_ROWS: dict[Table, Callable[[], Iterator[Row]]] = {
    Table.VALUES: values.rows,
    Table.ARGUMENTS: lambda: chain(arguments.rows(), idioms.rows(), opinfo.rows()),
    Table.MEMORY: lambda: chain(memory.rows(), written_back.rows()),
}


def serve(
    connection: Any,
    tables: Collection[Table],
    levels: range,
    scope: Scope,
    at_hand: Any,
    deadly: Collection[str],
) -> None:
    """A child process: send each level's packs, those that only a GPU needs, and the CPU time.

    `at_hand` is shared memory that names the cell being tried, in case eager crashes on it. The
    next child is told that it is `deadly`.
    """

    def may_try(cell: Cell) -> bool:
        at_hand.value = cell.name.encode()
        return cell.name not in deadly

    torch.set_num_threads(1)
    for level in levels:
        started = time.process_time()
        made = packs(tables, level, scope, may_try, for_gpu=True)
        large = {pack for pack in made if memory.is_large(pack[0])}
        connection.send((made, large, time.process_time() - started))


def packs(
    tables: Collection[Table],
    level: int,
    scope: Scope,
    may_try: Callable[[Cell], bool] = bool,
    for_gpu: bool = False,
) -> list[Pack]:
    """Cells are ordered by a hash of their names, so that any first part is a fair sample."""
    with warnings.catch_warnings(action="ignore"):
        rows = [(table, row) for table in tables for row in _ROWS[table]()]
        if for_gpu and Table.MEMORY in tables:
            large = chain(memory.large_rows(), written_back.rows((memory.LARGE_SIDE,)))
            rows += ((Table.MEMORY, row) for row in large)
        found = dict(item for row in rows for item in _cells(*row, level, scope, may_try))
    filling: dict[object, list[Cell]] = defaultdict(list)
    made: list[list[Cell]] = []
    for cell, key in sorted(
        found.items(), key=lambda i: hashlib.sha256(i[0].name.encode()).digest()
    ):
        if not filling[key]:
            made.append(filling[key])
        filling[key].append(cell)
        size = LARGE_PACK_SIZE if memory.is_large(cell) else PACK_SIZE
        if key is None or len(filling[key]) == size:
            del filling[key]
    return list(map(tuple, made))


def program_of(cell: Cell) -> Program | None:
    if cell.table is Table.VALUES:
        return values.program(cell)
    if cell.table is Table.MEMORY:
        is_back = cell.choices[1].startswith(written_back.PREFIX)
        return written_back.program(cell) if is_back else memory.program(cell)
    if cell.is_idiom:
        return idioms.program(cell)
    is_sample = cell.choices[0].startswith(opinfo.PREFIX)
    return opinfo.program(cell) if is_sample else arguments.program(cell)


def is_exhaustive(cell: Cell) -> bool:
    """Whether it is to be run on every value."""
    return cell.table is Table.VALUES and values.is_exhaustive(cell)


def _cells(
    table: Table, row: Row, level: int, scope: Scope, may_try: Callable[[Cell], bool]
) -> Iterator[tuple[Cell, object]]:
    """Each with a key that the cells of one pack share, or None if it must be compiled alone.

    The scope is applied after the covering, so that it only ever leaves cells of the level out.
    """
    kept: dict[Picks, tuple[Cell, object] | None] = {}

    def accepts(picks: Picks) -> bool:
        op, dtype, mode, *choices = picks
        cell = Cell(table, op, DType(dtype), Mode(mode), tuple(choices))
        program, runs = _tried(memory.shrunk(cell)) if may_try(cell) else (None, False)
        if program:
            key = (
                (table, mode, is_exhaustive(cell) and dtype, memory.is_large(cell))
                if runs
                else None
            )
            is_admitted = admits(replace(scope, required=()), program)
            kept[picks] = (cell, key) if is_admitted and _is_asked_for(table, op, scope) else None
        return program is not None

    if any(_is_asked_for(table, op, scope) for op in row.axes[0]):
        yield from filter(None, (kept[picks] for picks in cover(row, level, accepts)))


def _is_asked_for(table: Table, op: str, scope: Scope) -> bool:
    """Both ops of an idiom are tested. In other tables, the second only looks at the first."""
    names = op.split(FEEDS)[: None if table is Table.ARGUMENTS else 1]
    spellings = (spelling for name in names for spelling in (name, op_of(name).same_as))
    return not scope.required or any(spelling in scope.required for spelling in spellings)


def _tried(cell: Cell) -> tuple[Program | None, bool]:
    """Its program, if it is a cell at all, and whether eager runs it.

    A call that eager refuses for the size of a number alone is a cell: so should the compiler.
    """
    try:
        program = program_of(cell)
    except Exception:
        return None, False
    if program is None or not is_valid(program):
        return None, False
    if any(kills_eager(node.op, node.args) for node in program.nodes):
        return None, False
    if _runs(program, cell.mode):
        return program, True
    tamed = replace(program, nodes=tuple(replace(n, args=_tamed(n.args)) for n in program.nodes))
    is_out_of_range = is_exhaustive(cell) and tamed != program and _runs(tamed, cell.mode)
    return program if is_out_of_range else None, False


def _tamed(args: tuple[Any, ...]) -> tuple[Any, ...]:
    def is_huge(arg: Any) -> bool:
        is_integer = isinstance(arg, Literal) and type(arg.value) is int
        return is_integer and arg.value > DType.INT32.highest

    return tuple(Literal(1) if is_huge(arg) else arg for arg in args)


def _runs(program: Program, mode: Mode) -> bool:
    """It must give tensors, draw no random numbers and, if asked, have a gradient."""
    state = torch.get_rng_state()
    try:
        live = runnable.make(program.inputs, "cpu")
        for node in program.nodes:
            runnable.step(program, node, live)
        results = [live[name] for name in program.outputs]
        if mode is Mode.BACKWARD:
            roots = [result for result in results if result.requires_grad]
            if not roots:
                return False
            torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])
    except Exception:
        return False
    are_tensors = bool(results) and all(map(torch.is_tensor, results))
    return are_tensors and torch.equal(state, torch.get_rng_state())
