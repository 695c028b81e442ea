"""What a campaign's programs may hold, as the narrowing flags set it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE, op_of, resolve
from dtfuzz.program.dtypes import ARITHMETIC, DType
from dtfuzz.program.graph import Genre, Mode, Program, Setting

E = TypeVar("E", bound=StrEnum)
_DTYPE_NAMES = {dtype.torch_name: dtype.value for dtype in DType} | {"half": "fp16"}


def make_scope(
    ops: Iterable[str] = (),
    skip_ops: Iterable[str] = (),
    dtypes: Iterable[str] = (),
    modes: Iterable[str] = (),
    programs: Iterable[str] = (),
) -> Scope:
    skipped = set(resolve(skip_ops))
    # Skipping an op skips its other spellings too.
    usable = tuple(n for n, op in CATALOGUE.items() if not {n, op.same_as} & skipped)
    asked = resolve(ops)
    required = tuple(name for name in asked if name in usable)
    if not usable or (asked and not required):
        raise UserError("--skip-ops leaves no op to test")
    names = (name.removeprefix("torch.") for name in dtypes)
    chosen = _members(ARITHMETIC, (_DTYPE_NAMES.get(name, name) for name in names), "dtype")
    genres = _members(tuple(Genre), programs, "kind of program")
    return Scope(usable, required, chosen, _members(tuple(Mode), modes, "mode"), genres=genres)


def admits(scope: Scope, program: Program) -> bool:
    if program.genre not in scope.genres or not all(map(scope.allows, set(program.ops))):
        return False
    if scope.required and set(program.ops).isdisjoint(scope.required):
        return False
    modes = set(program.modes)
    if len(modes) > 1 and Mode.BACKWARD not in scope.modes:
        modes.discard(Mode.FORWARD)  # `--modes dynamic` means dynamic forward graphs
    dtypes = {tensor.dtype for tensor in program.tensors}.intersection(ARITHMETIC)
    return modes <= set(scope.modes) and dtypes <= set(scope.dtypes)


def only_ops(scope: Scope) -> tuple[Genre, ...]:
    """The kinds of program left to a target that takes only short chains."""
    return tuple(genre for genre in scope.genres if genre is Genre.OPS)


def _members(kind: tuple[E, ...], names: Iterable[str], noun: str) -> tuple[E, ...]:
    wanted = set(names)
    for name in sorted(wanted - set(kind)):
        raise UserError(f"no {noun} is called {name!r}; choose from {', '.join(kind)}")
    return tuple(member for member in kind if not wanted or member in wanted)


@dataclass(frozen=True)
class Scope:
    """What the generator may use."""

    ops: tuple[str, ...]
    required: tuple[str, ...] = ()  # every graph holds at least one of these
    dtypes: tuple[DType, ...] = ARITHMETIC
    modes: tuple[Mode, ...] = tuple(Mode)
    favours_constants: bool = False  # for a target that builds captured tensors into its code
    mutates: bool = True  # in-place and `out=` forms
    genres: tuple[Genre, ...] = tuple(Genre)
    devices: tuple[str, ...] = ("cpu",)  # the kinds of device that every program must run on
    settings: tuple[Setting, ...] = ()  # given by the user, and so never drawn
    draws_settings: bool = True

    def allows(self, op: str) -> bool:
        """An op outside the catalogue is left out only with the op that it is a spelling of."""
        name = op if op in CATALOGUE else op_of(op).same_as
        return name is None or name in self.ops
