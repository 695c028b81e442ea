"""From the coordinator's order to a program."""

from __future__ import annotations

import warnings
from dataclasses import replace

from dtfuzz.generate import graphs
from dtfuzz.generate.blocks import programs as blocks
from dtfuzz.generate.choices import Choices, Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.memory import programs as memory
from dtfuzz.generate.mutate import mutate
from dtfuzz.generate.order import Order, graph_seed
from dtfuzz.inputs import runnable, values
from dtfuzz.program.graph import Genre, Program
from dtfuzz.program.scope import Scope, admits

# Of the programs drawn. A `memory` program costs about twice what an `ops` program does.
SHARES = {Genre.OPS: 0.6, Genre.MEMORY: 0.4}
THREADED_ELEMENTS = 8192  # Inductor threads a loop from 512 elements a thread; test some, not all


def realise(order: Order, scope: Scope, guide: Guide, screen: bool = True) -> Program | None:
    """`screen` refuses a verbatim program that the scope, as a target narrows it, cannot take."""
    if order.verbatim:
        fits = order.parent and (not screen or admits(scope, order.parent))
        return order.parent if fits else None
    choices = Seeded(order.seed)
    parent, donor = (p if p and p.genre is Genre.OPS else None for p in (order.parent, order.donor))
    with warnings.catch_warnings(action="ignore"):
        mutates = parent is not None and Genre.OPS in scope.genres
        program = mutate(choices, scope, guide, parent, donor) if parent and mutates else None
        program = program or draw(choices, scope, guide)
    if program and program.genre is Genre.OPS:
        program = graphs.sometimes_rejected(choices, program)
    if (
        program
        and "cpu" in scope.devices
        and max(t.numel for t in program.tensors) >= THREADED_ELEMENTS
    ):
        program = replace(
            program, settings=(*dict(program.settings, **{"cpp.threads": 2}).items(),)
        )
    return program


def draw(choices: Choices, scope: Scope, guide: Guide, most: int | None = None) -> Program | None:
    """A new program of any kind in the scope, with at most `most` ops if that is given."""
    shares = {genre: share for genre, share in SHARES.items() if genre in scope.genres}
    if scope.genres == (Genre.BLOCKS,):
        shares = {Genre.BLOCKS: 1}
    while shares:
        genre = choices.weighted(shares)
        if genre is Genre.MEMORY:
            program = memory.generate(choices, scope, most or memory.MAX_STATEMENTS)
        elif genre is Genre.BLOCKS:
            program = blocks.generate(choices, scope, most or blocks.MAX_STATEMENTS)
        elif most is None:
            program = graphs.generate(choices, scope, guide)
        else:
            program = graphs.generate(choices, scope, guide, most, min_ops=1)
        if program:
            return program
        del shares[genre]  # the scope's ops may not fit this kind of program
    return None


def blind_case(seed: int, index: int, scope: Scope) -> Program | None:
    """A blind campaign's graph, holding the first of its generated input sets."""
    order = Order(graph_seed(seed, index))
    program = realise(order, scope, Guide(scope, None))
    if program is None or program.genre is not Genre.OPS:
        return program
    with warnings.catch_warnings(action="ignore"):
        return runnable.with_values(program, values.input_sets(program, order.seed)[1])
