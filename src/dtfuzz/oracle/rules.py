"""Which choices a compiler may make, and a random draw of them for each row of a replay."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

import torch
from torch import Tensor

from dtfuzz.oracle.tape import Step


class Draws(Enum):
    """What a replay does at a random op."""

    RECORDED = auto()  # it draws what the recorded call drew
    MASKED = auto()  # it masks whatever rests on a draw
    FRESH = auto()  # each row draws its own


@dataclass(frozen=True)
class Rules:
    emulates_casts: bool = False  # the compiler promises to round after each pointwise op
    # For judging eager itself: errors count in each op's own dtype, and only the CPU's kernels
    # may vouch for a compound op.
    judging_eager: bool = False
    free_scalars: frozenset[Step] = frozenset()  # may round their Python scalars unlike eager
    exact: bool = False  # no choices at all: the fp64 baseline
    draws: Draws = Draws.RECORDED


FIXED_SAMPLES = 2  # every envelope starts with these: all in fp32, then as eager
AS_EAGER = 1
RARE = 1 / 8  # the share of rows that take a choice that few compilers make
# How a row moves an inexact result, in units of its bound: a shift plus a random part. A random
# part above 1 is clipped, and so mostly lands on the extremes.
_MOVES = torch.tensor(
    [(0, 0), (0, 0), (1, 0), (-1, 0), (0, 4), (0, 1), (0, 1 / 4), (0, 1 / 32)], dtype=torch.float64
)
# Compilers skip most roundings and eager keeps all, so rows lean either way.
_KEEP_CHANCES = torch.tensor([0.0, 0.15, 0.15, 0.5, 0.5, 0.85])


class Rows:
    """The rows of one replay: every sample of every input set, sample by sample."""

    def __init__(self, samples: range, sets: int) -> None:
        self.samples, self.sets = len(samples), sets
        self.count = self.samples * sets
        # Seeded, so that a verdict can be reproduced.
        self._generator = torch.Generator().manual_seed(samples.start)
        sample = torch.tensor(samples).repeat_interleave(sets)
        self.as_eager = sample == AS_EAGER
        # Hardware that truncates does so in every product, which separate draws would seldom do.
        self.truncates = sample % round(1 / RARE) == FIXED_SAMPLES
        self.random = sample >= FIXED_SAMPLES
        self.any_random = samples.stop > FIXED_SAMPLES
        self._keep_chance = _KEEP_CHANCES[self.pick(len(_KEEP_CHANCES))]

    def pick(self, options: int) -> Tensor:
        """An option for each row; the fixed samples take the first."""
        return torch.randint(options, (self.count,), generator=self._generator) * self.random

    def seed(self) -> int:
        return int(torch.randint(2**62, (), generator=self._generator))

    def chance(self, probability: float | Tensor) -> Tensor:
        return (torch.rand(self.count, generator=self._generator) < probability) & self.random

    def keep(self) -> Tensor:
        """The rows that round where they may either round or not."""
        return self.chance(self._keep_chance) | self.as_eager if self.any_random else self.as_eager

    def moves(self, like: Tensor) -> Tensor:
        """A number in [-1, 1] for each element."""
        shift, spread = _MOVES[self.pick(len(_MOVES))].unbind(-1)
        noise = torch.rand(like.shape, generator=self._generator) * 2 - 1
        return (per_row(shift, like) + per_row(spread, like) * noise).clamp_(-1, 1)


def per_row(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 1))


def by_row(rows: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(per_row(rows, otherwise), chosen, otherwise)
