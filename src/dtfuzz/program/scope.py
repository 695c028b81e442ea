"""What a campaign's programs may hold, as the narrowing flags set it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from dtfuzz.dtypes import ARITHMETIC, DType
from dtfuzz.errors import UserError
from dtfuzz.ops import CATALOGUE, op_of
from dtfuzz.program.graph import Draw, Mode, Program, Setting
from dtfuzz.program.names import dtype_named, resolve
from dtfuzz.spelling import member, words

E = TypeVar("E", bound=StrEnum)


class ProgramKind(StrEnum):
    """What `--programs` chooses among. Each has a generator, and a program does not record it."""

    OPS = "ops"  # a short chain of catalogue ops, run on many sets of edge values
    MEMORY = "memory"  # views and writes on small whole numbers, where every result is exact
    BLOCKS = "blocks"  # what models are made of, and whatever else is captured from a user's code

    @classmethod
    def of(cls, program: Program) -> ProgramKind:
        """The kind that a file or a mutant counts as."""
        if program.is_chain:
            return cls.OPS
        draws = {t.recipe.draw for t in program.tensors if t.recipe}
        return cls.MEMORY if draws == {Draw.WHOLE} else cls.BLOCKS


def make_scope(
    ops: Iterable[str] | None = None,
    skip_ops: Iterable[str] | None = None,
    dtypes: Iterable[str] | None = None,
    modes: Iterable[str] | None = None,
    programs: Iterable[str] | None = None,
) -> Scope:
    skipped = set(resolve(words(skip_ops)))
    # Skipping an op skips its other spellings too.
    usable = tuple(n for n, op in CATALOGUE.items() if not {n, op.same_as} & skipped)
    asked = resolve(words(ops))
    required = tuple(name for name in asked if name in usable)
    if not usable or (asked and not required):
        raise UserError("--skip-ops leaves no op to test")
    return Scope(
        usable,
        required,
        _chosen(ARITHMETIC, [dtype_named(word, ARITHMETIC) for word in words(dtypes)]),
        _chosen(Mode, [member(Mode, word, "mode") for word in words(modes)]),
        kinds=_chosen(
            ProgramKind, [member(ProgramKind, word, "kind of program") for word in words(programs)]
        ),
    )


def admits(scope: Scope, program: Program) -> bool:
    if ProgramKind.of(program) not in scope.kinds or not all(map(scope.allows, set(program.ops))):
        return False
    if scope.required and set(program.ops).isdisjoint(scope.required):
        return False
    if program.state and scope.is_exported:
        return False
    modes = set(program.modes)
    if len(modes) > 1 and Mode.BACKWARD not in scope.modes:
        modes.discard(Mode.FORWARD)  # `--modes dynamic` means dynamic forward graphs
    dtypes = {tensor.dtype for tensor in program.tensors}.intersection(ARITHMETIC)
    return modes <= set(scope.modes) and dtypes <= set(scope.dtypes)


def _chosen(choices: Iterable[E], named: list[E]) -> tuple[E, ...]:
    """In their usual order, so that a seed gives the same programs however they were typed."""
    return tuple(choice for choice in choices if not named or choice in named)


@dataclass(frozen=True)
class Scope:
    """What the generator may use."""

    ops: tuple[str, ...]
    required: tuple[str, ...] = ()  # every graph holds at least one of these
    dtypes: tuple[DType, ...] = ARITHMETIC
    modes: tuple[Mode, ...] = tuple(Mode)
    favours_constants: bool = False  # for a target that builds captured tensors into its code
    mutates: bool = True  # in-place and `out=` forms
    is_exported: bool = False  # compiled code hides its buffers, and assumes that no inputs overlap
    kinds: tuple[ProgramKind, ...] = tuple(ProgramKind)
    devices: tuple[str, ...] = ("cpu",)  # the kinds of device that every program must run on
    settings: tuple[Setting, ...] = ()  # given by the user, and so never drawn
    draws_settings: bool = True

    def allows(self, op: str) -> bool:
        """An op outside the catalogue is left out only with the op that it is a spelling of."""
        name = op if op in CATALOGUE else op_of(op).same_as
        return name is None or name in self.ops
