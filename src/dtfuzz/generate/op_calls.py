"""Add one call of a catalogue op to a chain, drawing an operand for each of the op's slots.

An operand is an earlier value, a new input, a Python number or a constant made in the graph. The
slots say nothing of dtypes, so many draws are refused by eager, and the caller tries again.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dtfuzz.dtypes import Domain, DType, Number, Shape
from dtfuzz.generate import operands
from dtfuzz.generate.builder import Builder, Refused, Value
from dtfuzz.generate.numbers import draw_number
from dtfuzz.ops import CATALOGUE, FAMILIES, spec
from dtfuzz.ops.spec import Op
from dtfuzz.program.graph import LARGE, Form, Literal, Role, Scalar, Tensor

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


def kills_eager(op: str, args: Sequence[object]) -> bool:
    """torch 2.11 divides by the truncated step of an int64 `arange`, which ends the process."""
    if op != "arange_step":
        return False
    step, dtype = (a.value if isinstance(a, Literal) else a for a in args[2:4])
    return dtype is DType.INT64 and isinstance(step, float) and abs(step) < 1


def add_call(builder: Builder, op: str, *args: object, form: Form = Form.PLAIN) -> Value:
    """Add the call, and refuse it unless it gives one tensor with a defined value."""
    if kills_eager(op, args):
        raise Refused
    result = builder.call(op, *args, form=form)
    node = builder.nodes[-1]
    builder.refuse_overlapping_write(node)
    targets = (value for value in builder.values if value.name == node.written)
    # torch deprecates resizing an `out=` tensor.
    if result.dtype is None or any(target.shape != result.shape for target in targets):
        raise Refused
    return result


class OpCall:
    """One attempt at a call. It may also add constants, while the chain has under `max_ops` ops."""

    def __init__(self, builder: Builder, backward: bool, max_ops: int) -> None:
        self._builder, self._choices, self._scope = builder, builder.choices, builder.scope
        self._backward, self._max_ops = backward, max_ops
        # Inputs that are made for one slot of this call are not offered to the next.
        self._earlier_values, self._earlier_inputs = tuple(builder.values), tuple(builder.inputs)

    def add(self, op: Op, attempt: int) -> Value:
        """Apply `op` to a lead that is drawn. A write favours what the last statement read."""
        choices, nodes, lead_slot = self._choices, self._builder.nodes, op.slots[op.lead]
        assert isinstance(lead_slot, spec.Lead)
        form = Form.PLAIN
        if self._scope.mutates and op.in_place and not attempt:
            form = choices.weighted(_MORE_FORMS if any(n.written for n in nodes) else _FORMS)
        overwrites = form is Form.IN_PLACE and nodes and choices.chance(_OVERWRITE_CHANCE)
        wanted = choices.pick(nodes[-1].refs) if overwrites else None
        # Late attempts start afresh, for an op that takes none of the dtypes at hand.
        first = self._lead(lead_slot, wanted, fresh=attempt >= ATTEMPTS // 2)
        if form is Form.PLAIN and op.family != "constructor":
            first = self._maybe_constant(first, _CONSTANT_LEAD_CHANCE) or first
        dim = -1 if choices.chance(0.5) else choices.below(max(first.rank, 1))
        args = [
            self._constant_partner(slot, first) or self._fill(slot, first, dim) for slot in op.slots
        ]
        if lead_slot.scalar_ok and choices.chance(_SCALAR_FIRST_CHANCE):
            args[op.lead], args[op.lead + 1] = args[op.lead + 1], args[op.lead]
        if form is Form.OUT:
            args.append(self._tensor(self._partner_dtype(first), first.shape, grad=False))
        return add_call(self._builder, op.name, *args, form=form)

    def _lead(self, slot: spec.Lead, wanted: str | None, fresh: bool) -> Value:
        choices = self._choices
        fitting = {
            v.name: v for v in self._earlier_values if slot.min_rank <= v.rank <= slot.max_rank
        }
        values = list(fitting.values())
        if values and slot.domain is Domain.ANY and not fresh:
            if wanted in fitting:
                return fitting[wanted]
            if not choices.chance(_NEW_LEAD_CHANCE):
                return values[-1] if choices.chance(_NEWEST_LEAD_CHANCE) else choices.pick(values)
        dtype = operands.draw_dtype(choices, self._scope.dtypes, self._backward and not fresh)
        shape = operands.draw_shape(choices, slot.min_rank, slot.max_rank)
        if values and choices.chance(_NEWEST_LEAD_CHANCE):
            shape = values[-1].shape  # so that the two can be joined later
        return self._tensor(dtype, shape, slot.domain)

    def _constant_partner(self, slot: spec.Slot, lead: Value) -> Value | None:
        match slot:
            case spec.Other(shape=None | spec.whole, domain=Domain.ANY):
                return self._maybe_constant(lead, _CONSTANT_PARTNER_CHANCE)
        return None

    def _maybe_constant(self, like: Value, chance: float) -> Value | None:
        """A constant made in the graph, mostly with the shape and dtype of `like`."""
        builder = self._builder
        if len(builder.nodes) + 2 > self._max_ops or not self._choices.chance(chance):
            return None
        weights = {n: CATALOGUE[n].weight for n in FAMILIES["constructor"] if self._scope.allows(n)}
        if not weights or builder.held(like)[-1].numel() >= LARGE:
            return None
        op = CATALOGUE[self._choices.weighted(weights)]

        def operand(slot: spec.Slot) -> object:
            if isinstance(slot, spec.AnyDType):
                return self._partner_dtype(like)
            if isinstance(slot, spec.Num):
                return self._number(slot, like, folded=True)
            return self._fill(slot, like, -1)

        is_added = builder.attempt(lambda: add_call(builder, op.name, *map(operand, op.slots)))
        return builder.values[-1] if is_added else None

    def _fill(self, slot: spec.Slot, lead: Value, dim: int) -> object:
        choices = self._choices
        match slot:
            case spec.Lead():
                return lead
            case spec.Other(shape=None, typed=spec.Typed.ANY) if (
                self._scope.favours_constants and choices.chance(_FAVOURED_CONSTANT_CHANCE)
            ):
                constant = operands.maybe_on_cpu(choices, Tensor("", self._partner_dtype(lead), ()))
                return self._declare(operands.captured(choices, constant))
            case spec.Other(scalar_ok=True) if choices.chance(_SCALAR_CHANCE):
                return self._number(spec.NUM, lead)
            case spec.Other():
                return self._other(slot, lead, dim)
            case spec.Num():
                return self._number(slot, lead)
        return operands.draw_option(choices, self._scope.dtypes, slot, lead.shape, dim)

    def _number(self, slot: spec.Num, lead: Value, folded: bool = False) -> Number | Value:
        assert lead.dtype
        value = draw_number(self._choices, slot, not lead.dtype.is_float, folded)
        chance = _DYNAMIC_ARGUMENT_CHANCE if self._builder.header.dynamic else _ARGUMENT_CHANCE
        return self._builder.declare([Scalar("", value)]) if self._choices.chance(chance) else value

    def _partner_dtype(self, lead: Value) -> DType:
        if lead.dtype and self._choices.chance(_SAME_DTYPE_CHANCE):
            return lead.dtype
        return operands.draw_dtype(self._choices, self._scope.dtypes)

    def _other(self, slot: spec.Other, lead: Value, dim: int) -> Value:
        choices = self._choices
        fixed = {spec.Typed.BOOL: DType.BOOL, spec.Typed.INT64: DType.INT64}
        dtype = lead.dtype if slot.typed is spec.Typed.AS_LEAD else fixed.get(slot.typed)
        if slot.shape is None:
            shape = operands.draw_broadcast(choices, lead.shape)
        else:
            sizes = slot.shape(lead.shape, dim)
            shape = tuple(operands.draw_size(choices) if n == spec.FREE else n for n in sizes)
        if slot.domain is Domain.ANY and choices.chance(_REUSE_CHANCE):
            shapes = (shape, lead.shape) if slot.shape is None else (shape,)
            fitting = [
                v for v in self._earlier_values if v.shape in shapes and dtype in (None, v.dtype)
            ]
            if fitting:
                return choices.pick(fitting)
        limit = slot.limit(lead.shape, dim) if slot.limit else 0
        dtype = dtype or self._partner_dtype(lead)
        return self._tensor(dtype, shape, slot.domain, limit, partner=slot.shape is None)

    def _tensor(
        self,
        dtype: DType,
        shape: Shape,
        domain: Domain = Domain.ANY,
        limit: int = 0,
        *,
        partner: bool = False,
        grad: bool = True,
    ) -> Value:
        """A new input. A `partner` is one that broadcasts, and may be a constant of the model."""
        choices = self._choices
        layout = operands.draw_layout(choices, shape)
        learns = grad and self._backward and dtype.is_float and choices.chance(_GRAD_CHANCE)
        tensor = operands.plain(
            Tensor("", dtype, shape, (), layout, requires_grad=learns, domain=domain, limit=limit)
        )
        if partner:
            tensor = operands.maybe_on_cpu(choices, tensor)
            if choices.chance(_CAPTURE_CHANCE if shape else _CAPTURE_0D_CHANCE):
                return self._declare(operands.captured(choices, tensor))
        if not self._backward and choices.chance(_ALIAS_CHANCE):
            for other in self._earlier_inputs:
                if isinstance(other, Tensor) and other.role is Role.ARGUMENT and not other.alias_of:
                    return self._declare(replace(other, alias_of=other.name))
        return self._declare(tensor)

    def _declare(self, tensor: Tensor) -> Value:
        return self._builder.declare([tensor], usable=not tensor.on_cpu)
