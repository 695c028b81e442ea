"""From the coordinator's order to a program."""

from __future__ import annotations

import warnings

from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.mutate import mutate
from dtfuzz.generate.order import Order, graph_seed
from dtfuzz.inputs import runnable, values
from dtfuzz.program.graph import Program
from dtfuzz.program.scope import Scope, admits


def realise(order: Order, scope: Scope, guide: Guide, screen: bool = True) -> Program | None:
    """`screen` refuses a verbatim program that the scope, as a target narrows it, cannot take."""
    if order.verbatim:
        fits = order.parent and (not screen or admits(scope, order.parent))
        return order.parent if fits else None
    choices = Seeded(order.seed)
    with warnings.catch_warnings(action="ignore"):
        program = order.parent and mutate(choices, scope, guide, order.parent, order.donor)
        program = program or graphs.generate(choices, scope, guide)
    return program and graphs.sometimes_rejected(choices, program)


def blind_case(seed: int, index: int, scope: Scope) -> Program | None:
    """A blind campaign's graph, holding the first of its generated input sets."""
    order = Order(graph_seed(seed, index))
    program = realise(order, scope, Guide(scope, None))
    if program is None:
        return None
    with warnings.catch_warnings(action="ignore"):
        return runnable.with_values(program, values.input_sets(program, order.seed)[1])
