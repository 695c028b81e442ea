"""The builder, which grows a program one statement at a time and runs each in eager as it goes.

Every kind of program is drawn through it: by calls of catalogue ops (`op_calls`), by moves
(`memory`), by blocks (`blocks`) and by the mutator. None of them needs to know when a statement is
valid. Each is a small function that asks the builder for values and adds a few statements, and
`attempt` undoes the whole of it if eager refuses any.

A program may be called several times, on inputs that differ. The builder then runs each statement
once for every call.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from dtfuzz.dtypes import DType, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.choices import Choices
from dtfuzz.inputs import runnable
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.inputs.overlap import overlaps_itself, same_storage
from dtfuzz.ops import op_of
from dtfuzz.program import edit
from dtfuzz.program.graph import (
    ELLIPSIS,
    Form,
    Group,
    Input,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Span,
    Symbol,
    Tensor,
)
from dtfuzz.program.scope import Scope


class Refused(Exception):
    """The statements being added do not fit this program. `Builder.attempt` undoes them."""


@dataclass(frozen=True)
class Value:
    """A name in the program. For a tensor, `shapes` has its shape in each call."""

    name: str
    dtype: DType | None = None
    shapes: tuple[Shape, ...] = ()

    @property
    def shape(self) -> Shape:
        return self.shapes[-1]

    @property
    def rank(self) -> int:
        return len(self.shape)

    def sizes(self, dim: int) -> tuple[int, ...]:
        return tuple(shape[dim] for shape in self.shapes)


@dataclass
class Snapshot:
    """The state of a builder at one moment, which `Builder.restore` goes back to."""

    nodes: list[Node]
    values: list[Value]
    inputs: list[list[Input]]
    live: list[dict[str, Any]]
    writes: int


class Builder:
    def __init__(
        self,
        choices: Choices,
        scope: Scope,
        header: Program,
        calls: int,
        room: int,
        guard: Callable[[], AbstractContextManager[object]] = nullcontext,
        *,
        max_rank: int = 5,
        on_plain_values: bool = False,
    ) -> None:
        """`header` is an empty program that gives the modes.

        A tensor with over `room` elements or `max_rank` dimensions is refused. Each statement runs
        inside `guard`, which may refuse it too. With `on_plain_values`, eager is given harmless
        values in place of the arguments' own, which might crash the process.
        """
        self.choices, self.scope, self.header = choices, scope, header
        self.nodes: list[Node] = []
        self.values: list[Value] = []  # every tensor that a statement may use, oldest first
        self.focus: Value | None = None  # what the next move is to be made on
        self._inputs: list[list[Input]] = [[] for _ in range(calls)]
        self._live: list[dict[str, Any]] = [{} for _ in range(calls)]  # eager's values, by name
        self._room, self._max_rank, self._guard = room, max_rank, guard
        self._on_plain_values = on_plain_values
        self._serial = itertools.count()
        self._writes = 0  # how many have been tried, undone ones included

    @property
    def calls(self) -> int:
        return len(self._inputs)

    @property
    def inputs(self) -> Sequence[Input]:
        """As they are in the last call."""
        return self._inputs[-1]

    def program(self, outputs: Sequence[Value]) -> Program:
        names = tuple(dict.fromkeys(value.name for value in outputs))
        whole = replace(self.header, nodes=tuple(self.nodes), outputs=names)
        return edit.tidy(edit.with_calls(whole, list(map(tuple, self._inputs))))

    def held(self, value: Value) -> list[Any]:
        """What eager has under this name now, in each call."""
        return [live[value.name] for live in self._live]

    def operands(self, node: Node) -> dict[str, Any]:
        """What eager has under the names that a node reads, in the last call."""
        return {name: self._live[-1][name] for name in node.refs}

    def snapshot(self) -> Snapshot:
        inputs, live = list(map(list, self._inputs)), list(map(dict, self._live))
        return Snapshot(list(self.nodes), list(self.values), inputs, live, self._writes)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot. If a write may have changed its tensors, compute them again."""
        self.nodes, self.values = list(snapshot.nodes), list(snapshot.values)
        self._inputs = list(map(list, snapshot.inputs))
        if snapshot.writes != self._writes:
            snapshot.live = [self._make(inputs, {}) for inputs in self._inputs]
            for live, node in itertools.product(snapshot.live, self.nodes):
                runnable.step(self.header, node, live)
            snapshot.writes = self._writes
        self._live = list(map(dict, snapshot.live))

    def attempt(self, move: Callable[[], object]) -> bool:
        """Keep all that `move` adds, or none of it if any part is refused."""
        before = self.snapshot()
        try:
            move()
        except (Refused, IndexError, ValueError, ZeroDivisionError):  # or nothing to choose from
            self.restore(before)
            return False
        return True

    def refuse_overlapping_write(self, node: Node) -> None:
        """Refuse a write whose target overlaps itself or shares memory with another operand.

        torch leaves the result of such a write undefined.
        """
        if (written := node.written) is None:
            return
        held, names = self.operands(node), list(node.refs)
        names.remove(written)
        others = (held[name] for name in names if isinstance(held[name], torch.Tensor))
        if overlaps_itself(held[written]) or any(same_storage(held[written], t) for t in others):
            raise Refused

    def declare(self, variants: Sequence[Input], usable: bool = True) -> Value:
        """Add an input, given as it is in each call. Only a `usable` one joins `values`."""
        name = f"x{next(self._serial)}"
        if any(isinstance(item, Tensor) and item.numel > self._room for item in variants):
            raise Refused
        for inputs, live, item in zip(self._inputs, self._live, variants, strict=True):
            inputs.append(replace(item, name=name))
            live |= self._make(inputs[-1:], live)
        is_storage = isinstance(variants[-1], Tensor) and variants[-1].role is Role.STORAGE
        return self._value(name, usable and not is_storage)

    def call(self, op: str, *args: object, form: Form = Form.PLAIN, usable: bool = True) -> Value:
        """Add a statement with one result. Python values, lists and slices become operands."""
        name = f"t{next(self._serial)}"
        self._add(Node(name, op, tuple(map(_operand, args)), form))
        return self._value(name, usable)

    def unpack(self, op: str, *args: object, count: int) -> list[Value]:
        """Add a statement with `count` results."""
        name, *parts = (f"t{next(self._serial)}" for _ in range(count + 1))
        self._add(Node(name, op, tuple(map(_operand, args)), parts=tuple(parts)))
        return [self._value(part) for part in parts]

    def do(self, op: str, *args: object, form: Form = Form.PLAIN) -> None:
        """Add a statement for its effect."""
        name = f"t{next(self._serial)}"
        self._add(Node(name, op, tuple(map(_operand, args)), form, ()))

    def apply(self, op: str, /, *args: object, **keywords: object) -> Value | list[Value]:
        """Add a statement with as many results as eager gives it."""
        name = f"t{next(self._serial)}"
        named = tuple((key, _operand(value)) for key, value in keywords.items())
        self._add(Node(name, op, tuple(map(_operand, args)), keywords=named))
        results = [live[name] for live in self._live]
        if results[-1] is not None and not isinstance(results[-1], tuple | list):
            return self._value(name)
        parts = tuple(f"t{next(self._serial)}" for _ in results[-1] or ())
        for live, result in zip(self._live, results, strict=True):
            live.update(zip(parts, result or (), strict=True))
        self.nodes[-1] = replace(self.nodes[-1], parts=parts)
        return [self._value(part) for part in parts]

    def repeat(self, node: Node) -> list[Value]:
        """Add another program's statement, which reads this one's values. Gives its results."""
        name, *parts = (f"t{next(self._serial)}" for _ in (node, *(node.parts or ())))
        self._add(replace(node, name=name, parts=None if node.parts is None else tuple(parts)))
        return [self._value(result) for result in self.nodes[-1].results]

    def _add(self, node: Node) -> None:
        if not self.scope.allows(node.op):
            raise Refused
        if node.form is not Form.PLAIN or op_of(node.op).assigns:
            if not self.scope.mutates:
                raise Refused
            self._writes += 1
        try:
            for live in self._live:
                with self._guard():
                    runnable.step(self.header, node, live)
        except Exception as error:
            raise Refused from error
        self.nodes.append(node)

    def _value(self, name: str, usable: bool = True) -> Value:
        held = [live[name] for live in self._live]
        if not isinstance(held[-1], torch.Tensor):
            return Value(name)
        too_big = any(t.numel() > self._room or t.dim() > self._max_rank for t in held)
        if too_big or any(t.dtype not in DTYPES for t in held):
            raise Refused
        value = Value(name, DTYPES[held[-1].dtype], tuple(tuple(t.shape) for t in held))
        if usable:
            self.values.append(value)
        return value

    def _make(self, inputs: Sequence[Input], live: dict[str, Any]) -> dict[str, Any]:
        given = map(operands.plain_argument, inputs) if self._on_plain_values else inputs
        return runnable.make(given, "cpu", bases=live)


def _operand(arg: Any) -> Operand:
    match arg:
        case Value(name):
            return Ref(name)
        case list():
            return Group(tuple(map(_operand, arg)))
        case slice():
            return Span(tuple(map(_operand, (arg.start, arg.stop, arg.step))))
        case Symbol() | Literal() | Ref():
            return arg
    return ELLIPSIS if arg is ... else Literal(arg)
