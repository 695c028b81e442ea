"""Grow a program node by node. A node is valid if eager runs it."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import torch

from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.proposals import ATTEMPTS, Proposer
from dtfuzz.generate.workbench import Proposal, Workbench
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Input, Node, Program
from dtfuzz.program.scope import Scope


class _Rated(NamedTuple):
    proposal: Proposal
    appeal: float
    fusions: int


class Builder(Workbench):
    def __init__(
        self, choices: Choices, scope: Scope, guide: Guide, header: Program, backward: bool
    ) -> None:
        super().__init__(header, backward)
        self.choices, self.scope, self.guide = choices, scope, guide
        self._proposer = Proposer(self, choices, scope)

    def adopt_input(self, item: Input) -> str:
        """Take in another program's input, under a new name."""
        proposal = Proposal()
        name = self.declare(proposal, item).name
        self.commit(proposal)
        return name

    def adopt_node(self, node: Node) -> str | None:
        """Take in a node whose operands are already here, if eager runs it."""
        proposal = Proposal(node=replace(node, name=self.name("t")))
        return self.commit(proposal) if self.runs(proposal) else None

    def grow(self, op: str | None = None, lead: str | None = None) -> str | None:
        """Add a node: the guide's favourite among as many valid ones as it asks for."""
        favourites: list[_Rated] = []
        for _ in range(self.guide.candidates):
            name = op or self.choices.weighted(self.guide.weights)
            attempts = (self._proposer.propose(CATALOGUE[name], lead, n) for n in range(ATTEMPTS))
            valid = islice((p for p in attempts if p and self.runs(p)), self.guide.uses)
            if uses := [self._rated(proposal) for proposal in valid]:
                favourites.append(max(uses, key=lambda u: (u.appeal >= 0, u.appeal + u.fusions)))
        # Fusions do not count between ops: those that need a fresh operand would always lose.
        best = max(favourites, key=lambda use: use.appeal, default=None)
        if best is None or (best.appeal < 0 and op is None):
            return None
        return self.commit(best.proposal)

    def _rated(self, proposal: Proposal) -> _Rated:
        assert proposal.node
        live = self.live | proposal.live
        types = {
            name: (DTYPES[live[name].dtype], tuple(live[name].shape))
            for name in proposal.node.refs
            if isinstance(live[name], torch.Tensor)
        }
        inputs = tuple((self.inputs | proposal.inputs).values())
        context = replace(self.header, inputs=inputs, nodes=(*self.nodes, *proposal.constants))
        appeal = self.guide.appeal(self.choices, context, proposal.node, types, self.backward)
        return _Rated(proposal, appeal, self.guide.fusions(context, proposal.node))
