"""The mutator: it applies a few of the `mutations` to a program, and checks what they leave.

The parent's content says what a mutant must be. A chain is built again through the builder, and any
statement that a mutation has broken is drawn afresh. An exact program must stay exact. Any other
must still compute ordinary numbers.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import torch

from dtfuzz.capture.observe import observe
from dtfuzz.dtypes import Domain
from dtfuzz.generate.builder import Refused
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.graphs import Chain, draw_modes
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.mutations import MUTATIONS, Draft, Mutation
from dtfuzz.generate.op_calls import add_call
from dtfuzz.inputs import runnable
from dtfuzz.ops import CATALOGUE, op_of
from dtfuzz.oracle import exactness
from dtfuzz.program import edit
from dtfuzz.program.graph import Draw, Input, Program, Ref, Role, Scalar
from dtfuzz.program.scope import Scope, admits

TRIES = 12
# How many mutations are made at once. A chain is mended afterwards, so it can take more.
_COUNTS, _CHAIN_COUNTS = (1, 1, 2), (1, 2, 3)
_KEEP_MODES_CHANCE = 0.5


def mutate(
    choices: Choices,
    scope: Scope,
    guide: Guide | None,
    parent: Program,
    donor: Program | None = None,
    keeps_types: bool = False,
) -> Program | None:
    """A valid program in the scope that differs a little from `parent`; None if no try gives one.

    If both are chains, `donor` may be joined on. With `keeps_types`, every input of the mutant has
    its dtype, shape and layout from the parent.
    """
    is_chain = parent.is_chain and not keeps_types
    is_exact = _is_exact(parent)
    if is_exact and not _can_recheck(parent):
        return None
    # Only building again, or the test of exactness, would catch a write that has become undefined.
    may_rewire = is_chain or is_exact or not any(map(edit.written, parent.nodes))
    weights: dict[Mutation, float] = {
        each: traits.chain if is_chain else traits.other
        for each, traits in MUTATIONS.items()
        if (may_rewire or not traits.rewires) and not (keeps_types and traits.retypes)
    }
    for _ in range(TRIES):
        draft = Draft(choices, scope, parent, is_chain)
        try:
            for _ in range(choices.pick(_CHAIN_COUNTS if is_chain else _COUNTS)):
                choices.weighted(weights)(draft)
        except ValueError:  # nothing to choose from
            continue
        if is_chain:
            mutant = _rebuilt(draft, guide or Guide(scope, None), parent, donor)
        else:
            mutant = _checked(draft, parent, is_exact)
        if mutant:
            return mutant
    return None


def is_ordinary(program: Program) -> bool:
    """Whether eager runs every call, and gives no NaN."""
    fn = runnable.caller(program, runnable.load(program, "cpu"))
    try:
        for args in runnable.calls(program, "cpu"):
            results = observe(fn, args, program.random_incoming_grad).values()
            if any(isinstance(r, torch.Tensor) and r.float().isnan().any() for r in results):
                return False
    except Exception:
        return False
    return True


def _is_exact(program: Program) -> bool:
    """Whether its inputs are drawn as whole numbers, and it has only one right answer."""
    draws = {tensor.recipe.draw for tensor in program.tensors if tensor.recipe}
    is_huge = exactness.scaled_down(program) != program  # the values of those are listed
    return (draws == {Draw.WHOLE} or is_huge) and exactness.objection(program) is None


def _can_recheck(program: Program) -> bool:
    """Whether an eager run on the CPU can tell that a mutant of this exact program is valid.

    It cannot if the inputs fit only on a GPU, or if it runs a stand-in for an op, such as a Triton
    kernel, that demands more of its operands than the stand-in does.
    """
    has_stand_in = any(op_of(op).means for op in program.ops)
    return not has_stand_in and exactness.scaled_down(program) == program


def _checked(draft: Draft, parent: Program, is_exact: bool) -> Program | None:
    """The draft's program as it stands, if it is new and valid."""
    mutant = edit.tidy(draft.program, keep_order=True)
    if is_exact:  # a random incoming gradient would round
        mutant = replace(mutant, random_incoming_grad=parent.random_incoming_grad)
    is_new = mutant.nodes and mutant != edit.tidy(parent, keep_order=True)
    if not (is_new and admits(draft.scope, mutant) and is_ordinary(mutant)):
        return None
    return None if is_exact and exactness.objection(mutant) else mutant


def _rebuilt(draft: Draft, guide: Guide, parent: Program, donor: Program | None) -> Program | None:
    """The draft's chain built again, in its parent's modes or in new ones, if it is new."""
    choices, scope = draft.choices, draft.scope
    header, backward = draw_modes(choices, scope)
    if set(parent.modes) <= set(scope.modes) and choices.chance(_KEEP_MODES_CHANCE):
        empty = replace(parent, inputs=(), nodes=(), outputs=(), earlier=())
        header, backward = empty, parent.backward
    chain = Chain(choices, scope, guide, header, backward)
    last = _copy_into(chain, draft, None)
    if draft.splice and donor and donor.is_chain:
        _copy_into(chain, Draft(choices, scope, donor, is_chain=True), last)
    if scope.required and not any(node.op in scope.required for node in chain.builder.nodes):
        chain.grow(choices.pick(scope.required))
    mutant = chain.finish()
    return mutant if mutant and mutant.without_values() != parent.without_values() else None


def _copy_into(chain: Chain, draft: Draft, feed: str | None) -> str | None:
    """Add the draft's statements to the chain, the first reading `feed`. Return the last's name."""
    builder = chain.builder
    names: dict[str, str] = {}  # from the draft's to the chain's

    def follow(old: str) -> None:
        if old in draft.follow:
            names[old] = chain.grow(lead=names[old]) or names[old]

    for item in draft.program.inputs:
        if builder.attempt(partial(_declare, chain, item, draft.program.backward)):
            names[item.name] = builder.inputs[-1].name
            follow(item.name)
    last = None
    for node in draft.program.nodes:
        op = draft.redraw.get(node.name, node.op)
        if op not in draft.scope.ops or chain.is_full:
            continue
        lead = node.args[CATALOGUE[node.op].lead]
        if feed is not None and isinstance(lead, Ref):
            names[lead.name], feed = feed, None
        made = None
        if node.name not in draft.redraw and names.keys() >= set(node.refs):
            args = node.with_refs(lambda ref: Ref(names[ref.name])).args
            if builder.attempt(partial(add_call, builder, op, *args, form=node.form)):
                made = builder.nodes[-1].name
        made = made or chain.grow(op, names.get(lead.name) if isinstance(lead, Ref) else None)
        if made:
            names[node.name] = last = made
            follow(node.name)
    return last


def _declare(chain: Chain, item: Input, had_backward: bool) -> None:
    """Declare another program's input, with memory of its own and a gradient to suit the chain."""
    if isinstance(item, Scalar):
        chain.builder.declare([item])
        return
    if item.dtype not in chain.builder.scope.dtypes and item.domain is not Domain.INDEX:
        raise Refused
    can_learn = chain.backward and item.dtype.is_float and item.role is Role.ARGUMENT
    learns = can_learn and (item.requires_grad or not had_backward)
    own = replace(item, requires_grad=learns, alias_of=None)
    chain.builder.declare([own], usable=not item.on_cpu)
