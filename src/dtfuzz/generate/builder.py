"""Grow a program node by node. A node is valid if eager runs it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import torch

from dtfuzz.generate import operands
from dtfuzz.generate.choices import Choices
from dtfuzz.generate.guide import Guide
from dtfuzz.generate.numbers import draw_number
from dtfuzz.generate.runnable import TORCH_DTYPES, evaluator, own_values, placed
from dtfuzz.model.messages import Scope
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.ops.spec import Op
from dtfuzz.oracle.compare import DTYPES
from dtfuzz.program import source
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import (
    LARGE,
    Domain,
    Form,
    Input,
    Literal,
    Node,
    Operand,
    Program,
    Ref,
    Role,
    Scalar,
    Shape,
    Tensor,
)

MAX_ELEMENTS = 2**17 + 64  # two of the largest inputs joined, and padded
MAX_RANK = 4
MAX_OPS, _OPS_IF_LARGE = 9, 3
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


@dataclass
class Proposal:
    """A node that eager has been asked about, with the new inputs that it needs."""

    inputs: dict[str, Input] = field(default_factory=dict)
    live: dict[str, Any] = field(default_factory=dict)
    constants: list[Node] = field(default_factory=list)  # made for it, to go before it
    node: Node | None = None
    writes: bool = False


class Builder:
    def __init__(
        self, choices: Choices, scope: Scope, guide: Guide, header: Program, backward: bool
    ) -> None:
        """`header` is an empty program that gives the modes."""
        self.choices, self.scope, self.guide = choices, scope, guide
        self.header, self.backward = header, backward
        self.inputs: dict[str, Input] = {}
        self.nodes: list[Node] = []
        self.live: dict[str, Any] = {}  # what each name holds, on plain values
        self.room = MAX_OPS
        self._constructors = {
            op: CATALOGUE[op].weight for op in scope.ops if CATALOGUE[op].family == "constructor"
        }
        self._serial = 0
        self._mutates = False

    def program(self, outputs: tuple[str, ...]) -> Program:
        inputs, nodes = tuple(self.inputs.values()), tuple(self.nodes)
        return replace(self.header, inputs=inputs, nodes=nodes, outputs=outputs)

    @property
    def is_full(self) -> bool:
        """An op on a large tensor is dear to run and judge 64 times, so such graphs stay short."""
        is_large = self.program(()).is_large
        return len(self.nodes) >= (min(self.room, _OPS_IF_LARGE) if is_large else self.room)

    def adopt_input(self, item: Input) -> str:
        """Take in another program's input, under a new name."""
        proposal = Proposal()
        name = self._declare(proposal, item).name
        self._commit(proposal)
        return name

    def adopt_node(self, node: Node) -> str | None:
        """Take in a node whose operands are already here, if eager runs it."""
        proposal = Proposal(node=replace(node, name=self._name("t")))
        return self._commit(proposal) if self._runs(proposal) else None

    def grow(self, op: str | None = None, lead: str | None = None) -> str | None:
        """Add a node: the guide's favourite among as many valid ones as it asks for."""
        valid: list[Proposal] = []
        for _ in range(self.guide.candidates):
            name = op or self.choices.weighted(self.guide.weights)
            attempts = (self._propose(CATALOGUE[name], lead, n) for n in range(ATTEMPTS))
            valid += islice((p for p in attempts if p and self._runs(p)), self.guide.uses)
        if not valid:
            return None
        appeal = [self._appeal(proposal) for proposal in valid]
        if max(appeal) < 0 and op is None:
            return None
        return self._commit(valid[appeal.index(max(appeal))])

    def _appeal(self, proposal: Proposal) -> float:
        assert proposal.node
        live = self.live | proposal.live
        types = {
            name: (DTYPES[live[name].dtype], tuple(live[name].shape))
            for name in proposal.node.refs
            if isinstance(live[name], torch.Tensor)
        }
        inputs = tuple((self.inputs | proposal.inputs).values())
        context = replace(self.header, inputs=inputs, nodes=(*self.nodes, *proposal.constants))
        return self.guide.appeal(self.choices, context, proposal.node, types, self.backward)

    def _name(self, letter: str) -> str:
        self._serial += 1
        return f"{letter}{self._serial}"

    def _commit(self, proposal: Proposal) -> str:
        self.inputs |= proposal.inputs
        self.live |= proposal.live
        self._mutates |= proposal.writes
        if proposal.node is None:
            return ""
        self.nodes += (*proposal.constants, proposal.node)
        return proposal.node.name

    def _runs(self, proposal: Proposal) -> bool:
        node = proposal.node
        assert node
        live = self.live | proposal.live
        args = [live[a.name] if isinstance(a, Ref) else _python(a.value) for a in node.args]
        autocast = TORCH_DTYPES[self.header.autocast] if self.header.autocast else None
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
        versions, shapes = [t._version for t in tensors], [t.shape for t in tensors]
        try:
            with torch.autocast("cpu", autocast, enabled=autocast is not None):
                value = evaluator(source.template(node), len(args))(*args)
        except Exception:
            return False
        proposal.live[node.name] = value
        written = [t for t, version in zip(tensors, versions, strict=True) if t._version != version]
        if any(0 in tensor.stride() for tensor in written):
            return False  # several of its elements are one location
        proposal.writes = bool(written)
        # Reading what is being written has no defined result; resizing an `out=` is deprecated.
        if len(written) > 1 or shapes != [tensor.shape for tensor in tensors]:
            return False
        is_tensor = isinstance(value, torch.Tensor) and value.dtype in DTYPES
        return is_tensor and value.numel() <= MAX_ELEMENTS and value.dim() <= MAX_RANK

    def _propose(self, op: Op, lead: str | None, attempt: int) -> Proposal | None:
        choices, proposal = self.choices, Proposal()
        lead_slot = op.slots[op.lead]
        assert isinstance(lead_slot, spec.Lead)
        may_mutate = op.in_place and not attempt
        form = (
            choices.weighted(_MORE_FORMS if self._mutates else _FORMS) if may_mutate else Form.PLAIN
        )
        if (
            form is Form.IN_PLACE
            and lead is None
            and self.nodes
            and choices.chance(_OVERWRITE_CHANCE)
        ):
            lead = choices.pick(self.nodes[-1].refs)
        # Late attempts start afresh, for an op that takes none of the dtypes at hand.
        first = self._lead(proposal, lead_slot, lead, fresh=attempt >= ATTEMPTS // 2)
        if lead is None and form is Form.PLAIN and op.name not in self._constructors:
            first = self._maybe_constant(proposal, first, _CONSTANT_LEAD_CHANCE) or first
        value = (self.live | proposal.live)[first.name]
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
        proposal.node = Node(self._name("t"), op.name, tuple(args), form)
        return proposal

    def _constant_partner(self, proposal: Proposal, slot: spec.Slot, lead: Ref) -> Ref | None:
        match slot:
            case spec.Other(shape=None | spec.whole, domain=Domain.ANY):
                return self._maybe_constant(proposal, lead, _CONSTANT_PARTNER_CHANCE)
        return None

    def _maybe_constant(self, proposal: Proposal, like: Ref, chance: float) -> Ref | None:
        """A constant made in the graph, mostly with the shape and dtype of `like`."""
        has_room = len(self.nodes) + len(proposal.constants) + 2 <= self.room
        if not (has_room and self._constructors and self.choices.chance(chance)):
            return None
        op = CATALOGUE[self.choices.weighted(self._constructors)]
        model = (self.live | proposal.live)[like.name]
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

        trial.node = Node(self._name("t"), op.name, tuple(map(operand, op.slots)))
        if not self._runs(trial):
            return None
        proposal.inputs, proposal.live = trial.inputs, trial.live
        proposal.constants.append(trial.node)
        return Ref(trial.node.name)

    def _lead(self, proposal: Proposal, slot: spec.Lead, wanted: str | None, fresh: bool) -> Ref:
        choices = self.choices
        fitting = [
            name
            for name, value in self.live.items()
            if self._is_reusable(name) and slot.min_rank <= value.dim() <= slot.max_rank
        ]
        if fitting and slot.domain is Domain.ANY and not fresh:
            if wanted in fitting:
                return Ref(wanted)
            if not choices.chance(_NEW_LEAD_CHANCE):
                newest = choices.chance(_NEWEST_LEAD_CHANCE)
                return Ref(fitting[-1] if newest else choices.pick(fitting))
        dtype = operands.draw_dtype(choices, self.scope.dtypes, self.backward and not fresh)
        shape = operands.draw_shape(choices, slot.min_rank, slot.max_rank)
        if fitting and choices.chance(_NEWEST_LEAD_CHANCE):
            shape = tuple(self.live[fitting[-1]].shape)  # so that the two can be joined later
        return self._tensor(proposal, dtype, shape, slot.domain)

    def _is_reusable(self, name: str) -> bool:
        item = self.inputs.get(name)
        return item is None or (isinstance(item, Tensor) and not item.on_cpu)

    def _fill(
        self, proposal: Proposal, slot: spec.Slot, shape: Shape, dtype: DType, dim: int
    ) -> Operand:
        choices = self.choices
        match slot:
            case spec.Other(shape=None, typed=spec.Typed.ANY) if (
                self.scope.favours_constants and choices.chance(_FAVOURED_CONSTANT_CHANCE)
            ):
                constant = operands.maybe_on_cpu(
                    choices, Tensor("", self._partner_dtype(dtype), ())
                )
                return self._declare(proposal, operands.captured(choices, constant))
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
        return Literal(operands.draw_dtype(choices, self.scope.dtypes))

    def _number(
        self, proposal: Proposal, slot: spec.Num, dtype: DType, folded: bool = False
    ) -> Operand:
        value = draw_number(self.choices, slot, not dtype.is_float, folded)
        chance = _DYNAMIC_ARGUMENT_CHANCE if self.header.dynamic else _ARGUMENT_CHANCE
        if self.choices.chance(chance):
            return self._declare(proposal, Scalar("", value))
        return Literal(value)

    def _partner_dtype(self, lead: DType) -> DType:
        if self.choices.chance(_SAME_DTYPE_CHANCE):
            return lead
        return operands.draw_dtype(self.choices, self.scope.dtypes)

    def _other(
        self, proposal: Proposal, slot: spec.Other, lead: Shape, lead_dtype: DType, dim: int
    ) -> Ref:
        choices = self.choices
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
                for name, value in self.live.items()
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
        choices = self.choices
        layout = operands.draw_layout(choices, shape)
        learns = grad and self.backward and dtype.is_float and choices.chance(_GRAD_CHANCE)
        tensor = Tensor(
            "", dtype, shape, (), layout, requires_grad=learns, domain=domain, limit=limit
        )
        tensor = operands.plain(tensor)
        if partner:
            tensor = operands.maybe_on_cpu(choices, tensor)
            if choices.chance(_CAPTURE_CHANCE if shape else _CAPTURE_0D_CHANCE):
                return self._declare(proposal, operands.captured(choices, tensor))
        if not self.backward and choices.chance(_ALIAS_CHANCE):
            for other in self.inputs.values():
                if isinstance(other, Tensor) and other.role is Role.ARGUMENT and not other.alias_of:
                    return self._declare(proposal, replace(other, alias_of=other.name))
        return self._declare(proposal, tensor)

    def _declare(self, proposal: Proposal, item: Input) -> Ref:
        item = replace(item, name=self._name("x"))
        proposal.inputs[item.name] = item
        if isinstance(item, Scalar):
            proposal.live[item.name] = item.value
        elif item.alias_of is not None:
            proposal.live[item.name] = self.live[item.alias_of].view_as(self.live[item.alias_of])
        else:
            # Other values, a seed's say, might crash eager, and that would cost a whole batch.
            safe = item if item.role is not Role.ARGUMENT else operands.plain(item)
            proposal.live[item.name] = placed(item, own_values(safe), "cpu")
        return Ref(item.name)


def _python(value: object) -> object:
    return TORCH_DTYPES[value] if isinstance(value, DType) else value
