"""The errors that a correct kernel may make, each drawn at random in a replay."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle.batch import aligned, map_stacked
from dtfuzz.oracle.bounds import BASIC_ULPS, DIVIDE_ULPS, INNER_ULPS
from dtfuzz.oracle.cases import Effect, Site, SpecialCase
from dtfuzz.oracle.library import PRODUCTS
from dtfuzz.oracle.plan import Plan, half_eps
from dtfuzz.oracle.rules import RARE, per_row
from dtfuzz.oracle.tape import views_in

FP32_TINY = torch.finfo(torch.float32).tiny
_STORED_STEP = 1 / 4  # of eps; once widened, it covers a step of a formula kept in 16 bits
_EAGER_SLACK = 16  # on fp32 and fp64 bounds: eager is blamed only for a gross error
_EAGER_INNER_SLACK = 4  # on the 16-bit roundings inside a compound kernel, likewise


def _relative_error(at: Site, growth: float) -> float:
    """The op's bound, as a share of the size of a result. `growth` is what its many terms add."""
    plan, bound = at.plan, at.plan.bound
    limits = torch.finfo(torch.float32) if bound.fp32_constants else plan.limits
    error = (bound.ulps + growth) * limits.eps
    if not at.rules.judging_eager:
        return error
    if not bound.compound:
        return _EAGER_SLACK * error + (INNER_ULPS + growth) * half_eps(plan.dtype)
    # A step of its formula may stay in the dtype of one operand.
    coarse = half_eps(plan.dtype, *(operand.dtype for operand in plan.operands))
    return _EAGER_SLACK * error + (INNER_ULPS * _EAGER_INNER_SLACK + growth) * coarse


def _own_error(at: Site) -> Tensor:
    """A chain of n equal terms rounds the same way each time, and so drifts by n / 2 ulps.

    Where terms cancel, their roundings do too, and add up only as the root of n does. Long runs of
    equal terms that cancel at the end lie between the two.
    """
    chain = at.plan.chain
    scatter = min(chain / 2, max(2 * math.sqrt(chain), chain / 32))
    error = at.value.abs() * _relative_error(at, chain / 2)
    error = error + at.terms * _relative_error(at, scatter)
    is_ieee = at.plan.bound.ulps <= BASIC_ULPS and at.plan.dtype is not torch.float64
    return error * (at.value.float() != at.value) if is_ieee else error


def _underflow(at: Site) -> Tensor:
    plan, bound = at.plan, at.plan.bound
    floor: float = plan.limits.tiny
    if (
        bound.compound and bound.pointwise
    ):  # its scalars scale the step up, as in `a * expm1(x / a)`
        sizes = [abs(n) for n in plan.numbers if math.isfinite(n) and n]
        floor *= max([1.0, *sizes, *(1 / size for size in sizes)])
    # In fp64 there is no wider reference to say that a zero has underflowed.
    return ((at.size != 0) | (bound.compound and plan.dtype is torch.float64)).double() * floor


def _tiny_powers(at: Site) -> Tensor:
    """A norm whose powers cannot be held at all is lost, which only eager's own loss excuses."""
    limits, root = at.plan.limits, 1 / at.plan.bound.power
    least = 0 if at.plan.may_flush else (limits.tiny * limits.eps) ** root
    floor: float = limits.tiny**root
    return (at.size > least).double() * floor


def _cut_short(at: Site) -> Tensor:
    """A move of +1 is what truncation does; rounding to nearest does less."""
    dropped = 52 - (at.plan.step.precision.operand_bits or 0)
    cut = (at.value.view(torch.int64) >> dropped << dropped).view(torch.float64)
    moves = at.moves().masked_fill(per_row(at.rows.truncates, at.value), 1)
    return at.value + (cut - at.value).nan_to_num(0, 0, 0) * moves


def _stored_sums(at: Site) -> Tensor:
    """The roundings of partial sums add up as squares do, and so do the terms in those sums."""
    squares = map_stacked(at.args, lambda t: t.double().nan_to_num(0, 0, 0).square())
    given = {name: float(at.args[name]) for name in ("alpha", "beta") if name in at.args}
    scales = {name: scale * scale for name, scale in given.items()}  # `**` raises on overflow
    size = at.evaluate(squares | scales)[at.plan.step.outs.index(at.window)].sqrt()
    # A tensor core adds 16 terms at once to an accumulator.
    roundings = at.plan.length / 16 if at.plan.step.precision.accumulator else 1
    return size * half_eps(at.plan.dtype) * math.sqrt(max(1, roundings)) / 2


def _stores_sums(op: Plan) -> bool:
    has_addend = op.args.get("bias") is not None or op.name.startswith(("add", "badd"))
    allowed = op.step.precision.partial_sums or op.step.precision.accumulator
    return op.name in PRODUCTS and op.dtype in HALVES and (has_addend or allowed)


def _stored_step(at: Site) -> Tensor:
    size = at.size if at.plan.bound.stores_terms else at.value.abs()
    return size * _STORED_STEP * half_eps(at.plan.dtype)


def _read_again(at: Site) -> Tensor | None:
    if (half := at.memory.unsettled_dtype(at.window)) is None:
        return None
    stored = at.memory.read(at.window)
    gap = (stored - stored.to(half)).abs().nan_to_num(0, 0, 0)
    return torch.where(gap > 0, at.value + gap * at.moves(), at.value)


def _mixed_mean(at: Site) -> Tensor | None:
    eps = half_eps(*map(at.memory.unsettled_dtype, at.plan.operands))
    return at.size * _STORED_STEP * eps if eps else None


def _one_use_fused(at: Site) -> Tensor | None:
    """Only equal operands need this: any others have had errors of their own added."""
    met = [
        other for other in at.earlier if at.plan.bound.pointwise or other.shape == at.value.shape
    ]
    if not met or not any(map(at.memory.may_be_product, at.plan.operands)):
        return None
    is_twin = torch.stack([_meets_its_equal(at.value, other) for other in met]).any(0)
    return torch.where(is_twin, at.value * (1 + at.plan.limits.eps * at.moves()), at.value)


def _meets_its_equal(values: Tensor, other: Tensor) -> Tensor:
    """An element that is broadcast, as a row's maximum is, meets many."""
    own, other = (aligned(t.abs(), max(values.dim(), other.dim())) for t in (values, other))
    return (own == other).sum_to_size(own.shape).reshape(values.shape) > 0


def _truncated_quotient(at: Site) -> Tensor:
    """A whole quotient is exact, unless the divisor is a scalar whose reciprocal is rounded."""
    dividend, divisor = (at.operand(name).double() for name in ("self", "other"))
    quotient = dividend / divisor
    is_scalar = all(not view.shape for view in views_in(at.plan.args["other"]))
    is_inexact = (quotient != quotient.trunc()) | (is_scalar & (divisor.frexp()[0].abs() != 0.5))
    error = quotient.abs() * DIVIDE_ULPS * at.plan.limits.eps
    # A row that has rounded a scalar or the quotient to 16 bits has another quotient than this.
    is_near = ((quotient - error).trunc() <= at.value) & (at.value <= (quotient + error).trunc())
    moved = (quotient + error * at.moves()).trunc()
    return torch.where(is_inexact & is_near & at.sometimes(0.5), moved, at.value)


def _flushed(at: Site) -> Tensor:
    return torch.where((at.value.abs() < FP32_TINY) & at.sometimes(0.5), at.value * 0, at.value)


def _either_zero(at: Site) -> Tensor | None:
    if not (is_zero := at.value == 0).any():
        return None
    zeros = torch.where(at.sometimes(2 * RARE), -at.value, at.value)
    # All of one sign, or a new mix: a sum of their reciprocals tells these apart.
    zeros = torch.where(at.sometimes(RARE), zeros.copysign(at.moves()), zeros)
    return torch.where(is_zero, zeros, at.value)


ALLOWANCES = (
    SpecialCase(
        "read twice",
        "A looped reduction may read a 16-bit value rounded in one pass and unrounded in the next.",
        Effect.OPERAND,
        lambda op: op.bound.conditioned and not op.bound.pointwise,
        _read_again,
    ),
    SpecialCase(
        "flushed operand",
        "An accelerator may take a subnormal fp32 or bf16 operand for zero.",
        Effect.OPERAND,
        lambda op: op.may_flush,
        _flushed,
    ),
    SpecialCase(
        "one use fused",
        "Of `t - t`, an accelerator's FMA leaves the rounding error of the product that made `t`.",
        Effect.OPERAND,
        lambda op: op.on_accelerator and op.bound.ulps,
        _one_use_fused,
    ),
    SpecialCase(
        "conditioning",
        "Near a zero or a pole, a good formula is right only for an input a few ulps away.",
        Effect.OPERAND,
        lambda op: op.bound.conditioned,
        lambda at: at.value * (1 + _relative_error(at, at.plan.chain**0.5) * at.moves()),
    ),
    SpecialCase(
        "TF32",
        "Where the user's flags allow it, a product sees only the first bits of fp32 operands.",
        Effect.OPERAND,
        lambda op: op.step.precision.operand_bits,
        _cut_short,
    ),
    SpecialCase(
        "own error",
        "An op may be off by its bound, but an IEEE add or multiply is exact where it can be.",
        Effect.ERROR,
        lambda op: op.bound.ulps,
        _own_error,
    ),
    SpecialCase(
        "16-bit partial results",
        "Scans and atomic adds keep each partial result in the result's own dtype.",
        Effect.ERROR,
        lambda op: op.bound.rounds_inside and op.dtype in HALVES,
        lambda at: at.size * half_eps(at.plan.dtype) * (INNER_ULPS + (at.plan.chain / 2) ** 0.5),
    ),
    SpecialCase(
        "stored step",
        "A compiler may store a step of a 16-bit formula, such as the sigmoid of `glu`.",
        Effect.ERROR,
        lambda op: op.bound.ulps and op.bound.compound and op.dtype in HALVES,
        _stored_step,
    ),
    SpecialCase(
        "stored sums",
        "A 16-bit product may be stored before its bias is added or, if flags allow, in parts.",
        Effect.ERROR,
        _stores_sums,
        _stored_sums,
    ),
    SpecialCase(
        "tiny powers",
        "The powers in a norm may be subnormal, and so have few bits left.",
        Effect.ERROR,
        lambda op: op.bound.power,
        _tiny_powers,
    ),
    SpecialCase(
        "mixed mean",
        "A norm may subtract the mean of unrounded values from rounded ones.",
        Effect.ERROR,
        lambda op: op.bound.power,
        _mixed_mean,
    ),
    SpecialCase(
        "underflow",
        "Maths libraries need not keep a subnormal result, nor formulas a subnormal step.",
        Effect.ERROR,
        lambda op: op.bound.ulps > BASIC_ULPS,
        _underflow,
    ),
    SpecialCase(
        "cancels to zero",
        "A result within its error of zero may be exactly zero, which no random move would hit.",
        Effect.RESULT,
        lambda op: op.bound.ulps,
        lambda at: at.value.masked_fill(at.sometimes(RARE) & (at.value.abs() < at.error), 0),
    ),
    SpecialCase(
        "truncated quotient",
        "A truncating division truncates a rounded quotient, whose last bit may decide the result.",
        Effect.RESULT,
        lambda op: op.step.kernel_name == "div_trunc",
        _truncated_quotient,
    ),
    SpecialCase(
        "flushed result",
        "An accelerator may return zero for a subnormal fp32 or bf16 result.",
        Effect.RESULT,
        lambda op: op.may_flush,
        _flushed,
    ),
    SpecialCase(
        "either zero",
        "The sign of a zero depends on the formula, or on which of two equal values is chosen.",
        Effect.RESULT,
        lambda op: op.bound.compound or op.bound.either_zero,
        _either_zero,
    ),
)
