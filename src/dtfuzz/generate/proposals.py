"""Draw the operands for one use of an op."""

from __future__ import annotations

from dataclasses import replace

from dtfuzz.dtypes import Domain, DType, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.numbers import draw_number
from dtfuzz.generate.workbench import Proposal, Workbench
from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.ops.spec import Op
from dtfuzz.program.graph import LARGE, Form, Literal, Node, Operand, Ref, Role, Scalar, Tensor
from dtfuzz.program.scope import Scope

ATTEMPTS = 12  # draws of operands before an op is given up; most rejections are for a dtype
_NEW_LEAD_CHANCE = 0.12
_NEWEST_LEAD_CHANCE = 0.7  # chains fuse, and fusion is where dtypes go wrong
_REUSE_CHANCE = 0.35
_SCALAR_CHANCE = 0.5
_SCALAR_FIRST_CHANCE = 0.25
_SAME_DTYPE_CHANCE = 0.55
_CAPTURE_CHANCE, _CAPTURE_0D_CHANCE = 0.05, 0.4
_ARGUMENT_CHANCE, _DYNAMIC_ARGUMENT_CHANCE = 0.08, 0.5
_FAVOURED_CONSTANT_CHANCE = 0.55
# The compiler folds what it knows the value of, with code that no other operand reaches.
_CONSTANT_LEAD_CHANCE, _CONSTANT_PARTNER_CHANCE = 0.05, 0.14
_ALIAS_CHANCE = 0.015
_GRAD_CHANCE = 0.85
_FORMS = {Form.PLAIN: 40, Form.IN_PLACE: 3, Form.OUT: 1}
# Mutations go wrong by being reordered, against each other or against an earlier read.
_MORE_FORMS = {Form.PLAIN: 8, Form.IN_PLACE: 7, Form.OUT: 1}
_OVERWRITE_CHANCE = 0.7


class Proposer:
    def __init__(self, bench: Workbench, choices: Choices, scope: Scope) -> None:
        self._bench, self._choices, self._scope = bench, choices, scope
        self._constructors = {
            op: CATALOGUE[op].weight for op in scope.ops if CATALOGUE[op].family == "constructor"
        }

    def propose(self, op: Op, lead: str | None, attempt: int) -> Proposal | None:
        choices, proposal = self._choices, Proposal()
        lead_slot = op.slots[op.lead]
        assert isinstance(lead_slot, spec.Lead)
        may_mutate = self._scope.mutates and op.in_place and not attempt
        forms = _MORE_FORMS if self._bench.mutates else _FORMS
        form = choices.weighted(forms) if may_mutate else Form.PLAIN
        if (
            form is Form.IN_PLACE
            and lead is None
            and self._bench.nodes
            and choices.chance(_OVERWRITE_CHANCE)
        ):
            lead = choices.pick(self._bench.nodes[-1].refs)
        # Late attempts start afresh, for an op that takes none of the dtypes at hand.
        first = self._lead(proposal, lead_slot, lead, fresh=attempt >= ATTEMPTS // 2)
        if lead is None and form is Form.PLAIN and op.name not in self._constructors:
            first = self._maybe_constant(proposal, first, _CONSTANT_LEAD_CHANCE) or first
        value = (self._bench.live | proposal.live)[first.name]
        shape, dtype = tuple(value.shape), DTYPES[value.dtype]
        dim = -1 if choices.chance(0.5) else choices.below(max(len(shape), 1))
        try:
            args = [
                first
                if slot is lead_slot
                else self._constant_partner(proposal, slot, first)
                or self._fill(proposal, slot, shape, dtype, dim)
                for slot in op.slots
            ]
        except (IndexError, ValueError):
            return None  # the lead's shape leaves this slot nothing to choose from
        after = op.lead + 1
        if lead_slot.scalar_ok and choices.chance(_SCALAR_FIRST_CHANCE):
            args[op.lead], args[after] = args[after], args[op.lead]
        if form is Form.OUT:
            args.append(self._tensor(proposal, self._partner_dtype(dtype), shape, grad=False))
        proposal.node = Node(self._bench.name("t"), op.name, tuple(args), form)
        return proposal

    def _constant_partner(self, proposal: Proposal, slot: spec.Slot, lead: Ref) -> Ref | None:
        match slot:
            case spec.Other(shape=None | spec.whole, domain=Domain.ANY):
                return self._maybe_constant(proposal, lead, _CONSTANT_PARTNER_CHANCE)
        return None

    def _maybe_constant(self, proposal: Proposal, like: Ref, chance: float) -> Ref | None:
        """A constant made in the graph, mostly with the shape and dtype of `like`."""
        has_room = len(self._bench.nodes) + len(proposal.constants) + 2 <= self._bench.room
        if not (has_room and self._constructors and self._choices.chance(chance)):
            return None
        op = CATALOGUE[self._choices.weighted(self._constructors)]
        model = (self._bench.live | proposal.live)[like.name]
        if model.numel() >= LARGE:
            return None
        shape, dtype = tuple(model.shape), DTYPES[model.dtype]
        trial = Proposal(dict(proposal.inputs), dict(proposal.live))

        def operand(slot: spec.Slot) -> Operand:
            if isinstance(slot, spec.AnyDType):
                return Literal(self._partner_dtype(dtype))
            if isinstance(slot, spec.Num):
                return self._number(trial, slot, dtype, folded=True)
            return (
                like if isinstance(slot, spec.Lead) else self._fill(trial, slot, shape, dtype, -1)
            )

        trial.node = Node(self._bench.name("t"), op.name, tuple(map(operand, op.slots)))
        if not self._bench.runs(trial):
            return None
        proposal.inputs, proposal.live = trial.inputs, trial.live
        proposal.constants.append(trial.node)
        return Ref(trial.node.name)

    def _lead(self, proposal: Proposal, slot: spec.Lead, wanted: str | None, fresh: bool) -> Ref:
        choices = self._choices
        fitting = [
            name
            for name, value in self._bench.live.items()
            if self._is_reusable(name) and slot.min_rank <= value.dim() <= slot.max_rank
        ]
        if fitting and slot.domain is Domain.ANY and not fresh:
            if wanted in fitting:
                return Ref(wanted)
            if not choices.chance(_NEW_LEAD_CHANCE):
                newest = choices.chance(_NEWEST_LEAD_CHANCE)
                return Ref(fitting[-1] if newest else choices.pick(fitting))
        dtype = operands.draw_dtype(choices, self._scope.dtypes, self._bench.backward and not fresh)
        shape = operands.draw_shape(choices, slot.min_rank, slot.max_rank)
        if fitting and choices.chance(_NEWEST_LEAD_CHANCE):
            shape = tuple(
                self._bench.live[fitting[-1]].shape
            )  # so that the two can be joined later
        return self._tensor(proposal, dtype, shape, slot.domain)

    def _is_reusable(self, name: str) -> bool:
        item = self._bench.inputs.get(name)
        return item is None or (isinstance(item, Tensor) and not item.on_cpu)

    def _fill(
        self, proposal: Proposal, slot: spec.Slot, shape: Shape, dtype: DType, dim: int
    ) -> Operand:
        choices = self._choices
        match slot:
            case spec.Other(shape=None, typed=spec.Typed.ANY) if (
                self._scope.favours_constants and choices.chance(_FAVOURED_CONSTANT_CHANCE)
            ):
                constant = operands.maybe_on_cpu(
                    choices, Tensor("", self._partner_dtype(dtype), ())
                )
                return self._bench.declare(proposal, operands.captured(choices, constant))
            case spec.Other(scalar_ok=True) if choices.chance(_SCALAR_CHANCE):
                return self._number(proposal, spec.NUM, dtype)
            case spec.Other():
                return self._other(proposal, slot, shape, dtype, dim)
            case spec.Num():
                return self._number(proposal, slot, dtype)
            case spec.Dim():
                return Literal(dim)
            case spec.Choice():
                return Literal(choices.pick(slot.values))
            case spec.Derived():
                return Literal(choices.pick(slot.options(shape, dim)))
        return Literal(operands.draw_dtype(choices, self._scope.dtypes))

    def _number(
        self, proposal: Proposal, slot: spec.Num, dtype: DType, folded: bool = False
    ) -> Operand:
        value = draw_number(self._choices, slot, not dtype.is_float, folded)
        chance = _DYNAMIC_ARGUMENT_CHANCE if self._bench.header.dynamic else _ARGUMENT_CHANCE
        if self._choices.chance(chance):
            return self._bench.declare(proposal, Scalar("", value))
        return Literal(value)

    def _partner_dtype(self, lead: DType) -> DType:
        if self._choices.chance(_SAME_DTYPE_CHANCE):
            return lead
        return operands.draw_dtype(self._choices, self._scope.dtypes)

    def _other(
        self, proposal: Proposal, slot: spec.Other, lead: Shape, lead_dtype: DType, dim: int
    ) -> Ref:
        choices = self._choices
        fixed = {spec.Typed.AS_LEAD: lead_dtype, spec.Typed.BOOL: DType.BOOL}
        dtype = (fixed | {spec.Typed.INT64: DType.INT64}).get(slot.typed)
        if slot.shape is None:
            shape = operands.draw_broadcast(choices, lead)
        else:
            sizes = slot.shape(lead, dim)
            shape = tuple(operands.draw_size(choices) if n == spec.FREE else n for n in sizes)
        if slot.domain is Domain.ANY and choices.chance(_REUSE_CHANCE):
            fitting = [
                name
                for name, value in self._bench.live.items()
                if self._is_reusable(name)
                and (value.shape == shape or (slot.shape is None and value.shape == lead))
                and dtype in (None, DTYPES[value.dtype])
            ]
            if fitting:
                return Ref(choices.pick(fitting))
        limit = slot.limit(lead, dim) if slot.limit else 0
        dtype = dtype or self._partner_dtype(lead_dtype)
        return self._tensor(proposal, dtype, shape, slot.domain, limit, partner=slot.shape is None)

    def _tensor(
        self,
        proposal: Proposal,
        dtype: DType,
        shape: Shape,
        domain: Domain = Domain.ANY,
        limit: int = 0,
        *,
        partner: bool = False,
        grad: bool = True,
    ) -> Ref:
        choices = self._choices
        layout = operands.draw_layout(choices, shape)
        learns = grad and self._bench.backward and dtype.is_float and choices.chance(_GRAD_CHANCE)
        tensor = Tensor(
            "", dtype, shape, (), layout, requires_grad=learns, domain=domain, limit=limit
        )
        tensor = operands.plain(tensor)
        if partner:
            tensor = operands.maybe_on_cpu(choices, tensor)
            if choices.chance(_CAPTURE_CHANCE if shape else _CAPTURE_0D_CHANCE):
                return self._bench.declare(proposal, operands.captured(choices, tensor))
        if not self._bench.backward and choices.chance(_ALIAS_CHANCE):
            for other in self._bench.inputs.values():
                if isinstance(other, Tensor) and other.role is Role.ARGUMENT and not other.alias_of:
                    return self._bench.declare(proposal, replace(other, alias_of=other.name))
        return self._bench.declare(proposal, tensor)
