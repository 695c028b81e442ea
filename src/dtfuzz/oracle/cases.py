"""The form of a special case: one way in which correct kernels differ from each other.

Each is a row of `allowances.py`, if a replay can imitate the difference, or of `exemptions.py`, if
it can only say which elements it touches. A row describes a kind of op, never a known bug. The
tests hold an example for every row, which must pass with the row and be a bug without it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import torch
from torch import Tensor

from dtfuzz.capture.storages import StorageView
from dtfuzz.oracle.batch import Stacked, aligned, stacked_in
from dtfuzz.oracle.masks import worst_in_row
from dtfuzz.oracle.memory import Memory
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import Rows, Rules, per_row
from dtfuzz.oracle.tape import Args


class Effect(Enum):
    """What the tensor that a special case gives stands for."""

    OPERAND = auto()  # a float operand, as the kernel may see it
    ERROR = auto()  # how much further a float result may stray
    RESULT = auto()  # a float result, as the kernel may return it
    WIDE = auto()  # where a result may be anything
    UNDEFINED = auto()  # where torch promises no particular result


@dataclass
class Site:
    """One step of one replay. Every tensor in it has a first dimension of rows."""

    plan: Plan
    rows: Rows
    rules: Rules
    memory: Memory
    careful: bool  # a bug may be filed on this replay, so costly cases count too
    evaluate: Callable[[Args], list[Tensor]]  # the step's op, on other arguments
    args: Args = field(default_factory=dict)
    earlier: list[Tensor] = field(default_factory=list)  # the float operands before this one
    # The operand or result in question, and where it is stored.
    value: Tensor = field(init=False)
    window: StorageView = field(init=False)
    is_claimed: bool = False  # it is a result of the whole function, and under judgement
    # For a float result: the size of what can cancel in it, how far it may stray, and what it is
    # before it is rounded.
    terms: Tensor = field(init=False)
    error: Tensor = field(init=False)
    unrounded: Tensor = field(init=False)

    @property
    def size(self) -> Tensor:
        return self.value.abs() + self.terms

    def moves(self) -> Tensor:
        return self.rows.moves(self.value)

    def sometimes(self, probability: float) -> Tensor:
        return per_row(self.rows.chance(probability), self.value)

    def operand(self, name: str) -> Tensor:
        """An operand of a pointwise op, lined up with its result."""
        value = self.args[name]
        is_stacked = isinstance(value, Stacked)
        return aligned(value.rows, self.value.dim()) if is_stacked else torch.as_tensor(value)

    def reached_by(self, test: Callable[[Tensor], Tensor], *names: str) -> Tensor:
        """The results that may rest on an element which passes `test`, of these operands or any."""
        operands = stacked_in({name: self.args[name] for name in names} or self.args)
        reached = torch.tensor(False)
        for found in (test(operand) for operand in operands if operand.numel()):
            if self.plan.bound.pointwise:
                reached = reached | aligned(found, self.value.dim())
            else:
                reached = reached | per_row(worst_in_row([found]), self.value)
        return reached

    def varies(self, values: Tensor, by: float = 0, share: float = 0) -> Tensor:
        """Where the samples of one input set lie further apart than `by` plus a `share` of them."""
        samples = values.double().reshape(self.rows.samples, self.rows.sets, *values.shape[1:])
        apart = samples.amax(0) - samples.amin(0) > by + share * samples.abs().amax(0)
        return apart.expand(samples.shape).reshape(values.shape)


@dataclass(frozen=True)
class SpecialCase:
    name: str
    reason: str
    effect: Effect
    applies: Callable[[Plan], object]  # asked once for each step of a tape
    gives: Callable[[Site], Tensor | None]  # None: nothing this time
