"""The mutator: it applies a few mutations to a program, and checks what they leave.

A mutant must run in eager, have a defined result, and compute ordinary numbers. A long program only
gets near misses (`mutations`). A short one may also get new statements (`splicing`).
"""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.dtypes import Domain, DType
from dtfuzz.generate import graphs, operands, options, splicing  # noqa: F401  (it adds a mutation)
from dtfuzz.generate.builder import Refused
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.mutations import MUTATIONS, Draft, Mutation
from dtfuzz.generate.request import MAX_SPLICED
from dtfuzz.ops import op_of
from dtfuzz.oracle import exactness
from dtfuzz.program import edit
from dtfuzz.program.graph import Draw, Program, Recipe, Tensor
from dtfuzz.program.scope import Scope, admits

TRIES, _TRIES_EACH = 4, 4
_COUNTS, _JOINED_COUNTS = (1, 1, 2), (2, 3, 4, 5)  # of mutations that are made at once
_OWN_VALUES_CHANCE, _WHOLE_CHANCE = 0.1, 0.7
_RANGES, _SEEDS = (*[(-4, 4)] * 4, (-9, -1), (1, 9)), 1000


def mutate(
    choices: Choices,
    scope: Scope,
    parent: Program,
    donor: Program | None = None,
    *,
    is_near: bool = False,
    keeps_types: bool = False,
) -> Program | None:
    """A valid program in the scope that differs a little from `parent`; None if no try gives one.

    `donor` may be joined on. Without one, the mutant is a sibling, and gets no op of another kind.
    With `keeps_types`, every input keeps its dtype, shape and layout.
    """
    is_near = is_near or keeps_types or len(parent.nodes) > MAX_SPLICED
    weights = {
        each: traits.weight
        for each, traits in MUTATIONS.items()
        if not (is_near and traits.restructures) and not (keeps_types and traits.retypes)
    }
    if donor is None:
        weights = {
            m: w for m, w in weights.items() if m not in (splicing.join, splicing.insert_call)
        }
    for _ in range(TRIES if _runs_on_cpu(parent) else 0):
        start, other = parent, donor if donor and _runs_on_cpu(donor) else None
        if not choices.chance(_OWN_VALUES_CHANCE) and not is_near:
            draw = Draw.WHOLE if choices.chance(_WHOLE_CHANCE) else Draw.NORMAL
            start, other = _redrawn(choices, draw, start), other and _redrawn(choices, draw, other)
        mutant, left = start, choices.pick(_COUNTS if is_near or not donor else _JOINED_COUNTS)
        for _ in range(left * _TRIES_EACH):
            each = choices.weighted(weights)
            if left and (made := _tried(Draft(choices, scope, mutant, other), each)):
                mutant, left = made, left - 1
                other = None if each is splicing.join else other
        if mutant is not start:
            return mutant
    return None


def in_context(choices: Choices, scope: Scope, program: Program) -> Program:
    """With some of its statements in a context, if one try finds such a program."""
    draft = Draft(choices, scope, program)
    return (_runs_on_cpu(program) and _tried(draft, splicing.in_context)) or program


def is_ordinary(program: Program) -> bool:
    return graphs.eager_accepts(program, as_it_is=True, allows_nan=False)


def _runs_on_cpu(program: Program) -> bool:
    """A stand-in for a Triton kernel takes operands that the kernel does not."""
    return not exactness.is_huge(program) and not any(op_of(op).means for op in program.ops)


def _tried(draft: Draft, mutation: Mutation) -> Program | None:
    start = edit.tidy(draft.program, keep_order=True)
    try:
        mutation(draft)
    except (Refused, IndexError, KeyError, ValueError, ZeroDivisionError):  # or nothing to pick
        return None
    mutant = edit.tidy(draft.program, keep_order=True)
    if not mutant.nodes or mutant == start or not admits(draft.scope, mutant):
        return None
    if exactness.objection(mutant, may_round=True) or not is_ordinary(mutant):
        return None
    if mutant.random_incoming_grad and exactness.is_exact(mutant):  # it would round
        return replace(mutant, random_incoming_grad=False)
    return mutant


def _redrawn(choices: Choices, draw: Draw, program: Program) -> Program:
    """On ordinary values. On whole numbers many programs are exact, and cheap to judge.

    Integers that differ may be indices, and mostly stay.
    """

    def drawn(tensor: Tensor) -> Tensor:
        if tensor.alias_of or (tensor.recipe and tensor.recipe.draw is not Draw.WHOLE):
            return tensor
        if tensor.domain is not Domain.ANY:
            return tensor if tensor.values or tensor.recipe else operands.plain(tensor)
        seed, dtype = choices.below(_SEEDS), tensor.dtype
        if (
            not dtype.is_float
            and (tensor.recipe or len(set(tensor.values)) > 1)
            and choices.chance(0.5)
        ):
            return tensor
        low, high = (int(dtype.fit(end)) for end in choices.pick(_RANGES))
        whole = Recipe(Draw.WHOLE, *((0, 1) if dtype is DType.BOOL else (low, high)), seed)
        is_whole = draw is Draw.WHOLE or tensor.recipe or not dtype.is_float
        return replace(tensor, values=(), recipe=whole if is_whole else Recipe(draw, 0, 1, seed))

    return edit.map_tensors(program, drawn)
