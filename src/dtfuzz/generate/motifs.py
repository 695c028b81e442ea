"""What a guided campaign can ask a `blocks` program to begin with, by name."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache, partial
from itertools import groupby

from dtfuzz.coverage.aim import name_similarity
from dtfuzz.generate.blocks import programs
from dtfuzz.generate.blocks.net import BLOCKS, Block
from dtfuzz.generate.blocks.samples import samples
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.request import Motif, MotifKind
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import ProgramKind, Scope
from dtfuzz.targets.patterns import patterns

Maker = Callable[[Choices, Scope], Program | None]


def offered(scope: Scope) -> dict[Motif, float]:
    """Each with its weight among those of its kind."""
    if ProgramKind.BLOCKS not in scope.kinds or scope.required:
        return {}
    return {motif: weight for motif, (_, weight) in _table().items()}


def mentioned(scope: Scope, words: frozenset[str]) -> dict[Motif, float]:
    """Those that the compiler's code with these words may be for, each with how likely that is."""
    code = {each.name: each.code for each in patterns()}
    code |= {block.__name__: frozenset({_source_of(block)}) for block in BLOCKS}
    found: dict[Motif, float] = {}
    for _, alike in groupby(sorted(offered(scope)), lambda motif: motif.kind):
        names = {m: (m.name.rpartition(".")[2], *code.get(m.name, ())) for m in alike}
        found |= name_similarity(words, names)
    return found


def made(motif: Motif, choices: Choices, scope: Scope) -> Program | None:
    maker, _ = _table().get(motif, (None, 0))  # another worker's torch may have other patterns
    return maker(choices, scope) if maker and ProgramKind.BLOCKS in scope.kinds else None


@cache
def _table() -> dict[Motif, tuple[Maker, float]]:
    table: dict[Motif, tuple[Maker, float]] = {}
    for block, (_, weight) in BLOCKS.items():
        maker = partial(programs.generate, first=block)
        table[Motif(MotifKind.MODEL, block.__name__)] = maker, weight
    for pattern in patterns():
        for kind in (MotifKind.UNMET_PATTERN, MotifKind.PATTERN):
            exactly = kind is MotifKind.UNMET_PATTERN
            maker = partial(programs.from_pattern, pattern=pattern, exactly=exactly)
            table[Motif(kind, pattern.name)] = maker, pattern.weight
    for entry, given in samples().items():
        table[Motif(MotifKind.SAMPLE, entry)] = partial(programs.from_samples, given=given), 1
    return table


def _source_of(block: Block) -> str:
    """With that of the functions in its module that it calls."""
    named = (block.__globals__.get(name) for name in block.__code__.co_names)
    own = (f for f in named if inspect.isfunction(f) and f.__module__ == block.__module__)
    return inspect.getsource(block) + "".join(inspect.getsource(function) for function in own)
