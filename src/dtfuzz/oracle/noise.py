"""Add to a step's exact results the error that a correct kernel may make."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle import masks
from dtfuzz.oracle.batch import map_stacked, stacked_in
from dtfuzz.oracle.bounds import BASIC_ULPS, DIVIDE_ULPS, INNER_ULPS, Args, Bound, bound_of
from dtfuzz.oracle.masks import Mask, marked, merged
from dtfuzz.oracle.memory import Memory
from dtfuzz.oracle.plan import Plan
from dtfuzz.oracle.rules import RARE, Rows, Rules, by_row, per_row
from dtfuzz.oracle.tape import Step

_STORED_STEP = 1 / 4  # of eps; once widened, it covers a step of a formula kept in 16 bits
_EAGER_SLACK = 16  # on fp32 and fp64 bounds: eager is blamed only for a gross error
_EAGER_INNER_SLACK = 4  # on the 16-bit roundings inside a compound kernel, likewise


class Noise:
    def __init__(self, rows: Rows, rules: Rules, memory: Memory, on_accelerator: bool) -> None:
        self._rows, self._rules, self._memory = rows, rules, memory
        self._on_accelerator = on_accelerator

    def relative_error(self, plan: Plan, bound: Bound, growth: float) -> float:
        """The bound, as a share of the size of a result. `growth` is what its many terms add."""
        assert plan.dtype is not None
        growth *= bound.accumulates
        precision = torch.float32 if bound.fp32_constants else opmath(plan.dtype)
        error = (bound.ulps + growth) * torch.finfo(precision).eps
        coarse = _coarsest([plan.dtype])
        if self._rules.judging_eager:
            if bound.compound:  # a step of its formula may stay in the dtype of one operand
                coarse = _coarsest([plan.dtype, *(operand.dtype for operand in plan.operands)])
            inner = INNER_ULPS * (_EAGER_INNER_SLACK if bound.compound else 1)
            return _EAGER_SLACK * error + (inner + growth) * coarse
        return error + bound.rounds_inside * (INNER_ULPS + math.sqrt(growth)) * coarse

    def with_one_use_fused(self, plan: Plan, bound: Bound, args: Args) -> Args:
        """Of `t - t`, an accelerator's FMA leaves the rounding error of the product that made `t`.

        Only equal operands need this: any others have had errors of their own added.
        """
        assert plan.dtype is not None
        if not (self._on_accelerator and self._rows.any_random and bound.ulps):
            return args
        writers = filter(None, (self._memory.writer.get(w.storage) for w in plan.operands))
        bounds = (bound_of(writer) for writer in writers if writer.name not in ("add", "sub"))
        if not any(made and made.ulps for made in bounds):
            return args
        eps, earlier = torch.finfo(opmath(plan.dtype)).eps, list[Tensor]()

        def fused(values: Tensor) -> Tensor:
            if not values.is_floating_point():
                return values
            twins = [other for other in earlier if other.shape == values.shape]
            earlier.append(values.abs())
            for other in twins:
                moved = values * (1 + eps * self._rows.moves(values))
                values = torch.where(values.abs() == other, moved, values)
            return values

        return map_stacked(args, fused)

    def perturb(
        self,
        step: Step,
        plan: Plan,
        bound: Bound,
        args: Args,
        results: list[Tensor],
        terms: list[Tensor] | None,
        found: list[Tensor | None],
    ) -> None:
        """Move each float result within its error bound, and round it to fp32."""
        assert plan.dtype is not None
        rows, precision = self._rows, opmath(plan.dtype)
        limits = torch.finfo(precision)
        for n, result in enumerate(results):
            if not result.is_floating_point():
                continue
            if rows.any_random and bound.ulps:
                size = result.abs() if terms is None else result.abs() + terms[n]
                error = size * self.relative_error(plan, bound, plan.length / 2)
                if bound.power and (unsettled := self._unsettled_eps(plan)):
                    # A mean of unrounded values may be subtracted from rounded ones.
                    error += size * _STORED_STEP * unsettled
                elif bound.compound and plan.dtype in HALVES:
                    error += result.abs() * _STORED_STEP * torch.finfo(plan.dtype).eps
                if bound.ulps > BASIC_ULPS:
                    # Maths libraries need not keep subnormal results.
                    floor = limits.tiny ** (1 / (bound.power or 1))
                    if bound.compound and bound.pointwise:
                        floor *= _largest_scale(plan.args)
                    # In fp64 there is no wider reference to say that a zero has underflowed.
                    may_underflow = (size != 0) | (bound.compound and precision is torch.float64)
                    error += may_underflow.double() * floor
                elif precision is torch.float32:
                    error *= result.float() != result
                error = error.nan_to_num(0, 0, 0)
                moved = torch.where(error > 0, result + error * rows.moves(result), result)
                cancelled = per_row(rows.chance(RARE), result) & (result.abs() < error)
                result = moved.masked_fill(cancelled, 0)
                # Whether a product or a partial sum overflows depends on their order, and on FMA.
                if terms is not None and (not bound.pointwise or bound.ulps == DIVIDE_ULPS):
                    ceiling = min(bound.ceiling, limits.max / plan.length)
                    found[n] = merged(found[n], marked(terms[n] > ceiling, Mask.WIDE))
            if step.backward or (step.name == "mul" and self._on_accelerator):
                # Another formula for a gradient need not overflow here, nor does an FMA's product.
                overflows = result.isfinite() & (result.abs() > limits.max)
                found[n] = merged(found[n], marked(overflows, Mask.WIDE))
            result = self.flushed(result.to(precision).double(), precision)
            if rows.any_random and (bound.compound or bound.either_zero):
                result = self._with_either_zero(result)
            results[n] = result
        if bound.power and rows.any_random:
            safe = (limits.max / plan.length) ** (1 / bound.power) / 2
            huge = [t.double().abs() > safe for t in stacked_in(args)]
            if any(where.any() for where in huge):
                worst = masks.worst_in_row([where.to(torch.uint8) for where in huge])
                found[:] = [
                    merged(m, per_row(worst, r)) for m, r in zip(found, results, strict=True)
                ]

    def flushed(self, values: Tensor, dtype: torch.dtype | None) -> Tensor:
        """Accelerators may treat fp32 and bf16 subnormals as zero."""
        if not (self._on_accelerator and self._rows.any_random):
            return values
        if dtype not in (torch.float32, *HALVES) or not values.is_floating_point():
            return values
        subnormal = values.abs() < torch.finfo(torch.float32).tiny
        return torch.where(subnormal & per_row(self._rows.chance(0.5), values), values * 0, values)

    def _unsettled_eps(self, plan: Plan) -> float:
        return _coarsest(map(self._memory.unsettled_dtype, plan.operands))

    def _with_either_zero(self, result: Tensor) -> Tensor:
        rows, is_zero = self._rows, result == 0
        if not is_zero.any():
            return result
        zeros = by_row(rows.chance(2 * RARE), -result, result)
        # All of one sign, or a new mix: a sum of their reciprocals tells these apart.
        zeros = by_row(rows.chance(RARE), zeros.copysign(rows.moves(zeros)), zeros)
        return torch.where(is_zero, zeros, result)


def opmath(dtype: torch.dtype) -> torch.dtype:
    """The dtype that a kernel computes in."""
    return torch.float32 if dtype in HALVES else dtype


def _coarsest(dtypes: Iterable[torch.dtype | None]) -> float:
    """The largest eps of the 16-bit ones, or zero."""
    return max((torch.finfo(dtype).eps for dtype in dtypes if dtype in HALVES), default=0.0)


def _largest_scale(args: Args) -> float:
    """How far a formula's scalars can scale up a flushed step, as in `alpha * expm1(x / alpha)`."""
    sizes = [abs(v) for v in args.values() if isinstance(v, int | float) and math.isfinite(v) and v]
    return max([1.0, *sizes, *(1 / size for size in sizes)])
