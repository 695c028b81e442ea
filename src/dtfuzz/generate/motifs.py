"""What a guided campaign can ask a `blocks` program to begin with, by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from dtfuzz.generate.blocks import programs
from dtfuzz.generate.blocks.net import BLOCKS
from dtfuzz.generate.blocks.samples import samples
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.order import Motif, Source
from dtfuzz.program.graph import Genre, Program
from dtfuzz.program.scope import Scope
from dtfuzz.targets.patterns import patterns

Maker = Callable[[Choices, Scope], Program | None]


def offered(scope: Scope) -> dict[Motif, float]:
    """Each with its weight among those of its source."""
    if Genre.BLOCKS not in scope.genres or scope.required:
        return {}
    return {motif: weight for motif, (_, weight) in _table().items()}


def mentioned(scope: Scope, words: frozenset[str]) -> dict[Motif, float]:
    """The patterns and OpInfo entries that some of the compiler's code, by these words, is for."""
    code = {each.name: each.code for each in patterns()}

    def is_meant(motif: Motif) -> bool:
        names = (motif.name.rpartition(".")[2], *code.get(motif.name, ()))
        return motif.source is not Source.MODEL and any(n.strip("_") in words for n in names)

    return {motif: weight for motif, weight in offered(scope).items() if is_meant(motif)}


def made(motif: Motif, choices: Choices, scope: Scope) -> Program | None:
    maker, _ = _table().get(motif, (None, 0))  # another worker's torch may have other patterns
    return maker(choices, scope) if maker and Genre.BLOCKS in scope.genres else None


@cache
def _table() -> dict[Motif, tuple[Maker, float]]:
    table: dict[Motif, tuple[Maker, float]] = {}
    for block, (_, weight) in BLOCKS.items():
        maker = partial(programs.generate, first=block)
        table[Motif(Source.MODEL, block.__name__)] = maker, weight
    for pattern in patterns():
        for source in (Source.UNMET_PATTERN, Source.PATTERN):
            exactly = source is Source.UNMET_PATTERN
            maker = partial(programs.from_pattern, pattern=pattern, exactly=exactly)
            table[Motif(source, pattern.name)] = maker, pattern.weight
    for entry in samples():
        table[Motif(Source.SAMPLE, entry)] = partial(_sampled, entry), 1
    return table


def _sampled(entry: str, choices: Choices, scope: Scope) -> Program | None:
    return programs.from_sample(choices, scope, choices.pick(samples()[entry]))
