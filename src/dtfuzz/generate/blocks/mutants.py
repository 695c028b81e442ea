"""The mutator, for a caller that has no guide."""

from __future__ import annotations

from dtfuzz.generate import mutate as mutator
from dtfuzz.generate.choices import Choices
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope


def mutate(
    choices: Choices, scope: Scope, parent: Program, keeps_types: bool = False
) -> Program | None:
    return mutator.mutate(choices, scope, None, parent, keeps_types=keeps_types)
