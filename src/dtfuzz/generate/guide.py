"""How what a campaign has learnt bends the generator: towards the untried, away from known bugs."""

from __future__ import annotations

from collections import Counter, defaultdict
from copy import copy
from dataclasses import replace

from dtfuzz.coverage.cells import cells_of
from dtfuzz.dtypes import DType
from dtfuzz.generate.choices import Choices
from dtfuzz.ops import CATALOGUE
from dtfuzz.program.graph import Node, Program
from dtfuzz.program.scope import Scope
from dtfuzz.results.finding import Trigger
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.triggers import Types, matching, plain_op
from dtfuzz.results.verdict import Kind

# Ops tried for each node, and ways to use each: a try in eager costs a thousandth of compiling.
CANDIDATES, USES = 2, 3
# Known bugs keep a share, since a new one may need the same op.
_AVOID_CHANCE, _AVOID_CHANCE_IF_VALUES_MATTER = 0.9, 0.4
_VALUE_AVOID_CHANCE = 0.9
_COMMON_APPEAL = 0.6
_FOCUS_ODDS = 2
# Two ops make a new kernel feature only if they fuse, so some graphs are chains of those that do.
# Most bugs need just one op, so chains get this share only as the ops' dtypes have been tried.
_CHAIN_CHANCE = 0.4
_CHAIN_WEIGHT = 0.3  # ops are equals in a chain, except those that are rarer than this
_FUSING = ("activation", "arithmetic", "bitwise", "comparison", "division", "unary")
# An op that has led to known findings in more ways than this will do so in further ways.
_FEW_TRIGGERS, _MIN_SHARE = 3, 0.3


class Guide:
    def __init__(
        self, scope: Scope, knowledge: KnownFindings | None, targets: tuple[str, ...] = ()
    ) -> None:
        """Without knowledge it is blind: every choice depends on the seed alone."""
        self.blind = knowledge is None
        self.candidates, self.uses = (1, 1) if self.blind else (CANDIDATES, USES)
        self.is_chain = False
        knowledge = knowledge or KnownFindings()
        self._seen = knowledge.cells
        self._met = {cell.rpartition("|")[0] for cell in knowledge.cells}  # "op|dtype"
        tried = sum(f"{op}|{dtype}" in self._met for op in scope.ops for dtype in scope.dtypes)
        self._chain_chance = _CHAIN_CHANCE * tried / (len(scope.ops) * len(scope.dtypes))
        self._triggers: dict[str, list[Trigger]] = defaultdict(list)
        for trigger, _ in knowledge.triggers:
            # The user asked for the required ops, known bugs and all.
            if trigger.target in targets and trigger.op not in scope.required:
                anywhere = replace(trigger, target="")
                if anywhere not in self._triggers[trigger.op]:
                    self._triggers[trigger.op].append(anywhere)
        ways = Counter(trigger.op for trigger, _ in knowledge.triggers if trigger.target in targets)
        self._required = {op: 1 / (1 + ways[CATALOGUE[op].same_as or op]) for op in scope.required}
        self.weights = {op: CATALOGUE[op].weight * self._share(op) for op in scope.ops}
        self._chain_weights = {
            op: min(CATALOGUE[op].weight, _CHAIN_WEIGHT) * self._share(op)
            for op in scope.ops
            if CATALOGUE[op].family in _FUSING and not CATALOGUE[op].same_as
        }

    def for_graph(self, choices: Choices) -> Guide:
        if self.blind or not self._chain_weights or not choices.chance(self._chain_chance):
            return self
        chain = copy(self)
        chain.weights, chain.is_chain = self._chain_weights, True
        return chain

    def focused(self, op: str) -> Guide:
        """Most of an `ops` program is then this op, so that one compilation tries many uses."""
        narrow = copy(self)
        narrow.weights = self.weights | {op: _FOCUS_ODDS * sum(self.weights.values())}
        narrow._required = {op: 1.0}
        return narrow

    def required_op(self, choices: Choices) -> str:
        """Of the ops that the user named, those with no known bug yet get the most programs."""
        return (
            choices.pick(list(self._required)) if self.blind else choices.weighted(self._required)
        )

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
        new_dtype = any(cell.rpartition("|")[0] not in self._met for cell in cells)
        # Novelty alone would favour the rare dtypes, although most bugs are in the common ones.
        is_common = any(dtype.is_float or dtype is DType.INT64 for dtype, _ in types.values())
        return len(cells - self._seen) / len(cells) + new_dtype + _COMMON_APPEAL * is_common

    def fusions(self, program: Program, node: Node) -> int:
        """How many results a node reads. A constant is folded, and not fused."""
        makers = (other for other in program.nodes if other.name in node.refs)
        return sum(CATALOGUE[maker.op].family != "constructor" for maker in makers)

    def values_to_avoid(self, choices: Choices, program: Program, types: Types) -> frozenset[str]:
        """The value classes that would only show a known bug in this program again."""
        if self.blind or not choices.chance(_VALUE_AVOID_CHANCE):
            return frozenset()
        known = (self._known(program, node, types, program.backward) for node in program.nodes)
        return frozenset(name for triggers in known for t in triggers for name in t.values)

    def _share(self, op: str) -> float:
        ways = len(self._triggers.get(CATALOGUE[op].same_as or op, ()))
        return max(_MIN_SHARE, _FEW_TRIGGERS / max(ways, _FEW_TRIGGERS))

    def _known(self, program: Program, node: Node, types: Types, backward: bool) -> list[Trigger]:
        return matching(self._triggers.get(plain_op(node), ()), program, node, types, backward)
