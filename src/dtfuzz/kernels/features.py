"""The coverage features of generated kernels."""

from __future__ import annotations

from collections.abc import Iterable

from dtfuzz.kernels.parse import CAST, parse

MAX_LENGTH = 60  # of a primitive; a few inline whole formulas


def features(sources: Iterable[str]) -> frozenset[str]:
    """Coverage of kernels: each primitive with its dtype and form, and producer-consumer pairs."""
    found = set()
    for source in sources:
        for statement in parse(source):
            name = (statement.text if statement.primitive == CAST else statement.primitive)[
                :MAX_LENGTH
            ]
            found.add(f"{name} @{statement.dtype} {statement.form}")
            found.update(f"{producer[:MAX_LENGTH]} => {name}" for producer in statement.producers)
    return frozenset(found)
