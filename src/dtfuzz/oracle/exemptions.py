"""The elements that no envelope can hold, because no draw of roundings finds their legal values."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import identical
from dtfuzz.oracle import masks, positions
from dtfuzz.oracle.allowances import FP32_TINY
from dtfuzz.oracle.batch import Stacked
from dtfuzz.oracle.cases import Effect, Site, SpecialCase
from dtfuzz.oracle.library import Attention

_SCATTERED_INTEGER = 16  # samples this far apart cannot be trusted to hit every value between
_SCATTERED_FLOAT = 0.1  # likewise, as a share of the value
_READS_SIGN = {"signbit": "self", "copysign": "other"}
_HINGE_GRADIENTS = ("multi_margin_loss_backward", "multilabel_margin_loss_backward")
_HINGE_ULPS = 4  # of the largest score, for the roundings of `margin - a + b`


def _not_finite(values: Tensor) -> Tensor:
    return ~values.isfinite()


def _without_derivative(at: Site) -> Tensor:
    """A pointwise op that merely selects from its incoming gradient must ignore the rest of it."""
    names = at.plan.operand_names
    if at.plan.bound.pointwise:
        names = [name for name in names if name != "grad_output"]
    return at.reached_by(_not_finite, *names)


def _attends_to_infinity(at: Site) -> Tensor:
    """Minus infinity in a mask is what masks are made of."""
    operands = [name for name in at.plan.operand_names if not name.startswith("attn_")]
    return at.reached_by(_not_finite, *operands) | at.reached_by(lambda t: ~(t < torch.inf))


def _flushed_inside(at: Site) -> Tensor:
    subnormal = at.reached_by(lambda t: (t != 0) & (t.double().abs() < at.plan.limits.tiny))
    return subnormal & (at.plan.bound.compound | (at.value == 0))


def _scaled_up(at: Site) -> Tensor:
    size = at.value.abs().masked_fill(at.value == 0, torch.inf)
    scales = (at.operand(name) for name in at.plan.operand_names)
    reach = sum(scale.double().abs().nan_to_num(0, 0, 0) for scale in scales)
    return size < FP32_TINY * reach


def _fp16_or_fp32_overflow(at: Site) -> Tensor:
    return at.terms > min(at.plan.bound.ceiling, at.plan.limits.max / at.plan.length)


def _powers_overflow(at: Site) -> Tensor:
    largest = (at.plan.limits.max / at.plan.length) ** (1 / at.plan.bound.power) / 2
    return at.reached_by(lambda t: t.isfinite() & (t.double().abs() > largest))


def _on_a_hinge(at: Site) -> Tensor:
    """Where the gradient jumps when the scores of the classes are tilted by a few ulps."""
    scores = at.args["self"].rows
    if scores.dim() == 1:  # a lone score has no other to be compared with
        return torch.tensor(False)
    size = scores.abs().nan_to_num(0, 0, 0).amax(-1, keepdim=True) + at.plan.limits.tiny
    tilt = size * torch.arange(scores.size(-1)) * _HINGE_ULPS * at.plan.limits.eps
    up, down = (at.evaluate(at.args | {"self": Stacked(scores + t)})[0] for t in (tilt, -tilt))
    return ~identical(up, down)


def _shifts_too_far(at: Site) -> Tensor:
    assert at.plan.dtype is not None
    return masks.shifts_too_far(at.operand("other"), at.plan.dtype)


def _product_overflows(at: Site) -> Tensor | None:
    """Other ops also have poles, and what is returned of them is held to its infinity."""
    if at.plan.name == "mul" or (at.plan.name == "pow" and at.plan.args.get("exponent") == 2):
        return at.value.isinf() & ~at.reached_by(_not_finite)
    return None if at.is_claimed else at.value.isinf() & at.unrounded.isfinite()


EXEMPTIONS = (
    SpecialCase(
        "rounded weights",
        "Resampling integers rounds its weights, each kernel in its own way.",
        Effect.WIDE,
        lambda op: op.name.startswith("upsample_bi") and not op.is_float,
        lambda at: torch.tensor(True),
    ),
    SpecialCase(
        "zero weights",
        "One kernel multiplies infinity by the zeros of padding or weights, another skips them.",
        Effect.WIDE,
        lambda op: op.is_padded or (op.name.startswith("upsample") and not op.bound.local),
        lambda at: at.reached_by(_not_finite),
    ),
    SpecialCase(
        "no derivative",
        "NaN and infinity have no derivative: eager's own vector and scalar loops disagree there.",
        Effect.WIDE,
        lambda op: op.name.endswith("_backward") and not (op.bound.local or op.bound.reference),
        _without_derivative,
    ),
    SpecialCase(
        "masked gradient",
        "One formula multiplies an infinite incoming gradient by zero, and another masks it.",
        Effect.WIDE,
        lambda op: op.bound.compound and "grad_output" in op.args,
        lambda at: at.reached_by(_not_finite, "grad_output"),
    ),
    SpecialCase(
        "infinite scalar",
        "One formula multiplies an infinite scalar by zero, and another has branched away from it.",
        Effect.WIDE,
        lambda op: op.bound.compound and op.bound.ulps and any(map(math.isinf, op.numbers)),
        lambda at: at.reached_by(lambda values: values == 0),
    ),
    SpecialCase(
        "fp16 step meets infinity",
        "A step of a formula that is kept in fp16 may underflow, and then meet an infinity.",
        Effect.WIDE,
        lambda op: op.dtype is torch.float16 and op.bound.compound and op.calls_library,
        lambda at: at.reached_by(torch.isinf) & at.value.isinf(),
    ),
    SpecialCase(
        "subnormal operand",
        "A library call may flush a subnormal, which the rest of a formula then scales up.",
        Effect.WIDE,
        lambda op: op.bound.pointwise and op.calls_library,
        _flushed_inside,
    ),
    SpecialCase(
        "overflow inside",
        "No finite result from finite operands is an overflow that another formula may avoid.",
        Effect.WIDE,
        lambda op: op.bound.compound and not op.bound.pointwise,
        lambda at: (
            lost & ~at.reached_by(_not_finite) if (lost := ~at.value.isfinite()).any() else None
        ),
    ),
    SpecialCase(
        "overflow by order",
        "Whether a partial sum or product overflows depends on the order of terms, and on FMA.",
        Effect.WIDE,
        lambda op: op.is_float and op.bound.terms and not (op.bound.pointwise and op.calls_library),
        _fp16_or_fp32_overflow,
    ),
    SpecialCase(
        "overflow in a gradient",
        "Another formula for a gradient need not overflow where eager's does.",
        Effect.WIDE,
        lambda op: op.is_float and op.step.backward,
        lambda at: at.unrounded.isfinite() & at.value.isinf(),
    ),
    SpecialCase(
        "overflow in a fused product",
        "The product inside an accelerator's FMA does not overflow.",
        Effect.WIDE,
        lambda op: op.is_float and op.on_accelerator and op.may_end_in_product,
        _product_overflows,
    ),
    SpecialCase(
        "overflow of powers",
        "The CPU sums a norm's powers in fp64. In fp32, the simulated device's eager may overflow.",
        Effect.WIDE,
        lambda op: op.is_simulated and op.is_float and op.bound.power,
        _powers_overflow,
    ),
    SpecialCase(
        "infinite statistic",
        "With an infinity among its values, a running mean gives NaN where two passes need not.",
        Effect.WIDE,
        lambda op: op.is_float and op.bound.power,
        lambda at: at.reached_by(torch.isinf),
    ),
    SpecialCase(
        "attention on infinity",
        "One attention kernel multiplies NaN and infinity by a weight of zero, another skips them.",
        Effect.WIDE,
        lambda op: isinstance(op.bound.reference, Attention),
        _attends_to_infinity,
    ),
    SpecialCase(
        "next to zero",
        "Triton builds CUDA's maths library without subnormals: after zero comes the least normal.",
        Effect.WIDE,
        lambda op: op.may_flush and op.name == "nextafter",
        lambda at: at.reached_by(lambda values: values.abs() < FP32_TINY),
    ),
    SpecialCase(
        "flushed step",
        "An operand may scale up a step that an accelerator flushed, as in `x * sigmoid(x)`.",
        Effect.WIDE,
        lambda op: op.may_flush and op.bound.compound and op.bound.pointwise and op.calls_library,
        _scaled_up,
    ),
    SpecialCase(
        "flushed power of two",
        "An accelerator's `ldexp` multiplies by a power of two, which it may have flushed.",
        Effect.WIDE,
        lambda op: op.may_flush and op.name == "ldexp",
        lambda at: at.operand("other") < math.log2(FP32_TINY),
    ),
    SpecialCase(
        "chance equality",
        "Where rounding can put either operand on top it can make them equal, though no draw does.",
        Effect.WIDE,
        lambda op: op.name in ("eq", "ne"),
        lambda at: at.varies(at.operand("self") > at.operand("other")) if at.careful else None,
    ),
    SpecialCase(
        "chance whole exponent",
        "A negative base has a power only where the exponent is whole, which no draw may hit.",
        Effect.WIDE,
        lambda op: op.name == "pow" and "exponent" in op.operand_names,
        lambda at: at.varies(at.operand("exponent").double().floor()) & (at.operand("self") < 0),
    ),
    SpecialCase(
        "chance order",
        "Positions do not lie between one another: if draws give two, a third may be legal.",
        Effect.WIDE,
        lambda op: positions.gives_positions(op.step),
        lambda at: at.varies(at.value) if at.careful and not at.value.is_floating_point() else None,
    ),
    SpecialCase(
        "scattered integers",
        "Integers that draws leave far apart may have wrapped around anywhere.",
        Effect.WIDE,
        lambda op: any(out and not out.dtype.is_floating_point for out in op.step.outs[:1]),
        lambda at: at.varies(at.value, by=_SCATTERED_INTEGER) if at.careful else None,
    ),
    SpecialCase(
        "many periods",
        "The last bit of a large operand takes a periodic function anywhere in its range.",
        Effect.WIDE,
        lambda op: op.is_float and op.bound.periodic,
        lambda at: at.varies(at.value, share=_SCATTERED_FLOAT) if at.careful else None,
    ),
    SpecialCase(
        "uninitialised",
        "The contents of an `empty` tensor are whatever its memory held.",
        Effect.UNDEFINED,
        lambda op: op.step.leaves_uninitialised,
        lambda at: torch.tensor(True),
    ),
    SpecialCase(
        "sign of NaN",
        "No op promises the sign of a NaN.",
        Effect.UNDEFINED,
        lambda op: op.name in _READS_SIGN,
        lambda at: at.operand(_READS_SIGN[at.plan.name]).isnan(),
    ),
    SpecialCase(
        "computed hinge",
        "A margin loss has no derivative exactly on its hinge, and formulas take either side's.",
        Effect.UNDEFINED,
        lambda op: op.name in _HINGE_GRADIENTS and op.args.get("p", 1) == 1,
        _on_a_hinge,
    ),
    SpecialCase(
        "shift too far",
        "A shift by a negative count, or by the width of its type or more, is undefined.",
        Effect.UNDEFINED,
        lambda op: op.name in masks.SHIFTS,
        _shifts_too_far,
    ),
    SpecialCase(
        "tied positions",
        "Which of several equal values an op points at is open, unless it promises the first.",
        Effect.UNDEFINED,
        lambda op: positions.chooses_positions(op.step),
        positions.ties,
    ),
    SpecialCase(
        "written twice",
        "Which value stays where a scatter writes one element twice is open.",
        Effect.UNDEFINED,
        positions.may_collide,
        positions.collisions,
    ),
)
