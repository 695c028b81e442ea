"""From the coordinator's order to a program."""

from __future__ import annotations

import warnings
from dataclasses import replace

from dtfuzz.generate import graphs, motifs
from dtfuzz.generate.blocks import programs as blocks
from dtfuzz.generate.choices import Choices, Seeded, Tweaked
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.memory import programs as memory
from dtfuzz.generate.mutate import in_context, mutate
from dtfuzz.generate.request import PLAIN_MOTIFS, MotifKind, ProgramRequest, graph_seed
from dtfuzz.generate.settings import settled
from dtfuzz.inputs import runnable, values
from dtfuzz.program import edit
from dtfuzz.program.graph import Program, Role, Tensor
from dtfuzz.program.scope import ProgramKind, Scope, admits

# Of the programs drawn. The other two kinds each cost about twice what an `ops` program does.
SHARES = {ProgramKind.OPS: 0.42, ProgramKind.MEMORY: 0.25, ProgramKind.BLOCKS: 0.33}
_CONTEXT_CHANCE = 0.12


def realise(
    order: ProgramRequest, scope: Scope, guide: Guide, screen: bool = True
) -> Program | None:
    """`screen` refuses a verbatim program that the scope, as a target narrows it, cannot take."""
    if order.verbatim:
        allowed = (
            replace(scope, kinds=tuple(ProgramKind))
            if order.is_users and ProgramKind.BLOCKS in scope.kinds
            else scope
        )
        fits = order.parent and (not screen or admits(allowed, order.parent))
        return order.parent if fits else None
    choices = Seeded(order.seed) if order.tweaks is None else Tweaked(order.seed, order.tweaks)
    if order.focus in scope.ops and not scope.required:
        scope, guide = replace(scope, required=(order.focus,)), guide.focused(order.focus)
    with warnings.catch_warnings(action="ignore"):
        if order.is_users and order.parent:
            return mutate(choices, scope, order.parent, keeps_types=True)
        program = order.parent and mutate(choices, scope, order.parent, order.donor)
        program = program or _new(choices, scope, guide, order)
    if program and program.is_chain:
        program = graphs.sometimes_rejected(choices, program)
    if program and scope.is_exported and not program.is_chain:
        program = _exportable(program)
    return program and settled(choices, scope, program)


def _exportable(program: Program) -> Program | None:
    """With its state passed in. None if two of its inputs share memory."""
    for call in program.calls:
        tensors = (item for item in call if isinstance(item, Tensor))
        owners = [t.alias_of or t.name for t in tensors if t.role is not Role.STORAGE]
        if len(set(owners)) < len(owners):
            return None
    names = {tensor.name for tensor in program.state}
    return edit.map_tensors(
        program, lambda t: replace(t, role=Role.ARGUMENT) if t.name in names else t
    )


def _new(choices: Choices, scope: Scope, guide: Guide, order: ProgramRequest) -> Program | None:
    program = _asked(choices, scope, guide, order) or draw(choices, scope, guide)
    is_exactly = order.motif and order.motif.kind is MotifKind.UNMET_PATTERN
    if program and not (program.is_chain or is_exactly) and choices.chance(_CONTEXT_CHANCE):
        return in_context(choices, scope, program)
    return program


def _asked(choices: Choices, scope: Scope, guide: Guide, order: ProgramRequest) -> Program | None:
    if order.motif and order.motif.name:
        return motifs.made(order.motif, choices, scope)
    kind = order.motif and PLAIN_MOTIFS.get(order.motif.kind)
    return draw(choices, replace(scope, kinds=(kind,)), guide) if kind in scope.kinds else None


def draw(choices: Choices, scope: Scope, guide: Guide, most: int | None = None) -> Program | None:
    """A new program of any kind in the scope. `most` limits the ops of an `ops` program."""
    shares = {kind: share for kind, share in SHARES.items() if kind in scope.kinds}
    while shares:
        kind = choices.weighted(shares)
        if kind is ProgramKind.MEMORY:
            program = memory.generate(choices, scope)
        elif kind is ProgramKind.BLOCKS:
            program = blocks.generate(choices, scope)
        elif most is None:
            program = graphs.generate(choices, scope, guide)
        else:
            program = graphs.generate(choices, scope, guide, most, min_ops=1)
        if program:
            return program
        del shares[kind]  # the scope's ops may not fit this kind of program
    return None


def blind_case(seed: int, index: int, scope: Scope) -> Program | None:
    """A blind campaign's graph, holding the first of its generated input sets."""
    order = ProgramRequest(graph_seed(seed, index))
    program = realise(order, scope, Guide(scope, None))
    if program is None or not program.is_chain:
        return program
    with warnings.catch_warnings(action="ignore"):
        return runnable.with_values(program, values.input_sets(program, order.seed)[1])
