"""The registry of moves.

A *move* is a small function that asks the builder for values and adds a statement or a few. It need
not know when it is valid: if eager refuses a statement, `Builder.attempt` undoes the whole move.
The moves themselves are in `views`, `compute`, `writes` and `opaque`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from dtfuzz.generate.builder import Builder

Move = Callable[[Builder], object]
M = TypeVar("M", bound=Move)
MOVES: dict[Move, float] = {}  # each with how often it is drawn


def move(weight: float) -> Callable[[M], M]:
    def register(function: M) -> M:
        MOVES[function] = weight
        return function

    return register
