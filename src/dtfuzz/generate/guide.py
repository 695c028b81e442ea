"""How what a campaign has learnt bends the generator: towards the untried, away from known bugs."""

from __future__ import annotations

from collections import defaultdict

from dtfuzz.coverage.cells import cells_of
from dtfuzz.generate.choices import Choices
from dtfuzz.model.finding import Trigger
from dtfuzz.model.messages import Knowledge, Scope
from dtfuzz.model.triggers import Types, matching, plain_op
from dtfuzz.model.verdict import Kind
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Node, Program

# Ops tried for each node, and ways to use each: a try in eager costs a thousandth of compiling.
CANDIDATES, USES = 3, 2
# Known bugs keep a share, since a new one may need the same op.
_AVOID_CHANCE, _AVOID_CHANCE_IF_VALUES_MATTER = 0.9, 0.4
_VALUE_AVOID_CHANCE = 0.9
_COMMON_APPEAL = 0.6
# A long graph spreads the cost of a compilation, but is wasted if it holds a known bug.
_MIN_OPS, _MIN_OPS_IF_BLIND = 6, 2


class Guide:
    def __init__(self, scope: Scope, knowledge: Knowledge | None, target: str = "") -> None:
        """Without knowledge it is blind: every choice depends on the seed alone."""
        self.blind = knowledge is None
        self.candidates, self.uses = (1, 1) if self.blind else (CANDIDATES, USES)
        self.min_ops = _MIN_OPS_IF_BLIND if self.blind else _MIN_OPS
        knowledge = knowledge or Knowledge()
        factors = dict(knowledge.weights)
        self.weights = {op: CATALOGUE[op].weight * factors.get(op, 1) for op in scope.ops}
        self._seen = knowledge.cells
        self._met = {cell.rpartition("|")[0] for cell in knowledge.cells}  # "op|dtype"
        self._triggers: dict[str, list[Trigger]] = defaultdict(list)
        for trigger, _ in knowledge.triggers:
            # The user asked for the required ops, known bugs and all.
            if trigger.target == target and trigger.op not in scope.required:
                self._triggers[trigger.op].append(trigger)

    def appeal(
        self, choices: Choices, program: Program, node: Node, types: Types, backward: bool
    ) -> float:
        """Higher for a node with untried cells; negative for one to leave out."""
        if self.blind:
            return 0
        for trigger in self._known(program, node, types, backward):
            # An unrounded scalar is recognised without another compilation, so it costs little.
            cheap = trigger.values or trigger.kind is Kind.SCALAR_ROUNDING
            if choices.chance(_AVOID_CHANCE_IF_VALUES_MATTER if cheap else _AVOID_CHANCE):
                return -1
        cells = cells_of(program, node, types)
        # A constant is folded and not fused.
        fused = sum(
            other.name in node.refs and CATALOGUE[other.op].family != "constructor"
            for other in program.nodes
        )
        new_dtype = any(cell.rpartition("|")[0] not in self._met for cell in cells)
        # Novelty alone would favour the rare dtypes, although most bugs are in the common ones.
        is_common = any(dtype.is_float or dtype is DType.INT64 for dtype, _ in types.values())
        return len(cells - self._seen) / len(cells) + new_dtype + fused + _COMMON_APPEAL * is_common

    def values_to_avoid(self, choices: Choices, program: Program, types: Types) -> frozenset[str]:
        """The value classes that would only show a known bug in this program again."""
        if self.blind or not choices.chance(_VALUE_AVOID_CHANCE):
            return frozenset()
        known = (self._known(program, node, types, program.backward) for node in program.nodes)
        return frozenset(name for triggers in known for t in triggers for name in t.values)

    def _known(self, program: Program, node: Node, types: Types, backward: bool) -> list[Trigger]:
        return matching(self._triggers.get(plain_op(node), ()), program, node, types, backward)
