"""Cover a table's choices with few cells: every value once, then every pair, then every triple."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, product

Axis = Sequence[str]  # the values of one choice, the plainest first
Picks = tuple[str, ...]  # a value from each axis
_DRAWN_TRIES = 2  # before the other axes fall back to their plainest, or to a cell that works


@dataclass(frozen=True)
class Row:
    """Part of a table. Its axes are the op, the dtype, the mode, and then a cell's choices."""

    axes: tuple[Axis, ...]
    strength: int = 1  # at the first level, every combination of this many axes is covered


def cover(row: Row, level: int, accepts: Callable[[Picks], bool]) -> list[Picks]:
    """What `level` adds to the levels before it. Each level covers one more axis at a time."""
    rng, tried, taken = random.Random(repr(row.axes)), set[Picks](), list[Picks]()
    decks = [_dealt(axis, rng) for axis in row.axes]
    varying = [n for n, axis in enumerate(row.axes) if len(axis) > 1]

    def completed(fixed: dict[int, str]) -> Picks | None:
        drawn = (tuple(map(next, decks)) for _ in range(_DRAWN_TRIES))
        for others in chain(drawn, [tuple(axis[0] for axis in row.axes)], taken[:1]):
            picks = tuple(fixed.get(n, other) for n, other in enumerate(others))
            if picks not in tried:
                tried.add(picks)
                if accepts(picks):
                    return picks
        return None

    for strength in range(row.strength, row.strength + level):
        earlier = len(taken)
        groups = combinations(varying, min(strength, len(varying)))
        # The largest goes first, since its cells cover most of the others on the way.
        for group in sorted(groups, key=lambda g: -math.prod(len(row.axes[n]) for n in g)):
            covered = {tuple(picks[n] for n in group) for picks in taken}
            for values in product(*(row.axes[n] for n in group)):
                if values not in covered and (
                    new := completed(dict(zip(group, values, strict=True)))
                ):
                    taken.append(new)
    return taken[earlier:]


def _dealt(axis: Axis, rng: random.Random) -> Iterator[str]:
    """Its values for ever, each once before any comes twice."""
    while True:
        yield from rng.sample(axis, len(axis))
