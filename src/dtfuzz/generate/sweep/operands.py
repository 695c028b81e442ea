"""The words for operands in a cell's name, and the statements that they stand for.

x, x:fp32        a tensor of the cell's dtype, or of the one named
fused            a tensor that is computed in the graph, as `maximum(x, x)`, which is `x`
full             a tensor of twos that is made in the graph
x:mT, x:step     a tensor that is transposed in memory, or has gaps
x:in-place       a tensor that the op writes its result to
x:row            a tensor that is broadcast along all but the last dimension
0d, 0d:fp32      a 0-d tensor
const            a 0-d tensor that the compiled module holds
zeros, ones      a constant that is made in the graph
1.7, left:1.7    a Python number, after the tensor or in front of it
arg:3            a Python number that is passed in, and so is symbolic
size             a tensor's size, which is symbolic too
"""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.generate.operands import plain
from dtfuzz.ops import spec
from dtfuzz.program.graph import (
    Form,
    Input,
    Layout,
    Literal,
    Mode,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
    Tensor,
)
from dtfuzz.results.cell import Cell

LEFT = "left:"
_LAYOUTS = {"mT": Layout.TRANSPOSED, "step": Layout.SLICED}
_FIXED_DTYPES = {spec.Typed.BOOL: DType.BOOL, spec.Typed.INT64: DType.INT64}
_FREE_SIZE = 5  # or the lead's largest, if that is less
_ZERO_D_FLOAT, _ZERO_D_INTEGER = 1.7, 3


def word_for(value: object) -> str:
    return str(value).replace(" ", "")


def words_for(slot: spec.Slot, shape: Shape) -> tuple[str, ...]:
    """The choices of a slot that lists them itself."""
    match slot:
        case spec.Choice(values):
            return tuple(map(word_for, values))
        case spec.Derived(options):
            return tuple(dict.fromkeys(map(word_for, options(shape, -1))))
        case spec.Dim():
            return ("-1", "0")
    raise TypeError(slot)


def number(word: str) -> Number:
    if word in ("True", "False"):
        return word == "True"
    return int(word) if word.lstrip("-").isdigit() else float(word)


class Draft:
    """A cell's program while its statements are added."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._inputs: list[Input] = []
        self._nodes: list[Node] = []

    def program(self, *outputs: Ref, random_incoming_grad: bool = False) -> Program:
        mode = self._cell.mode
        return Program(
            tuple(self._inputs),
            tuple(self._nodes),
            tuple(output.name for output in outputs),
            dynamic=mode is Mode.DYNAMIC,
            autocast=DType.BF16 if mode is Mode.AUTOCAST else None,
            emulate_casts=mode is Mode.EMULATE_CASTS,
            random_incoming_grad=random_incoming_grad and mode is Mode.BACKWARD,
        )

    def declare(self, item: Input) -> Ref:
        self._inputs.append(replace(item, name=f"x{len(self._inputs)}"))
        return Ref(self._inputs[-1].name)

    def call(self, op: str, *args: Operand, form: Form = Form.PLAIN) -> Ref:
        return self.add(Node("", op, args, form))

    def add(self, node: Node) -> Ref:
        self._nodes.append(replace(node, name=f"t{len(self._nodes)}"))
        return Ref(self._nodes[-1].name)

    def apply(self, op: spec.Op, words: tuple[str, ...], shape: Shape) -> Ref:
        """Call a catalogue op on a lead of this shape, with a word for each of its slots."""
        pairs = list(zip(op.slots, words, strict=True))
        dim = next((int(word) for slot, word in pairs if isinstance(slot, spec.Dim)), -1)
        lead = self._tensor(op.slots[op.lead], words[op.lead], shape, dim)
        args = [
            lead if n == op.lead else self._operand(slot, word, lead, shape, dim)
            for n, (slot, word) in enumerate(pairs)
        ]
        if any(word.startswith(LEFT) for word in words):
            args[op.lead], args[op.lead + 1] = args[op.lead + 1], lead
        form = Form.IN_PLACE if words[op.lead].endswith("in-place") else Form.PLAIN
        return self.call(op.name, *args, form=form)

    def _operand(self, slot: spec.Slot, word: str, lead: Ref, shape: Shape, dim: int) -> Operand:
        kind, _, detail = word.partition(":")
        if isinstance(slot, spec.Choice):
            return Literal(next(value for value in slot.values if word_for(value) == word))
        if isinstance(slot, spec.AnyDType):
            return Literal(self._cell.dtype if word == "same" else DType(word))
        if kind in ("x", "0d", "const"):
            return self._tensor(slot, word, shape, dim)
        if kind in ("zeros", "ones"):
            return self.call(f"{kind}_like", lead)
        if kind == "arg":
            return self.declare(Scalar("", number(detail)))
        if kind == "size":
            sized = self.declare(Tensor("", self._cell.dtype, (_ZERO_D_INTEGER,)))
            return self.call("size", sized, Literal(0))
        return Literal(number(word.removeprefix(LEFT)))

    def _tensor(self, slot: spec.Slot, word: str, shape: Shape, dim: int) -> Ref:
        assert isinstance(slot, spec.Lead | spec.Other)
        kind, _, detail = word.partition(":")
        dtype, limit = (
            DType(detail) if detail in DType.__members__.values() else self._cell.dtype,
            0,
        )
        if isinstance(slot, spec.Other):
            dtype = _FIXED_DTYPES.get(slot.typed, dtype)
            limit = slot.limit(shape, dim) if slot.limit else 0
            if slot.shape:
                free = min(_FREE_SIZE, max(shape, default=1))
                shape = tuple(free if n == spec.FREE else n for n in slot.shape(shape, dim))
        layout = _LAYOUTS.get(detail, Layout.CONTIGUOUS)
        tensor = Tensor("", dtype, shape, layout=layout, domain=slot.domain, limit=limit)
        if kind in ("0d", "const"):
            value = dtype.fit(_ZERO_D_FLOAT if dtype.is_float else _ZERO_D_INTEGER)
            role = Role.ARGUMENT if kind == "0d" else Role.ATTRIBUTE
            return self.declare(replace(tensor, shape=(), values=(value,), role=role))
        learns = self._cell.mode is Mode.BACKWARD and dtype.is_float
        learns &= isinstance(slot, spec.Lead) or slot.domain is Domain.ANY
        tensor = replace(
            tensor, shape=shape[-1:] if detail == "row" else shape, requires_grad=learns
        )
        made = self.declare(plain(tensor))
        if kind == "full":
            return self.call("full_like", made, Literal(2))
        return self.call("maximum", made, made) if kind == "fused" else made
