"""A program: a straight line of public torch calls, with the inputs to call it on."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from dtfuzz.program.dtypes import DType, Number

Shape = tuple[int, ...]
LARGE = 4096  # elements; from here on a tensor costs more to run and judge than to compile


class Mode(StrEnum):
    FORWARD = "forward"
    BACKWARD = "backward"
    DYNAMIC = "dynamic"
    AUTOCAST = "autocast"
    EMULATE_CASTS = "emulate-casts"


class Layout(StrEnum):
    CONTIGUOUS = "contiguous"
    TRANSPOSED = "transposed"  # the last two dimensions are swapped in memory
    SLICED = "sliced"  # every second element of the last dimension
    EXPANDED = "expanded"  # stride 0 in the last dimension


class Role(StrEnum):
    """How a tensor reaches the function: passed in, or captured by a module in one of 3 ways."""

    ARGUMENT = "argument"
    ATTRIBUTE = "attribute"
    BUFFER = "buffer"
    PARAMETER = "parameter"


class Domain(StrEnum):
    """The values that make sense for an input. It guides the generator and nothing else."""

    ANY = "any"
    INDEX = "index"  # 0 <= value < Tensor.limit
    SIGN = "sign"
    UNIT = "unit"
    POSITIVE = "positive"


class Form(StrEnum):
    PLAIN = "plain"
    IN_PLACE = "in-place"
    OUT = "out"  # the node's last argument is the `out=` tensor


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
    earlier_shape: Shape | None = None  # its shape in the call made before the one that counts

    @property
    def numel(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Scalar:
    """A Python number passed as an argument."""

    name: str
    value: Number
    earlier_value: Number | None = None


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


Input = Tensor | Scalar
Operand = Ref | Literal


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    args: tuple[Operand, ...]
    form: Form = Form.PLAIN

    @property
    def refs(self) -> tuple[str, ...]:
        return tuple(arg.name for arg in self.args if isinstance(arg, Ref))


@dataclass(frozen=True)
class Program:
    inputs: tuple[Input, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    dynamic: bool = False
    autocast: DType | None = None
    emulate_casts: bool = False
    random_incoming_grad: bool = False  # otherwise ones with stride 0, as `sum()` sends back

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(item for item in self.inputs if isinstance(item, Tensor))

    @property
    def arguments(self) -> tuple[Input, ...]:
        """The inputs that the function takes, in order."""
        return tuple(i for i in self.inputs if isinstance(i, Scalar) or i.role is Role.ARGUMENT)

    @property
    def captured(self) -> tuple[Tensor, ...]:
        return tuple(t for t in self.tensors if t.role is not Role.ARGUMENT)

    @property
    def backward(self) -> bool:
        return any(tensor.requires_grad for tensor in self.tensors)

    @property
    def is_large(self) -> bool:
        return any(tensor.numel >= LARGE for tensor in self.tensors)

    @property
    def has_earlier_call(self) -> bool:
        return any(
            (item.earlier_shape if isinstance(item, Tensor) else item.earlier_value) is not None
            for item in self.inputs
        )

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.op for node in self.nodes)

    @property
    def modes(self) -> tuple[Mode, ...]:
        flags = {
            Mode.FORWARD: not self.backward,
            Mode.BACKWARD: self.backward,
            Mode.DYNAMIC: self.dynamic,
            Mode.AUTOCAST: self.autocast is not None,
            Mode.EMULATE_CASTS: self.emulate_casts,
        }
        return tuple(mode for mode, on in flags.items() if on)

    def without_values(self) -> Program:
        """What the compiler sees: programs that agree in this can share one compilation."""
        inputs = tuple(
            replace(i, values=()) if isinstance(i, Tensor) and i.role is Role.ARGUMENT else i
            for i in self.inputs
        )
        return replace(self, inputs=inputs)
