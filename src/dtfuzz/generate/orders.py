"""From the coordinator's order to a program."""

from __future__ import annotations

import warnings

from dtfuzz.generate import graphs
from dtfuzz.generate.choices import Seeded
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.mutate import mutate
from dtfuzz.model.messages import Order, Scope
from dtfuzz.model.scope import admits
from dtfuzz.program.graph import Program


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
