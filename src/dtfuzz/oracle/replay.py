"""Run a tape many times at once, each row with its own draw of the legal choices."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle import masks, unsettled
from dtfuzz.oracle.batch import Stacked, aligned, apply, map_stacked
from dtfuzz.oracle.bounds import Args, Bound
from dtfuzz.oracle.masks import Mask, marked, merged
from dtfuzz.oracle.memory import Memory, widened
from dtfuzz.oracle.noise import Noise, opmath
from dtfuzz.oracle.plan import Plan, is_selector
from dtfuzz.oracle.rules import RARE, Rows, Rules, by_row, per_row
from dtfuzz.oracle.tape import Step, Tape, Window, map_items, windows

_READS_SIGN = {"signbit": "self", "copysign": "other"}
# What these save for their backward pass depends on the device, so no CPU kernel can stand in.
_DEVICE_BOUND = frozenset(
    {"native_batch_norm", "cudnn_batch_norm", "cudnn_batch_norm_backward", "log_sigmoid_backward"}
    | {"_fused_rms_norm", "_fused_rms_norm_backward"}
)
_OP_ERRORS = (RuntimeError, IndexError, TypeError, ValueError)


class Simulation:
    def __init__(
        self,
        tape: Tape,
        plans: dict[Step, Plan],
        inputs: dict[int, Tensor],
        rows: Rows,
        rules: Rules,
        claims: dict[Window, Tensor],
        careful: bool,
    ) -> None:
        """`claims` holds the results under judgement, which may settle ties their own way."""
        self.memory = Memory(tape, inputs, rows.samples, rows.count)
        self.unbounded: list[str] = []
        self.settled_tie = False
        self._rows, self._rules, self._claims, self._careful = rows, rules, claims, careful
        self._device, self._on_accelerator = tape.device, tape.on_accelerator
        self._noise = Noise(rows, rules, self.memory, tape.on_accelerator)
        for step in tape.steps:
            self._run(step, plans[step])

    def _run(self, step: Step, plan: Plan) -> None:
        try:
            if plan.bound is None:
                raise ValueError(step.name)
            results = self._cast(step) if step.cast_source else self._op(step, plan, plan.bound)
            for out, (values, mask) in zip(step.outs, results, strict=True):
                if out and math.prod(out.shape):
                    if self.memory.is_bit_cast(out):
                        self.unbounded.append("a write through a view of another dtype")
                    self.memory.write(out, values, mask, step)
        except _OP_ERRORS:
            self.unbounded.append(step.name)
            for out in filter(None, step.outs):
                reason = torch.tensor(int(Mask.NO_BOUND), dtype=torch.uint8)
                self.memory.write(out, widened(torch.zeros((), dtype=out.dtype)), reason, step)

    def _use(self, window: Window, dtype: torch.dtype | None) -> tuple[Tensor, Tensor | None]:
        """One use of a value, converted to `dtype` if there is one, with its mask."""
        values, mask = self.memory.read(window), self.memory.mask(window)
        writer = self.memory.writer.get(window.storage)
        if window.dtype in HALVES and writer:
            promised = self._rules.emulates_casts and _is_rounded_when_emulating(writer)
            values = self._maybe_rounded(values, window.dtype, always=promised)
        if dtype is None or dtype == window.dtype:
            return values, mask
        if not dtype.is_floating_point:
            if window.dtype.is_floating_point and dtype is not torch.bool:
                mask = merged(mask, marked(masks.out_of_range(values, dtype), Mask.UNDEFINED))
            return values.to(dtype), mask
        if not window.dtype.is_floating_point:
            values = values.to(torch.float64 if self._rules.exact else opmath(dtype)).double()
        return self._maybe_rounded(values, dtype), mask

    def _maybe_rounded(self, values: Tensor, dtype: torch.dtype, always: bool = False) -> Tensor:
        if dtype is torch.float64:
            return values
        rounded = values.to(dtype).double()
        return rounded if always else by_row(self._rows.keep(), rounded, values)

    def _cast(self, step: Step) -> list[tuple[Tensor, Tensor | None]]:
        source, out = step.cast_source, step.outs[0]
        assert source and out
        # The rounding to a 16-bit result is chosen at each use of it, not here.
        values, mask = self._use(source, opmath(out.dtype))
        rank = len(out.shape) + 1
        return [(aligned(values, rank), None if mask is None else aligned(mask, rank))]

    def _op(self, step: Step, plan: Plan, bound: Bound) -> list[tuple[Tensor, Tensor | None]]:
        operand_masks: dict[int, Tensor] = {}

        def use(name: str, window: Window) -> Stacked:
            convert = plan.converts and not is_selector(name, window)
            values, mask = self._use(window, plan.dtype if convert else None)
            half = self.memory.unsettled_dtype(window)
            if half and bound.conditioned and not bound.pointwise and self._rows.any_random:
                # It reads its operand more than once, perhaps rounded one time and not the next.
                stored = self.memory.read(window)
                gap = (stored - stored.to(half)).abs().nan_to_num(0, 0, 0)
                values = torch.where(gap > 0, values + gap * self._rows.moves(values), values)
            if self._rules.judging_eager:
                # Eager's kernels disagree among themselves about NaN and infinity.
                mask = merged(mask, marked(~values.isfinite(), Mask.WIDE))
            if mask is None or not mask.any():
                return Stacked(self._noise.flushed(values, plan.dtype))
            # What a masked element holds is arbitrary; it must not be a bad index or divisor.
            operand = Stacked(values.masked_fill(mask > 0, not is_selector(name, window)))
            operand_masks[id(operand)] = mask
            return operand

        args = {k: map_items(v, Window, partial(use, k)) for k, v in plan.args.items()}
        is_float = plan.dtype is not None and plan.dtype.is_floating_point and not self._rules.exact
        if is_float:
            fused = self._noise.with_one_use_fused(plan, bound, args)
            results = self._with_each_scalar(step, plan, bound, fused)
        else:
            results = self._evaluate(step, bound, _in_dtype(args, torch.float64))
        found: list[Tensor | None] = [None] * len(results)
        if operand_masks:
            found = self._spread(step, bound, args, operand_masks, results)
        if is_float:
            terms = self._terms(step, bound, args, results)
            self._noise.perturb(step, plan, bound, args, results, terms, found)
        self._mark_unspecified(step, bound, args, results, found)
        return list(zip(results, found, strict=True))

    def _apply(self, bound: Bound, fn: Callable[[Args], list[Tensor]], args: Args) -> list[Tensor]:
        return apply(fn, args, self._rows.count, pointwise=bound.pointwise, careful=self._careful)

    def _evaluate(self, step: Step, bound: Bound, args: Args) -> list[Tensor]:
        if self._careful and bound.compound:
            # Eager's vector loop and its scalar tail can differ, so keep each element in its place.
            bound = replace(bound, pointwise=False)
        if step.name in _DEVICE_BOUND:
            args = map_stacked(args, lambda rows: rows.to(self._device))
        results = self._apply(bound, lambda row: _listed(step.op(**row)), args)
        return [widened(result.cpu()) for result in results]

    def _with_each_scalar(self, step: Step, plan: Plan, bound: Bound, args: Args) -> list[Tensor]:
        rows = self._rows
        ways = plan.scalars if step in self._rules.free_scalars else plan.scalars[: plan.as_eager]
        if bound.conditioned and rows.any_random:
            reach = self._noise.relative_error(plan, bound, plan.length**0.5)
            args = map_stacked(
                args, lambda t: t * (1 + reach * rows.moves(t)) if t.is_floating_point() else t
            )
        assert plan.dtype is not None
        wide = opmath(plan.dtype) if bound.compound else torch.float64
        if step.name == "nextafter":
            return self._evaluate(step, bound, _in_dtype(args, plan.dtype))
        results = self._evaluate(step, bound, _in_dtype(args | ways[0], wide))
        others = [(way, wide) for way in ways[1:]]
        if wide is not torch.float64 and rows.any_random:
            others += [(way, torch.float64) for way in ways]
        picks = rows.pick(len(others) + 1)
        if len(ways) > 1:
            # A scalar that eager might round, it does round in the row that stands for eager.
            picks = picks.masked_fill(rows.as_eager, plan.as_eager - 1)
        for n, (way, dtype) in enumerate(others, 1):
            self._overlay(results, picks == n, step, bound, _in_dtype(args | way, dtype))
        if bound.compound and (plan.has_narrow_operand or self._on_accelerator):
            own = self._as_recorded(plan, args)
            self._overlay(results, rows.as_eager | rows.chance(2 * RARE), step, bound, own)
        return results

    def _overlay(
        self, results: list[Tensor], chosen: Tensor, step: Step, bound: Bound, args: Args
    ) -> None:
        """Put another legal way to compute a step into the chosen rows, if torch has that way."""
        try:
            others = self._evaluate(step, bound, args)
        except _OP_ERRORS:
            return
        for n, (other, result) in enumerate(zip(others, results, strict=True)):
            if other.shape == result.shape:
                results[n] = by_row(chosen, other, result)

    def _as_recorded(self, plan: Plan, args: Args) -> Args:
        """The arguments in the dtypes, and on the device, that eager's own kernel gets."""
        device = "cpu" if self._rules.judging_eager else self._device
        dtypes = (plan.own_dtype(k, w) for k, value in plan.args.items() for w in windows(value))
        return map_stacked(args, lambda rows: rows.to(device, next(dtypes)))

    def _terms(
        self, step: Step, bound: Bound, args: Args, results: list[Tensor]
    ) -> list[Tensor] | None:
        if (terms := bound.terms) is None or not self._rows.any_random:
            return None

        def sizes(row: Args) -> list[Tensor]:
            outs = row.pop("results")
            found = terms(step.op, row, outs)
            each = _listed(found) if isinstance(found, list | tuple) else [found] * len(outs)
            return [torch.zeros_like(o) + abs(size) for o, size in zip(outs, each, strict=True)]

        both = _in_dtype(args, torch.float64) | {"results": [Stacked(r) for r in results]}
        finite = map_stacked(both, lambda t: t.nan_to_num(0, 0, 0))
        return [size.nan_to_num(0, torch.inf) for size in self._apply(bound, sizes, finite)]

    def _spread(
        self, step: Step, bound: Bound, args: Args, known: dict[int, Tensor], results: list[Tensor]
    ) -> list[Tensor | None]:
        """The masks of a step's results, from those of its operands."""
        if bound.pointwise:
            mask = None
            for operand_mask in known.values():
                mask = merged(mask, aligned(operand_mask, results[0].dim()))
            return [mask] * len(results)
        worst = masks.worst_in_row(list(known.values()))
        selectors = [n for n, v in step.args.items() if any(is_selector(n, w) for w in windows(v))]
        reached: list[Stacked] = []

        def probe(operand: Stacked) -> Stacked:
            reached.extend([operand] * (id(operand) in known))
            ones = torch.ones(operand.rows.shape, dtype=torch.float64)
            return Stacked(ones.masked_fill(known.get(id(operand), ones * 0) > 0, torch.nan))

        if bound.local and len(results) == 1 and step.name != "nansum":
            probes = {
                k: v if k in selectors else map_items(v, Stacked, probe) for k, v in args.items()
            }
            probes.pop("dtype", None)
            if len(reached) == len(known):
                return [masks.spread_locally(partial(self._evaluate, step, bound), probes, worst)]
        return [per_row(worst, result) for result in results]

    def _mark_unspecified(
        self,
        step: Step,
        bound: Bound,
        args: Args,
        results: list[Tensor],
        found: list[Tensor | None],
    ) -> None:
        if "empty" in step.name:
            found[0] = torch.tensor(int(Mask.UNDEFINED), dtype=torch.uint8)
        if not self._rows.any_random or not results[-1].numel():
            return
        for n, result in enumerate(results):
            wide = list(unsettled.by_algorithm(step, bound, args, result))
            if self._on_accelerator:
                wide += unsettled.by_flushing(step, bound, args, result)
            if self._careful:
                wide += unsettled.by_chance(step, bound, args, result, self._rows)
            for where in wide if result.numel() else ():
                found[n] = merged(found[n], marked(where, Mask.WIDE))
        signed = args.get(_READS_SIGN.get(step.name, ""))
        if isinstance(signed, Stacked):  # no op promises the sign of a NaN
            is_nan = aligned(signed.rows != signed.rows, results[0].dim())
            found[0] = merged(found[0], marked(is_nan, Mask.UNDEFINED))
        if masks.chooses_positions(step):
            last = step.outs[-1]
            assert last
            claimed = self._claims.get(last)
            equal = None
            if claimed is not None:
                claimed = claimed.repeat(self._rows.samples, *[1] * len(last.shape))
                equal = masks.points_at_equal(step, args, results[-1], claimed)
            if claimed is not None and equal is not None:
                self.settled_tie |= bool((equal & (claimed != results[-1])).any())
                results[-1] = torch.where(equal, claimed, results[-1])
            else:
                tied = masks.ties(step, args, partial(self._evaluate, step, bound))
                found[-1] = merged(found[-1], marked(tied, Mask.UNDEFINED))
            return
        twice = masks.collisions(step, args, partial(self._apply, bound))
        if twice is not None:
            found[0] = merged(found[0], marked(twice, Mask.UNDEFINED))


def _is_rounded_when_emulating(writer: Step) -> bool:
    """emulate_precision_casts promises the roundings of forward pointwise ops, and no others."""
    return not writer.backward and writer.op is not None and torch.Tag.pointwise in writer.op.tags


def _in_dtype(args: Args, dtype: torch.dtype) -> Args:
    def change(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(dtype) if value.is_floating_point() else value
        return dtype if isinstance(value, torch.dtype) and value.is_floating_point else value

    changed = {name: change(value) for name, value in map_stacked(args, change).items()}
    return changed | {"half_to_float": False} if "half_to_float" in args else changed


def _listed(result: Any) -> list[Tensor]:
    """A result that is absent, as an unwanted gradient is, becomes an empty one."""
    items = result if isinstance(result, list | tuple) else [result]
    return [torch.zeros(0) if item is None else item for item in items]
