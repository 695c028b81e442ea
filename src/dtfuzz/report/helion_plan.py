"""Fit a program into loops over rows, as a Helion user would write it.

Each output gets a loop that recomputes what the output depends on. The host lays every input out
as one row per iteration, so inside a loop reductions and products only ever run along a row.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import zip_longest

from dtfuzz.dtypes import Shape
from dtfuzz.program.graph import Form, Literal, Node, Program, Ref, Scalar, Tensor
from dtfuzz.program.source import expression
from dtfuzz.report.helion_ops import ALONG_ROWS, MATMULS, POINTWISE, REDUCTIONS

MAX_ROW = 2048  # a tile holds whole rows in registers, and longer ones take Triton minutes
MAX_FACTOR = 128  # a larger fp32 matrix would not fit in shared memory


class DoesNotFit(Exception):
    """The program cannot be written as a Helion kernel."""


@dataclass(frozen=True)
class View:
    """How a loop sees a value."""

    rows: Shape | None  # the dimensions that the loop runs over; None: it sees all of the value
    axis: int | None = None  # the dimension along a row, from the end; None: one element a row

    def around(self, length: int) -> Shape:
        """The value's shape once it is broadcast, if its rows have this length."""
        assert self.rows is not None and self.axis is not None
        at = len(self.rows) + self.axis + 1
        return (*self.rows[:at], length, *self.rows[at:])


_WHOLE = View(None)


@dataclass(frozen=True)
class Loop:
    parameters: tuple[str, ...]
    arguments: tuple[str, ...]  # host expressions, one for each parameter
    body: tuple[str, ...]  # it reads `tile` and writes `out`
    out_shape: Shape
    result: str  # the host expression that turns `{}`, the filled `out`, into the output


def plan(program: Program) -> tuple[Loop, ...]:
    if (
        program.backward
        or program.dynamic is not False
        or program.autocast
        or program.emulate_casts
    ):
        raise DoesNotFit("Helion kernels are forward only, with static shapes and no settings")
    shapes = {i.name: i.shape if isinstance(i, Tensor) else () for i in program.inputs}
    for node in program.nodes:
        shapes[node.name] = _shape(node, shapes)
    if any(0 in shape for shape in shapes.values()):
        raise DoesNotFit("a tensor is empty")
    return tuple(_loop(program, shapes, output) for output in program.outputs)


def _shape(node: Node, shapes: dict[str, Shape]) -> Shape:
    operands = [shapes[name] for name in node.refs]
    if node.form is not Form.PLAIN:
        raise DoesNotFit("it writes to a tensor in place")
    if node.op in POINTWISE:
        sizes = zip_longest(*map(reversed, operands), fillvalue=1)
        return tuple(max(size) if all(size) else 0 for size in sizes)[::-1]
    if node.op in MATMULS:
        left, right = operands
        if len(right) != 2 or not left or max(right) > MAX_FACTOR:
            raise DoesNotFit("a product is batched or large")
        return (*left[:-1], right[1])
    if node.op not in REDUCTIONS | ALONG_ROWS or not operands[0]:
        raise DoesNotFit(f"{node.op} is not pointwise, along a row or a matrix product")
    if node.op in ALONG_ROWS:
        return operands[0]
    at = len(operands[0]) + _axis(node, shapes)
    return (*operands[0][:at], *[1] * _keeps_dim(node), *operands[0][at + 1 :])


def _axis(node: Node, shapes: dict[str, Shape]) -> int:
    dim = node.args[1]
    if not (isinstance(dim, Literal) and isinstance(dim.value, int)):
        raise DoesNotFit(f"{node.op} has no fixed dimension")
    return dim.value if dim.value < 0 else dim.value - len(shapes[node.refs[0]])


def _keeps_dim(node: Node) -> bool:
    return node.args[2:] == (Literal(True),)


def _loop(program: Program, shapes: dict[str, Shape], output: str) -> Loop:
    shape = shapes[output]
    views = [View(shape)]
    views += [View(shape[:n] + shape[n + 1 :], n - len(shape)) for n in range(len(shape))][::-1]
    for view in views:
        with suppress(DoesNotFit):
            return _Writer(program, shapes).loop(output, view)
    raise DoesNotFit("its values do not line up in rows")


class _Writer:
    def __init__(self, program: Program, shapes: dict[str, Shape]) -> None:
        self._items = {item.name: item for item in program.inputs}
        self._nodes = {node.name: node for node in program.nodes}
        self._shapes = shapes
        self._names: dict[tuple[str, View], str] = {}
        self._arguments: dict[str, str] = {}
        self._body: list[str] = []

    def loop(self, output: str, view: View) -> Loop:
        assert view.rows is not None
        value, shape = self._value(output, view), self._shapes[output]
        out_shape: Shape = (math.prod(view.rows),)
        store, result = f"out[tile] = {value}", f"{{}}.reshape({shape})"
        if view.axis is not None:
            length = shape[view.axis]
            out_shape, store = (*out_shape, length), f"out[tile, :] = {value}"
            result = f"{{}}.reshape({(*view.rows, length)})"
            result += f".movedim(-1, {view.axis})" * (view.axis != -1)
        parameters, arguments = zip(*self._arguments.items(), strict=True)
        return Loop(parameters, arguments, (*self._body, store), out_shape, result)

    def _value(self, name: str, view: View) -> str:
        item = self._items.get(name)
        if isinstance(item, Scalar):
            self._arguments[name] = name
            return name
        if (name, view) not in self._names:
            uses = sum(other == name for other, _ in self._names)
            local = self._names[name, view] = name + f"_{uses}" * bool(uses)
            if item is None:
                self._body.append(f"{local} = {self._compute(self._nodes[name], view)}")
            else:
                self._body.append(f"{local} = {self._load(item, f'{local}_in', view)}")
        return self._names[name, view]

    def _load(self, tensor: Tensor, parameter: str, view: View) -> str:
        host = tensor.name + ".to(device)" * tensor.on_cpu
        if view.rows is None:
            self._arguments[parameter] = host
            return f"{parameter}[{':, :' if tensor.shape else '()'}]"
        full, laid_out = view.rows, [math.prod(view.rows)]
        if view.axis is not None:
            length = tensor.shape[view.axis] if len(tensor.shape) >= -view.axis else 1
            if length > MAX_ROW:
                raise DoesNotFit("a row is too long")
            full, laid_out = view.around(length), [*laid_out, length]
        if full != tensor.shape:
            host += f".expand({full})"
        if view.axis not in (None, -1):
            host += f".movedim({view.axis}, -1)"
        if len(full) != len(laid_out):
            host += f".reshape({tuple(laid_out)})"
        self._arguments[parameter] = host
        return f"{parameter}[{'tile' if view.axis is None else 'tile, :'}]"

    def _compute(self, node: Node, view: View) -> str:
        if node.op in POINTWISE:
            # A 0-d operand counts for less in type promotion, so it must stay 0-d beside others.
            beside = bool(self._shapes[node.name])
            views = [_WHOLE if beside and not self._shapes[n] else view for n in node.refs]
        elif node.op in MATMULS and view.axis == -1 and node.refs[1] in self._items:
            views = [view, _WHOLE]
        elif node.op in MATMULS or view.rows is None:
            raise DoesNotFit(f"{node.op} does not run along the rows")
        else:
            axis = _axis(node, self._shapes)
            if view.axis != (axis if node.op in ALONG_ROWS or _keeps_dim(node) else None):
                raise DoesNotFit(f"{node.op} does not run along the rows")
            views = [View(view.rows, axis)]
            node = replace(node, args=(node.args[0], Literal(-1), *node.args[2:]))
        seen = iter(views)
        args = [
            Ref(self._value(a.name, next(seen))) if isinstance(a, Ref) else a for a in node.args
        ]
        return expression(replace(node, args=tuple(args)))
