"""Mutations that put new statements into a program: moves, other ops, or a second program.

The program is built again through the builder, which is handed over at one point. What is added
there starts from a value that the statements around it use, since bugs lie between related values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from types import ModuleType

from dtfuzz.dtypes import Domain
from dtfuzz.generate.builder import Builder, Refused, Value
from dtfuzz.generate.memory import compute, opaque, views, writes
from dtfuzz.generate.memory.moves import MOVES, Move
from dtfuzz.generate.mutations import Draft, mutation, resized
from dtfuzz.ops import CATALOGUE, FAMILIES, spec
from dtfuzz.oracle import exactness
from dtfuzz.program import edit, names
from dtfuzz.program.contexts import Context
from dtfuzz.program.graph import Form, Node, Program, Ref, Scalar

_ROOM = 2**14  # elements in any result, or four times the largest input
_MAX_RANK = 6
_BOUNDARIES = (opaque.custom_function, opaque.custom_op, opaque.size_from_tensor)
_CONTEXTS = dict.fromkeys(Context, 1.0) | {Context.WHILE_LOOP: 0.5, Context.REGION: 0.5}
_GIVE_SEVERAL = (Context.CHECKPOINT, Context.REGION, Context.COND)
_LONGEST_BODY = 12
_DIMENSIONS = re.compile(r"\dd")


class _Copy:
    """A program that has been built again up to a position. `values` has its names' values."""

    def __init__(self, d: Draft, at: int) -> None:
        self._program, self._rest = d.program, list(d.program.nodes[at:])
        header = replace(d.program, inputs=(), nodes=(), outputs=(), earlier=())
        room = max(_ROOM, *(4 * tensor.numel for tensor in d.program.tensors))
        guard = partial(exactness.watching, may_round=True)
        calls = len(d.program.calls)
        self.b = Builder(d.choices, d.scope, header, calls, room, guard, max_rank=_MAX_RANK)
        self.values = self.declared(d.program)
        self.repeat(d.program.nodes[:at], self.values)
        self._old = set(self.b.values)

    def declared(self, program: Program) -> dict[str, Value]:
        values: dict[str, Value] = {}
        calls = ([program.inputs] * self.b.calls + list(program.calls))[-self.b.calls :]
        for variants in zip(*calls, strict=True):
            own = [
                v if isinstance(v, Scalar) or not v.alias_of
                else replace(v, alias_of=values[v.alias_of].name)
                for v in variants
            ]  # fmt: skip
            is_index = not isinstance(own[-1], Scalar) and own[-1].domain is Domain.INDEX
            values[own[-1].name] = self.b.declare(own, usable=not is_index)
        return values

    def repeat(self, nodes: Iterable[Node], values: dict[str, Value]) -> None:
        """A call of a catalogue op that no longer fits gets other operands for its lead."""
        for node in nodes:
            try:
                made = self.b.repeat(node.with_refs(lambda ref: Ref(values[ref.name].name)))
            except Refused:
                if node.op not in CATALOGUE or node.written:
                    raise
                self.b.focus = _lead(node, values)
                made = [compute.catalogue(self.b, node.op)]
            values.update(zip(node.results, made, strict=True))

    def nearby(self) -> str:
        """The name of a tensor that the last statement gave or read, or that the next reads."""
        before = self._program.nodes[: -len(self._rest) or None][-1:]
        close = [
            name for node in (*before, *self._rest[:1]) for name in (*node.refs, *node.results)
        ]
        pool = close if self.b.choices.chance(0.8) else self.values
        return self.b.choices.pick([n for n in pool if self.values.get(n) in self.b.values])

    def made(self, move: Callable[[Builder], object], focus: Value) -> Value:
        """Make the move on `focus`, and give its result. That of a write is `focus` itself."""
        self.b.focus = focus
        move(self.b)
        self.b.focus, last = None, self.b.nodes[-1]
        return focus if last.written or not last.results else self.b.values[-1]

    def finished(self, skipped: int = 0) -> Program:
        """With the rest of its statements. New values that none of those reads are returned."""
        new = [value for value in self.b.values if value not in self._old]
        self.repeat(self._rest[skipped:], self.values)
        read = {name for node in self.b.nodes for name in node.refs}
        made = {name for node in self.b.nodes if not node.written for name in node.results}
        outputs = [self.values[name] for name in self._program.outputs]
        return self.b.program([*outputs, *(v for v in new if v.name in made - read)])


def _lead(node: Node, values: dict[str, Value]) -> Value:
    """The tensor that a statement writes to or, failing that, the first that it reads."""
    tensors = (values[name] for name in (node.written, *node.refs) if name)
    if (lead := next((value for value in tensors if value.dtype), None)) is None:
        raise Refused
    return lead


def _move_of(d: Draft, *modules: ModuleType) -> Move:
    homes = {module.__name__ for module in modules}
    return d.choices.weighted({m: weight for m, weight in MOVES.items() if m.__module__ in homes})


def _call_of(d: Draft, ops: Sequence[str], in_place: bool = False) -> Move:
    op = d.choices.pick([op for op in ops if op in d.scope.ops])
    form = Form.IN_PLACE if in_place and CATALOGUE[op].in_place else Form.PLAIN
    lead = CATALOGUE[op].slots[CATALOGUE[op].lead]

    def call(b: Builder) -> None:
        while isinstance(lead, spec.Lead) and b.focus and b.focus.rank < lead.min_rank:
            b.focus = b.call("expand", b.focus, d.choices.pick((3, 2, 4)))
        compute.catalogue(b, op, form)

    return call


def _namesakes(op: str) -> list[str]:
    """The catalogue's entries for this op, in any number of dimensions."""
    stems = {entry: _DIMENSIONS.sub("", names.plain(entry)) for entry in (op, *CATALOGUE)}
    return [entry for entry in CATALOGUE if stems[entry] == stems[op]]


def _inserted(d: Draft, move: Move, feeding_chance: float) -> None:
    copy = _Copy(d, d.choices.between(0, len(d.program.nodes)))
    name = copy.nearby()
    result = copy.made(move, copy.values[name])
    if d.choices.chance(feeding_chance):
        copy.values[name] = result
    d.program = copy.finished()


@mutation(6, restructures=True)
def insert_move(d: Draft) -> None:
    _inserted(d, _move_of(d, views, writes, compute, opaque), 0.6)


@mutation(4, restructures=True)
def insert_call(d: Draft) -> None:
    _inserted(d, _call_of(d, d.scope.required or d.scope.ops, d.choices.chance(0.1)), 0.8)


@mutation(1, restructures=True)
def insert_boundary(d: Draft) -> None:
    """Pass a value through something that the compiler cannot see into, or break the graph."""
    _inserted(d, d.choices.pick((*_BOUNDARIES, opaque.graph_break)), 1)


@mutation(10, restructures=True)
def other_op(d: Draft) -> None:
    """Replace a statement with one of its kind: the same op, one of its family, or a like move."""
    at = d.choices.below(len(d.program.nodes))
    node, copy = d.program.nodes[at], _Copy(d, at)
    lead, family = _lead(node, copy.values), names.family(node.op)
    is_write = bool(node.written) or family == "indexing"
    if d.choices.chance(0.25):
        move = _call_of(d, _namesakes(node.op), bool(node.written))
    elif d.choices.chance(0.3 if is_write else 0.65):
        move = _call_of(d, FAMILIES.get(family, ()), bool(node.written))
    else:
        move = _move_of(d, writes if is_write else views if family == "shape" else compute)
        if is_write and not node.written:
            lead = copy.b.call("clone", lead)
    result = copy.made(move, lead)
    copy.values.update(dict.fromkeys(filter(None, (node.written, *node.results)), result))
    d.program = copy.finished(skipped=1)


@mutation(8, restructures=True)
def join(d: Draft) -> None:
    """Put the donor's statements in, with one of this program's values as their first tensor."""
    if d.donor is None:
        raise Refused
    copy = _Copy(d, d.choices.between(0, len(d.program.nodes)))
    name, own = copy.nearby(), d.donor.tensors[0]
    shared = copy.values[name]
    donor = resized(d.donor, dict(zip(own.shape[::-1], shared.shape[::-1], strict=False)))
    donor = edit.map_tensors(
        replace(donor, earlier=()),
        lambda t: replace(
            t,
            dtype=shared.dtype if t.dtype is own.dtype and shared.dtype else t.dtype,
            requires_grad=False,
        ),
    )
    values = copy.declared(donor) | {own.name: shared}
    copy.repeat(donor.nodes, values)
    if donor.outputs and d.choices.chance(0.5):
        copy.values[name] = values[donor.outputs[0]]
    d.program = copy.finished()


@mutation(3, restructures=True)
def in_context(d: Draft) -> None:
    """Make a run of statements the body of a higher-order function."""
    if d.choices.chance(0.25):
        _inserted(d, d.choices.pick(_BOUNDARIES), 1)
    program, context = d.program, d.choices.weighted(_CONTEXTS)
    starts = range(len(program.nodes))
    runs = [range(a, b + 1) for a in starts for b in starts[a : a + _LONGEST_BODY]]
    run = d.choices.weighted({r: len(r) ** 2 for r in runs if _is_body(program, r, context)})
    nodes = (replace(n, context=context) if at in run else n for at, n in enumerate(program.nodes))
    # Without `fullgraph`, Inductor cannot compile any scan.
    d.program = replace(
        program, nodes=tuple(nodes), fullgraph=program.fullgraph or context is Context.SCAN
    )


def _is_body(program: Program, run: range, context: Context) -> bool:
    """It writes only to its own values. A checkpoint, which runs twice, writes to none."""
    nodes = program.nodes[run.start : run.stop]
    made = {name for node in nodes for name in node.results}
    writable = {None} | (set() if context is Context.CHECKPOINT else made)
    if any(n.context or n.written not in writable or n.op == "graph_break" for n in nodes):
        return False
    read = {*program.outputs, *(name for node in program.nodes[run.stop :] for name in node.refs)}
    given = len(made & read)
    return given == 1 or (given > 1 and context in _GIVE_SEVERAL)
