"""Mutations of corpus programs. Each rebuilds the program, redrawing the nodes it has broken."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dtfuzz.dtypes import Domain
from dtfuzz.generate import graphs, operands
from dtfuzz.generate.builder import Builder
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.ops import CATALOGUE, FAMILIES
from dtfuzz.program import edit
from dtfuzz.program.graph import Node, Program, Ref, Role, Scalar, Tensor
from dtfuzz.program.scope import Scope

MUTATIONS = 3  # at most, at once: a compilation is too dear to spend on one small change
TRIES = 8
_KEEP_MODES_CHANCE = 0.5


@dataclass
class Draft:
    """A parent on its way to becoming a mutant: what to do at each of its nodes."""

    choices: Choices
    scope: Scope
    program: Program
    donor: Program | None
    redraw: dict[str, str] = field(default_factory=dict)  # node -> the op to draw in its place
    follow: set[str] = field(default_factory=set)  # values that get a new consumer
    splice: bool = False

    def some_node(self) -> Node:
        return self.choices.pick(self.program.nodes)


def change_dtype(draft: Draft) -> None:
    old = draft.choices.pick(draft.program.tensors).dtype
    new = operands.draw_dtype(draft.choices, draft.scope.dtypes)

    def change(t: Tensor) -> Tensor:
        if t.dtype is not old or t.domain is Domain.INDEX:
            return t
        return replace(t, dtype=new, values=tuple(map(new.fit, t.values)))

    draft.program = edit.map_tensors(draft.program, change)


def change_size(draft: Draft) -> None:
    old = draft.choices.pick([n for t in draft.program.tensors for n in t.shape] or [1])
    new = operands.draw_size(draft.choices)

    def change(t: Tensor) -> Tensor:
        shape = tuple(new if size == old else size for size in t.shape)
        return replace(t, shape=shape, limit=new if t.limit == old else t.limit)

    draft.program = edit.map_tensors(draft.program, change)


def change_layouts(draft: Draft) -> None:
    draft.program = edit.map_tensors(
        draft.program, lambda t: replace(t, layout=operands.draw_layout(draft.choices, t.shape))
    )


def change_operands(draft: Draft) -> None:
    node = draft.some_node()
    draft.redraw[node.name] = node.op


def change_op(draft: Draft) -> None:
    node = draft.some_node()
    draft.redraw[node.name] = draft.choices.pick(FAMILIES[CATALOGUE[node.op].family])


def insert_op(draft: Draft) -> None:
    draft.follow.add(
        draft.choices.pick(
            [n.name for n in draft.program.nodes] + [t.name for t in draft.program.tensors]
        )
    )


def splice(draft: Draft) -> None:
    draft.splice = draft.donor is not None


MUTATORS: dict[Callable[[Draft], None], float] = {
    change_dtype: 4,
    change_size: 1.5,
    change_layouts: 0.5,
    change_operands: 2,
    change_op: 2,
    insert_op: 4,
    splice: 2,
}


def mutate(
    choices: Choices, scope: Scope, guide: Guide, parent: Program, donor: Program | None
) -> Program | None:
    for _ in range(TRIES):
        draft = Draft(choices, scope, parent, donor)
        for _ in range(choices.between(1, MUTATIONS)):
            choices.weighted(MUTATORS)(draft)
        header, backward = graphs.draw_modes(choices, scope)
        if set(parent.modes) <= set(scope.modes) and choices.chance(_KEEP_MODES_CHANCE):
            header, backward = (
                replace(parent, inputs=(), nodes=(), outputs=(), earlier=()),
                parent.backward,
            )
        builder = Builder(choices, scope, guide, header, backward)
        last = _rebuild(builder, draft, None)
        if draft.splice and donor is not None:
            _rebuild(builder, Draft(choices, scope, donor, None), last)
        if scope.required and not any(node.op in scope.required for node in builder.nodes):
            builder.grow(choices.pick(scope.required))
        mutant = graphs.finish(builder)
        if mutant is not None and mutant.without_values() != parent.without_values():
            return mutant
    return None


def _rebuild(builder: Builder, draft: Draft, feed: str | None) -> str | None:
    """Add the draft's nodes to the builder, the first of them reading `feed`; return the last."""
    names: dict[str, str] = {}

    def follow(old: str) -> None:
        if old in draft.follow:
            names[old] = builder.grow(lead=names[old]) or names[old]

    for item in draft.program.inputs:
        if isinstance(item, Scalar):
            names[item.name] = builder.adopt_input(item)
        elif item.dtype in builder.scope.dtypes or item.domain is Domain.INDEX:
            can_learn = item.dtype.is_float and item.role is Role.ARGUMENT
            learns = (
                builder.backward
                and can_learn
                and (item.requires_grad or not draft.program.backward)
            )
            fresh = replace(item, requires_grad=learns, alias_of=None)
            names[item.name] = builder.adopt_input(fresh)
            follow(item.name)
    last = None
    for node in draft.program.nodes:
        op = draft.redraw.get(node.name, node.op)
        if op not in builder.scope.ops or builder.is_full:
            continue
        lead = node.args[CATALOGUE[node.op].lead]
        if feed is not None and isinstance(lead, Ref):
            names[lead.name], feed = feed, None
        made = None
        if node.name not in draft.redraw and names.keys() >= set(node.refs):
            made = builder.adopt_node(node.with_refs(lambda ref: Ref(names[ref.name])))
        made = made or builder.grow(op, names.get(lead.name) if isinstance(lead, Ref) else None)
        if made:
            names[node.name] = last = made
            follow(node.name)
    return last
