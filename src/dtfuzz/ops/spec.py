"""The language that the operator tables are written in.

An op is a Python expression with numbered holes and one slot per hole, which says what may fill
it. Slots say nothing about which dtypes an op takes: eager decides that.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from dtfuzz.dtypes import Domain, DType, Number, Shape

# Rules see the shape of the op's lead operand, and the literal in its `Dim` slot (or -1).
ShapeRule = Callable[[Shape, int], Shape]
SizeRule = Callable[[Shape, int], int]
FREE = -1  # in a ShapeRule's result: any size will do
Value = Number | str | DType | Shape | None


class Typed(Enum):
    """How an operand's dtype is picked."""

    ANY = auto()
    AS_LEAD = auto()
    BOOL = auto()
    INT64 = auto()


@dataclass(frozen=True)
class Lead:
    """The tensor that the op is applied to. Every op has exactly one."""

    min_rank: int = 0
    max_rank: int = 4
    domain: Domain = Domain.ANY
    scalar_ok: bool = False  # it may trade places with the next slot, to put a scalar first


@dataclass(frozen=True)
class Other:
    """A further tensor, which broadcasts against the lead unless it has a `shape` rule."""

    shape: ShapeRule | None = None
    typed: Typed = Typed.ANY
    scalar_ok: bool = False
    domain: Domain = Domain.ANY
    limit: SizeRule | None = None  # for Domain.INDEX


@dataclass(frozen=True)
class Num:
    """A Python number, as a literal or as an argument of the function."""

    positive: bool = False


@dataclass(frozen=True)
class Dim:
    """One of the lead's dimensions."""


@dataclass(frozen=True)
class Choice:
    values: tuple[Value, ...]


@dataclass(frozen=True)
class Derived:
    """One of the literals that suit the lead's shape."""

    options: Callable[[Shape, int], tuple[Value, ...]]


@dataclass(frozen=True)
class AnyDType:
    """One of the dtypes in the campaign's scope."""


@dataclass(frozen=True)
class Given:
    """Whatever the builder of the program supplies."""


Slot = Lead | Other | Num | Dim | Choice | Derived | AnyDType | Given
_FUNCTION = re.compile(r"torch\.(\w+)\(\{0\}(?:, (.*))?\)")


@dataclass(frozen=True)
class Op:
    name: str
    template: str
    slots: tuple[Slot, ...]
    family: str = ""
    same_as: str | None = None  # the plainer spelling of the same operation, with the same slots
    weight: float = 1.0  # how often it is drawn, against the other ops
    writes: bool = False  # to its first operand, even in its plain form
    prelude: str = ""  # definitions that the template needs
    means: str | None = None  # the same in plain ATen calls, where eager would do more than call
    is_variadic: bool = False  # it has no slots: any operands take the place of `...`

    @cached_property
    def lead(self) -> int:
        return next((n for n, slot in enumerate(self.slots) if isinstance(slot, Lead)), 0)

    @cached_property
    def is_overload(self) -> bool:
        """It stands for a `torch.ops` overload."""
        return self.template.startswith("torch.ops.")

    @cached_property
    def infix(self) -> bool:
        return not self.is_variadic and not {"(", "["} & set(self.template)

    @cached_property
    def assigns(self) -> bool:
        """Even its plain form writes to its first operand."""
        return self.writes or self.template.startswith(("{0}.copy_(", "{0}.__setitem__("))

    @cached_property
    def in_place(self) -> str | None:
        """`x.op_(...)`, which torch may or may not have."""
        call = _FUNCTION.fullmatch(self.template)
        return call and f"{{0}}.{call[1]}_({call[2] or ''})"

    @cached_property
    def out(self) -> str | None:
        """`torch.op(..., out=y)`, which torch may or may not have."""
        call = _FUNCTION.fullmatch(self.template)
        return call and f"{self.template[:-1]}, out={{{len(self.slots)}}})"


def op(
    name: str, template: str, *slots: Slot, same_as: str | None = None, weight: float = 1.0
) -> Op:
    return Op(name, template, slots, same_as=same_as, weight=weight)


def call(function: str, *slots: Slot, name: str | None = None, weight: float = 1.0) -> Op:
    """An op that passes its slots to `function` by position."""
    holes = ", ".join(f"{{{n}}}" for n in range(len(slots)))
    return op(name or function.rpartition(".")[2], f"{function}({holes})", *slots, weight=weight)


def statement(
    name: str,
    template: str,
    same_as: str | None = None,
    *,
    writes: bool = False,
    prelude: str = "",
    means: str | None = None,
) -> Op:
    """An op whose every hole is filled by the builder of the program."""
    slots = (Given(),) * len(set(re.findall(r"\{\d+\}", template)))
    return Op(name, template, slots, same_as=same_as, writes=writes, prelude=prelude, means=means)


def one_of(*values: Value) -> Choice:
    return Choice(values)


def whole(shape: Shape, dim: int) -> Shape:
    return shape


def size_of_dim(shape: Shape, dim: int) -> int:
    return shape[dim]


X = Lead()
VECTOR = Lead(min_rank=1)  # or more dimensions
MATRIX = Lead(min_rank=2)
EITHER = Lead(scalar_ok=True)
Y = Other()
Y_OR_NUM = Other(scalar_ok=True)
PEER = Other(typed=Typed.AS_LEAD)
TWIN = Other(shape=whole, typed=Typed.AS_LEAD)
MASK = Other(typed=Typed.BOOL)
NUM = Num()
POSITIVE = Num(positive=True)
DIM = Dim()
DTYPE = AnyDType()
FLAG = one_of(False, True)
