"""A program: a straight line of torch calls, the inputs to call it on, and how to compile it.

It is immutable data. The generator, the capture of users' code and the reducer all make this one
type, and everything that runs it first renders it as Python (`source`).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.ops import CATALOGUE, cast, op_of, shape
from dtfuzz.program.contexts import Context

Setting = tuple[str, Number | str | None]  # of Inductor, unless its key starts with one of:
SWITCHBOARDS = {"dynamo": "torch._dynamo.config", "functorch": "torch._functorch.config"}
SWITCHBOARDS["backends"] = "torch.backends"
LAUNCHES = "autotune_lookup_table"  # Triton's launch configurations, by a hash of each kernel
TABLES = ("fusion_options", LAUNCHES)  # how the names of settings that are dictionaries end
TF32 = "backends.cuda.matmul.allow_tf32"
# A chain is run on 64 input sets at once, which must fit in a worker's memory.
MAX_CHAIN, MAX_CHAIN_ELEMENTS = 64, 2**18
LARGE = 4096  # elements; from here on a tensor costs more to run and judge than to compile
_MAY_ALIAS = (shape.FAMILY, cast.FAMILY)  # their ops may return a view of their first operand


class Mode(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    DYNAMIC = "dynamic"
    AUTOCAST = "autocast"
    EMULATE_CASTS = "emulate-casts"


class GradMode(StrEnum):
    """What the caller wraps each call in. The names are torch's."""

    ENABLED = "enabled"
    NO_GRAD = "no_grad"
    INFERENCE = "inference_mode"


class Layout(StrEnum):
    """Strides that are a rule rather than numbers, and so survive a change of size."""

    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the last two dimensions are swapped in memory
    SLICED = "sliced"  # every second element of the last dimension
    EXPANDED = "expanded"  # stride 0 in the last dimension
    CHANNELS_LAST = "channels-last"  # the second dimension is innermost
    MISALIGNED = "misaligned"  # it starts one element into its storage

    @property
    def min_rank(self) -> int:
        return {Layout.CONTIGUOUS: 0, Layout.TRANSPOSED: 2, Layout.CHANNELS_LAST: 3}.get(self, 1)


class Role(StrEnum):
    """How a tensor reaches the function: passed in, or captured by a module in one of 3 ways."""

    ARGUMENT = "argument"
    ATTRIBUTE = "attribute"
    BUFFER = "buffer"
    PARAMETER = "parameter"
    STORAGE = "storage"  # it does not: other inputs are windows on it


class Form(StrEnum):
    PLAIN = "plain"
    IN_PLACE = "in-place"  # for a `torch.ops` overload: it writes to an operand
    OUT = "out"  # the node's last argument is the `out=` tensor


class Draw(StrEnum):
    WHOLE = "whole"  # whole numbers from a to b, both included
    UNIFORM = "uniform"  # from a to b
    NORMAL = "normal"  # with mean a and standard deviation b


@dataclass(frozen=True)
class Recipe:
    """Values as a seeded draw, so that a tensor of any size costs a few bytes."""

    draw: Draw
    a: Number
    b: Number
    seed: int
    pins: tuple[tuple[int, Number], ...] = ()  # row-major positions whose values are given


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType
    shape: Shape
    values: tuple[Number, ...] = ()  # row-major, repeated to fill the shape; empty means zeros
    layout: Layout = Layout.CONTIGUOUS
    role: Role = Role.ARGUMENT
    on_cpu: bool = False  # a 0-d tensor that stays on the CPU whatever the device
    requires_grad: bool = False
    alias_of: str | None = None  # a view of this earlier input, sharing its memory
    domain: Domain = Domain.ANY
    limit: int = 0
    recipe: Recipe | None = None  # in place of `values`
    stride: Shape | None = None  # with `offset`, its window on `alias_of`; None for all of it
    offset: int = 0
    dynamic_dims: Shape = ()  # marked as dynamic before the call

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Scalar:
    """A Python number passed as an argument."""

    name: str
    value: Number


@dataclass(frozen=True)
class Ref:
    name: str


@dataclass(frozen=True, eq=False)
class Literal:
    value: Number | str | DType | Shape | None

    # Python holds 0, 0.0, -0.0 and False equal; the compiler takes a different path for each.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and repr(self.value) == repr(other.value)

    def __hash__(self) -> int:
        return hash(repr(self.value))


@dataclass(frozen=True)
class Symbol:
    """One of torch's constants, such as `channels_last`; or `DEVICE`, or `ELLIPSIS`."""

    name: str


@dataclass(frozen=True)
class Group:
    """A tuple of operands, or the parts of a subscript."""

    items: tuple[Operand, ...]


@dataclass(frozen=True)
class Span:
    """A slice in a subscript. Its items are the start, the stop and the step."""

    items: tuple[Operand, ...]


Input = Tensor | Scalar
Call = tuple[Input, ...]  # the inputs in which a call differs from the last one
Operand = Ref | Literal | Symbol | Group | Span
DEVICE, ELLIPSIS = Symbol("device"), Symbol("...")


@dataclass(frozen=True)
class Node:
    name: str
    op: str  # a catalogue entry, a function ("F.linear") or an overload ("aten.add.Tensor")
    args: tuple[Operand, ...]
    form: Form = Form.PLAIN
    parts: tuple[str, ...] | None = None  # the names of its results, if it has several or none
    keywords: tuple[tuple[str, Operand], ...] = ()
    no_grad: bool = False
    source: str | None = None  # the user's file:line that it was captured from
    autocast: DType | None = None  # it runs in a region with this dtype; fp32 turns autocast off
    context: Context | None = None  # each run of nodes that share one is its body

    @property
    def refs(self) -> tuple[str, ...]:
        return tuple(_refs((*self.args, *(operand for _, operand in self.keywords))))

    @property
    def results(self) -> tuple[str, ...]:
        return (self.name,) if self.parts is None else self.parts

    @property
    def written(self) -> str | None:
        """The name of the tensor that it writes to, or of the first of several."""
        if self.form is Form.OUT:
            return self.refs[-1]
        writes = self.form is Form.IN_PLACE or op_of(self.op).assigns
        return self.refs[0] if writes and self.refs else None

    def with_refs(self, change: Callable[[Ref], Operand]) -> Node:
        def changed(arg: Operand) -> Operand:
            if isinstance(arg, Group | Span):
                return type(arg)(tuple(map(changed, arg.items)))
            return change(arg) if isinstance(arg, Ref) else arg

        return self.with_operands(changed)

    def with_operands(self, change: Callable[[Operand], Operand]) -> Node:
        keywords = tuple((key, change(operand)) for key, operand in self.keywords)
        return replace(self, args=tuple(map(change, self.args)), keywords=keywords)


def _refs(operands: tuple[Operand, ...]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Ref):
            yield operand.name
        elif isinstance(operand, Group | Span):
            yield from _refs(operand.items)


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]  # of the last call, which is the one that counts
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    dynamic: bool | None = False  # as `torch.compile` takes it
    autocast: DType | None = None
    emulate_casts: bool = False
    random_incoming_grad: bool = False  # otherwise ones with stride 0, as `sum()` sends back
    earlier: tuple[Call, ...] = ()  # the calls made before the last one, in order
    settings: tuple[Setting, ...] = ()  # never a string, which could name a program to run
    grad_mode: GradMode = GradMode.ENABLED
    fullgraph: bool = False
    bitwise: bool = False  # compiled results are held to every bit of eager's

    @cached_property
    def is_chain(self) -> bool:
        """Whether it is a short run of catalogue ops on inputs whose values are listed.

        Such a program means the same whatever values its inputs hold, so it can be run on many.
        It leaves its captured tensors alone, or one set of values would leak into the next.
        """
        return (
            0 < len(self.nodes) <= MAX_CHAIN
            and bool(self.outputs)
            and all(n.op in CATALOGUE and not (n.no_grad or n.context) for n in self.nodes)
            and all(not t.recipe and t.role is not Role.STORAGE for t in self.tensors)
            and all(t.numel <= MAX_CHAIN_ELEMENTS for t in self.tensors)
            and not any(t.requires_grad for t in self.captured)
            and not self._may_write_captured()
        )

    def _may_write_captured(self) -> bool:
        """Whether one of its catalogue ops writes to a captured tensor, or to a view of one."""
        aliases = {tensor.name for tensor in self.captured}
        for node in self.nodes if aliases else ():
            if node.written in aliases:
                return True
            if op_of(node.op).family in _MAY_ALIAS and aliases.intersection(node.refs[:1]):
                aliases.update(node.results)
        return False

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(item for item in self.inputs if isinstance(item, Tensor))

    @property
    def arguments(self) -> tuple[Input, ...]:
        """The inputs that the function takes, in order."""
        return tuple(filter(is_argument, self.inputs))

    @property
    def captured(self) -> tuple[Tensor, ...]:
        return tuple(t for t in self.tensors if t.role not in (Role.ARGUMENT, Role.STORAGE))

    @property
    def state(self) -> tuple[Tensor, ...]:
        """The captured tensors that a call may change or differentiate. The rest are constants.

        Outside a chain every buffer counts, since an op such as batch norm writes without saying.
        """
        return tuple(
            t
            for t in self.captured
            if t.requires_grad or (t.role is Role.BUFFER and not self.is_chain)
        )

    @property
    def observed(self) -> tuple[Input, ...]:
        """The inputs that evidence counts through: the arguments, then the state."""
        return (*self.arguments, *self.state)

    @property
    def calls(self) -> tuple[tuple[Input, ...], ...]:
        """The whole inputs of every call, in order."""
        changes = ({item.name: item for item in call} for call in (*self.earlier, ()))
        return tuple(tuple(new.get(i.name, i) for i in self.inputs) for new in changes)

    @property
    def options(self) -> dict[str, Any]:
        """As `torch.compile` takes them.

        A setting that is a dictionary of passes has a key for each, `pre_grad_fusion_options.NAME`,
        or for each of its parameters, so that the reducer can drop them one by one.
        """
        options: dict[str, Any] = {}
        for key, value in self.settings:
            first, *path = key.split(".")
            if path and first.endswith(TABLES):
                passes = options[first] = dict(options.get(first) or {})
                passes.setdefault(path[0], {}).update(dict.fromkeys(path[1:], value))
            elif first not in SWITCHBOARDS:
                options[key] = value
        return options | ({"emulate_precision_casts": True} if self.emulate_casts else {})

    @property
    def switches(self) -> tuple[tuple[str, str, Number | str | None], ...]:
        """The settings that must hold around each call: a module, its attribute and a value.

        `torch.compile` takes none but freezing, and that too late for Dynamo to hand weights over.
        """
        keys = [(*key.partition("."), value) for key, value in self.settings]
        early = (("torch._inductor.config", a, value) for a, _, _, value in keys if a == "freezing")
        others = ((SWITCHBOARDS[a], b, value) for a, _, b, value in keys if a in SWITCHBOARDS)
        return (*early, *others)

    @property
    def backward(self) -> bool:
        learns = any(tensor.requires_grad for tensor in self.tensors)
        return learns and self.grad_mode is GradMode.ENABLED

    @property
    def is_large(self) -> bool:
        return any(tensor.numel >= LARGE for tensor in self.tensors)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.nodes)

    @property
    def contexts(self) -> tuple[Context, ...]:
        return tuple(dict.fromkeys(node.context for node in self.nodes if node.context))

    @property
    def modes(self) -> tuple[Mode, ...]:
        flags = {
            Mode.FORWARD: not self.backward,
            Mode.BACKWARD: self.backward,
            Mode.DYNAMIC: self.dynamic is not False,
            Mode.AUTOCAST: bool(self.autocast) or any(node.autocast for node in self.nodes),
            Mode.EMULATE_CASTS: self.emulate_casts,
        }
        return tuple(mode for mode, on in flags.items() if on)

    def without_values(self) -> Program:
        """What the compiler sees: programs that agree in this can share one compilation."""
        inputs = tuple(
            replace(i, values=(), recipe=None) if isinstance(i, Tensor) and is_argument(i) else i
            for i in self.inputs
        )
        return replace(self, inputs=inputs)


def is_argument(item: Input) -> bool:
    return isinstance(item, Scalar) or item.role is Role.ARGUMENT
