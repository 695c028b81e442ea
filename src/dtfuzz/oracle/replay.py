"""Run a tape many times at once, each row with its own draw of the legal choices.

A step is worked out from its operands in fp64, moved within its error bound, and rounded to the
precision that a kernel computes in. A 16-bit result stays in fp32, and each use of it chooses anew
whether to round, since a compiler may store it for one reader and fuse it into another.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor

from dtfuzz.capture.recorder import OP_ERRORS, is_pointwise
from dtfuzz.capture.storages import StorageView
from dtfuzz.inputs.dtypes import HALVES
from dtfuzz.oracle import masks, positions, terms
from dtfuzz.oracle.allowances import ALLOWANCES
from dtfuzz.oracle.batch import Stacked, aligned, apply, by_rows, map_stacked
from dtfuzz.oracle.black_box import laid_out
from dtfuzz.oracle.bounds import PARTIAL_GRADIENT, UNBOUNDED
from dtfuzz.oracle.cases import Effect, Site, SpecialCase
from dtfuzz.oracle.exemptions import EXEMPTIONS
from dtfuzz.oracle.masks import Mask, marked, merged
from dtfuzz.oracle.memory import Memory, widened
from dtfuzz.oracle.plan import Plan, is_selector, opmath
from dtfuzz.oracle.rules import RARE, Draws, Rows, Rules, by_row, per_row
from dtfuzz.oracle.tape import Args, Step, map_items, views_in
from dtfuzz.targets.private.pytree import tree_leaves

SPECIAL_CASES = (*ALLOWANCES, *EXEMPTIONS)
Cases = dict[Effect, list[SpecialCase]]
Masked = tuple[Tensor, Tensor | None]
_MASKS = {Effect.WIDE: Mask.WIDE, Effect.UNDEFINED: Mask.UNDEFINED}
_NO_CASES: Cases = {effect: [] for effect in Effect}
_ZERO = torch.zeros((), dtype=torch.float64)


def cases_of(plan: Plan) -> Cases:
    found: Cases = {effect: [] for effect in Effect}
    for case in SPECIAL_CASES:
        if (plan.is_float or case.effect in _MASKS) and case.applies(plan):
            found[case.effect].append(case)
    return found


class Simulation:
    def __init__(
        self,
        plans: dict[Plan, Cases],
        memory: Memory,
        rows: Rows,
        rules: Rules,
        claims: dict[StorageView, Tensor],
        careful: bool,
    ) -> None:
        """`claims` holds the results under judgement, which may settle ties their own way."""
        self.memory = memory
        self.unbounded: list[str] = []
        self.settled_tie = False
        self._rows, self._rules, self._claims, self._careful = rows, rules, claims, careful
        for plan, cases in plans.items():
            self._run(plan, cases if rows.any_random else _NO_CASES)

    def _run(self, plan: Plan, cases: Cases) -> None:
        step = plan.step
        try:
            if plan.bound is UNBOUNDED:
                raise ValueError(step.name)
            results = self._cast(step) if step.cast_source else self._op(plan, cases)
            for out, (values, mask) in zip(step.outs, results, strict=True):
                if out and math.prod(out.shape):
                    if self.memory.is_bit_cast(out):
                        self.unbounded.append("a write through a view of another dtype")
                    self.memory.write(out, values, mask, plan)
        except OP_ERRORS:
            self.unbounded.append(step.kernel_name)
            for out in filter(None, step.outs):
                blank = widened(torch.zeros((), dtype=out.dtype))
                self.memory.write(out, blank, _everywhere(Mask.NO_BOUND), plan)

    def _use(self, view: StorageView, dtype: torch.dtype | None) -> Masked:
        """One use of a value, converted to `dtype` if there is one."""
        values, mask = self.memory.read(view), self.memory.mask(view)
        writer = self.memory.writer.get(view.storage)
        if view.dtype in HALVES and writer:
            promised = self._rules.emulates_casts and _is_rounded_when_emulating(writer)
            values = self._maybe_rounded(values, view.dtype, always=promised)
        if dtype is None or dtype == view.dtype:
            return values, mask
        if not dtype.is_floating_point:
            if view.dtype.is_floating_point and dtype is not torch.bool:
                mask = merged(mask, marked(masks.out_of_range(values, dtype), Mask.UNDEFINED))
            return values.to(dtype), mask
        if not view.dtype.is_floating_point:
            values = values.to(torch.float64 if self._rules.exact else opmath(dtype)).double()
        return self._maybe_rounded(values, dtype), mask

    def _maybe_rounded(self, values: Tensor, dtype: torch.dtype, always: bool = False) -> Tensor:
        if dtype is torch.float64:
            return values
        rounded = values.to(dtype).double()
        return rounded if always else by_row(self._rows.keep(), rounded, values)

    def _cast(self, step: Step) -> list[Masked]:
        source, out = step.cast_source, step.outs[0]
        assert source and out
        # The rounding to a 16-bit result is chosen at each use of it, not here.
        values, mask = self._use(source, opmath(out.dtype))
        rank = len(out.shape) + 1
        return [(aligned(values, rank), None if mask is None else aligned(mask, rank))]

    def _op(self, plan: Plan, cases: Cases) -> list[Masked]:
        evaluate = partial(self._evaluate, plan)
        at = Site(plan, self._rows, self._rules, self.memory, self._careful, evaluate)
        known: dict[int, Tensor] = {}  # the masks of the operands, by their identity

        def use(name: str, view: StorageView) -> Stacked:
            selects = is_selector(name, view)
            values, mask = self._use(view, plan.dtype if plan.converts and not selects else None)
            if self._rules.judging_eager:
                # Eager's kernels disagree among themselves about NaN and infinity.
                mask = merged(mask, marked(~values.isfinite(), Mask.WIDE))
            writer = self.memory.writer.get(view.storage)
            if plan.is_black_box and writer and writer.step.leaves_uninitialised:
                mask = None  # it is there to be written
            if values.is_floating_point():
                at.value, at.window = values, view
                at.earlier.append(values := _changed(at, cases[Effect.OPERAND]))
            if mask is None or not mask.any():
                return Stacked(values)
            # What a masked element holds is arbitrary; it must not be a bad index or divisor.
            operand = Stacked(values.masked_fill(mask > 0, not selects))
            known[id(operand)] = mask
            return operand

        args = at.args = {
            k: map_items(v, StorageView, partial(use, k)) for k, v in plan.args.items()
        }
        rounds = plan.is_float and not self._rules.exact
        results = self._results(plan, args)
        found: list[Tensor | None] = [None] * len(results)
        if known:
            found = self._spread(plan, args, known, results)
        sizes = self._terms(plan, args, results) if rounds else [_ZERO] * len(results)
        if plan.bound.reference:
            results, sizes, found = _as_returned(plan.step, results, sizes, found)
        if plan.is_black_box and plan.op.drew_from and self._rules.draws is Draws.MASKED:
            found = [merged(mask, _everywhere(Mask.RANDOM)) for mask in found]
        for n, out in enumerate(plan.step.outs):
            if out is None or not results[n].numel():
                continue
            at.value = at.unrounded = results[n]
            at.window, at.terms, at.is_claimed = out, sizes[n], out in self._claims
            if rounds and at.value.is_floating_point():
                _perturb(at, cases)
            for effect, reason in _MASKS.items():
                for case in cases[effect]:
                    found[n] = merged(found[n], marked(case.gives(at), reason))
            results[n] = self._as_claimed(at) if at.is_claimed else at.value
        return list(zip(results, found, strict=True))

    def _as_claimed(self, at: Site) -> Tensor:
        """Take the position under judgement wherever it points at an equal value."""
        step = at.plan.step
        if at.window is not step.outs[-1] or not positions.can_follow_claim(step):
            return at.value
        claimed = self._claims[at.window].repeat(self._rows.samples, *[1] * len(at.window.shape))
        equal = positions.points_at_equal(at.args, at.value, claimed)
        self.settled_tie |= bool((equal & (claimed != at.value)).any())
        return torch.where(equal, claimed, at.value)

    def _apply(self, fn: Callable[[Args], list[Tensor]], args: Args, pointwise: bool) -> Any:
        return apply(fn, args, self._rows.count, pointwise=pointwise, careful=self._careful)

    def _evaluate(self, plan: Plan, args: Args) -> list[Tensor]:
        # Eager's vector loop and its scalar tail can differ, so keep each element in its place.
        at_once = plan.bound.pointwise and not (self._careful and plan.bound.compound)
        if plan.bound.on_device:
            args = map_stacked(args, lambda rows: rows.to(plan.device))
        results = self._apply(lambda row: _listed(plan.op(**row)), args, at_once)
        return [widened(result.cpu()) for result in results]

    def _results(self, plan: Plan, args: Args) -> list[Tensor]:
        if not plan.is_black_box:
            with contextlib.suppress(*OP_ERRORS):  # the op may have no kernel for wider operands
                if plan.is_float and not self._rules.exact:
                    return self._each_way(plan, args)
                return self._evaluate(plan, _in(args, torch.float64))
        return self._as_called(plan, args)

    def _as_called(self, plan: Plan, args: Args) -> list[Tensor]:
        """The op's own kernel, on operands just like those that it was recorded with."""
        is_fresh = plan.is_black_box and self._rules.draws is Draws.FRESH

        def call(row: Args) -> list[Tensor]:
            like = iter(plan.operands)
            for name in plan.operand_names:
                row[name] = map_items(row[name], Tensor, lambda t: laid_out(t, next(like)))
            seed = {"seed": self._rows.seed()} if is_fresh else {}
            return [widened(result.cpu()) for result in _listed(plan.step.op(**row, **seed))]

        return by_rows(call, args, self._rows.count)

    def _each_way(self, plan: Plan, args: Args) -> list[Tensor]:
        """Each row takes one rounding of the scalars, and one kernel: fp64, fp32 or eager's."""
        rows, bound = self._rows, plan.bound
        assert plan.dtype is not None
        if plan.name == "nextafter":
            return self._evaluate(plan, _in(args, plan.dtype))
        is_free = plan.step in self._rules.free_scalars
        ways = plan.scalars if is_free else plan.scalars[: plan.as_eager]
        wide = opmath(plan.dtype) if bound.compound else torch.float64
        results = self._evaluate(plan, _in(args | ways[0], wide))
        others = [(way, wide) for way in ways[1:]]
        if wide is not torch.float64 and rows.any_random:
            others += [(way, torch.float64) for way in ways]
        picks = rows.pick(len(others) + 1)
        if len(ways) > 1:
            # A scalar that eager might round, it does round in the row that stands for eager.
            picks = picks.masked_fill(rows.as_eager, plan.as_eager - 1)
        for n, (way, dtype) in enumerate(others, 1):
            self._overlay(results, picks == n, plan, _in(args | way, dtype))
        differs = plan.has_narrow_operand or plan.on_accelerator
        if bound.compound and differs and not bound.reference:
            own = self._as_recorded(plan, args)
            self._overlay(results, rows.as_eager | rows.chance(2 * RARE), plan, own)
        return results

    def _overlay(self, results: list[Tensor], chosen: Tensor, plan: Plan, args: Args) -> None:
        """Put another legal way to compute a step into the chosen rows, if torch has that way."""
        try:
            others = self._evaluate(plan, args)
        except OP_ERRORS:
            return
        for n, (other, result) in enumerate(zip(others, results, strict=True)):
            if other.shape == result.shape:
                results[n] = by_row(chosen, other, result)

    def _as_recorded(self, plan: Plan, args: Args) -> Args:
        """The arguments in the dtypes, and on the device, that eager's own kernel gets."""
        device = "cpu" if self._rules.judging_eager else plan.device
        dtypes = (plan.own_dtype(k, w) for k, value in plan.args.items() for w in views_in(value))
        return map_stacked(args, lambda rows: rows.to(device, next(dtypes)))

    def _terms(self, plan: Plan, args: Args, results: list[Tensor]) -> list[Tensor]:
        if plan.bound.terms is None or not self._rows.any_random:
            return [_ZERO] * len(results)

        def sizes(terms_of: terms.Terms, row: Args) -> list[Tensor]:
            outs = row.pop("results")
            found = terms_of(plan.op, row, outs)
            each = list(found) if isinstance(found, list | tuple) else [found] * len(outs)
            each = [0.0 if size is None else size for size in each]
            return [torch.zeros_like(o) + abs(size) for o, size in zip(outs, each, strict=True)]

        both = _in(args, torch.float64) | {"results": [Stacked(r) for r in results]}
        finite = map_stacked(both, lambda t: t.nan_to_num(0, 0, 0))
        if "attention" in plan.name:  # minus infinity in a mask takes terms away
            finite |= {name: both[name] for name in both if name.startswith("attn_")}
        try:
            found = self._apply(partial(sizes, plan.bound.terms), finite, plan.bound.pointwise)
        except OP_ERRORS:
            found = self._apply(partial(sizes, terms.largest_of_all), finite, pointwise=False)
        return [size.nan_to_num(0, torch.inf) for size in found]

    def _spread(
        self, plan: Plan, args: Args, known: dict[int, Tensor], results: list[Tensor]
    ) -> list[Tensor | None]:
        """The masks of a step's results, from those of its operands."""
        if plan.bound.pointwise:
            mask, rank = None, results[0].dim()
            for name, operand in args.items():
                if (its := known.get(id(operand))) is not None:
                    its = aligned(its, rank)
                    if plan.name == "where" and name != "condition":  # it ignores one of the two
                        its = its * (aligned(args["condition"].rows, rank) == (name == "self"))
                    mask = merged(mask, its)
            return [mask] * len(results)
        worst = masks.worst_in_row(list(known.values()))
        selectors = [n for n, v in plan.args.items() if any(is_selector(n, w) for w in views_in(v))]
        probed: list[bool] = []

        def probe(operand: Stacked) -> Stacked:
            probed.append(id(operand) in known)
            ones = torch.ones(operand.rows.shape, dtype=torch.float64)
            return Stacked(ones.masked_fill(known.get(id(operand), _ZERO) > 0, torch.nan))

        if plan.bound.local and len(results) == 1 and plan.name != "nansum":
            # Run the op on operands that are NaN where masked, and see which results become NaN.
            probes = {
                k: v if k in selectors else map_items(v, Stacked, probe) for k, v in args.items()
            }
            probes.pop("dtype", None)
            if sum(probed) == len(known):
                reached = self._evaluate(plan, probes)[0].isnan()
                return [reached * per_row(worst, reached)]
        return [per_row(worst, result) for result in results]


def _everywhere(reason: Mask) -> Tensor:
    return torch.tensor(int(reason), dtype=torch.uint8)


def _as_returned(
    step: Step, results: list[Tensor], sizes: list[Tensor], found: list[Tensor | None]
) -> tuple[list[Tensor], list[Tensor], list[Tensor | None]]:
    """Match a reference's results to its kernel's, which may return padding, seeds and offsets."""
    fitted: list[tuple[Tensor, Tensor, Tensor | None]] = []
    for out, result, size, mask in zip_longest(step.outs, results, sizes, found):
        shape = (len(results[0]), *(out.shape if out else ()))
        if out and result is not None and result.numel() == math.prod(shape):
            mask = None if mask is None else mask.expand(result.shape).reshape(shape)
            fitted.append((result.reshape(shape), size.expand(result.shape).reshape(shape), mask))
        else:
            blank = widened(torch.zeros(shape, dtype=out.dtype if out else None))
            fitted.append((blank, _ZERO, _everywhere(Mask.UNDEFINED)))
    return [f[0] for f in fitted], [f[1] for f in fitted], [f[2] for f in fitted]


def _changed(at: Site, cases: list[SpecialCase]) -> Tensor:
    for case in cases:
        if (value := case.gives(at)) is not None:
            at.value = value
    return at.value


def _perturb(at: Site, cases: Cases) -> None:
    """Move a float result within its error, and round it as its kernel would."""
    assert at.plan.dtype is not None
    at.error = _ZERO
    if errors := [error for case in cases[Effect.ERROR] if (error := case.gives(at)) is not None]:
        at.error = sum(errors[1:], errors[0]).nan_to_num(0, 0, 0)
        at.unrounded = torch.where(at.error > 0, at.value + at.error * at.moves(), at.value)
    at.value = at.unrounded.to(opmath(at.plan.dtype)).double()
    _changed(at, cases[Effect.RESULT])


def _is_rounded_when_emulating(writer: Plan) -> bool:
    """emulate_precision_casts promises the roundings of pointwise ops, and no others."""
    return is_pointwise(writer.step.op) and writer.bound is not PARTIAL_GRADIENT


def _in(args: Args, dtype: torch.dtype) -> Args:
    """The arguments with every float tensor, and every float dtype asked for, in `dtype`."""

    def change(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(dtype) if value.is_floating_point() else value
        return dtype if isinstance(value, torch.dtype) and value.is_floating_point else value

    changed = {name: change(value) for name, value in map_stacked(args, change).items()}
    return changed | {"half_to_float": False} if "half_to_float" in args else changed


def _listed(result: Any) -> list[Tensor]:
    """A result that is absent, as an unwanted gradient is, becomes an empty one."""
    items = [result] if isinstance(result, Tensor) else tree_leaves(result)
    return [item if isinstance(item, Tensor) else torch.zeros(0) for item in items]
