"""The verdict on one call that ran on both sides, for the fuzzer, the reducer and `check` alike.

A long call is judged at depth. A short one is held to its legal range, whose bounds know each op,
and is also judged at depth, since a later op can hide a wrong value from the results.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from torch import Tensor

from dtfuzz.capture.copies import is_plain
from dtfuzz.capture.recording import Recording
from dtfuzz.oracle import exact, exactness
from dtfuzz.oracle.depth.judge import Call, Decision, Progress, judge_at_depth
from dtfuzz.oracle.judge import judge, structural_mismatch
from dtfuzz.oracle.method import FEW_CALLS, Effort
from dtfuzz.results.verdict import Judgement, Kind, Method, Verdict, unjudged

_SLIGHT_ULPS = 2
_OTHER_DRAWS = "it draws random numbers, and this back end's draws cannot be seen"


def decide(call: Call, progress: Progress = lambda _: None) -> Decision:
    """Judge the number, dtypes, shapes and values of the results. `progress` hears each step."""
    if mismatch := structural_mismatch(call.eager, call.compiled):
        return Decision(mismatch)
    at_depth = cache(partial(_at_depth, call, progress))
    if not call.is_short or _can_skip_range(call, at_depth):
        return at_depth()
    ranged = _by_range(call)
    is_settled = ranged.verdict is Verdict.MATCH or (
        ranged.verdict is Verdict.UNDEFINED and not call.size.is_model
    )
    if is_settled and not ranged.too_wide:
        return Decision(ranged)
    decision = _reconcile(call, ranged, at_depth())
    if decision.judgement.verdict is Verdict.ROUNDING and (wrong := _by_equality(call)):
        return Decision(wrong)
    return decision


def wrong_layout(call: Call) -> Judgement | None:
    """Results that share memory on one side only, or an output with other strides than eager's."""
    plain = [key for key, v in call.eager.items() if isinstance(v, Tensor) and is_plain(v)]
    eager, compiled = ({key: side[key] for key in plain} for side in (call.eager, call.compiled))
    return exact.layout_difference(eager, compiled)


def _can_skip_range(call: Call, at_depth: Callable[[], Decision]) -> bool:
    """Replaying many ops is slow, and is left out where it would seldom change the verdict."""
    if call.effort is Effort.SEARCH:
        return call.size.calls > FEW_CALLS
    if call.effort is Effort.REDUCE:
        deep = at_depth().judgement
        return _overrules_range(call, deep) and not deep.is_inside
    return False


def _by_range(call: Call) -> Judgement:
    ruling = judge(
        call.subject,
        {0: call.eager},
        {0: call.compiled},
        emulates_casts=call.emulates_casts,
        samples=call.effort.samples,
    )
    return replace(ruling.overall, method=Method.RANGE)


def _by_equality(call: Call) -> Judgement | None:
    """Nothing rounds in an exact call, so no difference in it is too small to count."""
    if not exactness.is_exact_call(call.subject):
        return None
    wrong = exact.difference(call.eager, call.compiled, layouts=False)
    return wrong and replace(wrong, method=Method.EQUALITY)


def _at_depth(call: Call, progress: Progress) -> Decision:
    decision = judge_at_depth(call, progress)
    found = decision.judgement
    draws_differ = call.is_random and not call.draws_alike
    if found.is_bug and draws_differ and not call.recording.has_taps:
        decision = Decision(unjudged(_OTHER_DRAWS))
    elif found.is_unseen and call.effort is not Effort.REPORT and not draws_differ:
        decision = replace(decision, judgement=_in_results(call, found))
    return replace(decision, judgement=replace(decision.judgement, method=Method.DEPTH))


def _in_results(call: Call, inside: Judgement) -> Judgement:
    """A fault inside the call, with a wrong result as its evidence if there is one.

    A reproducer can point only at a result, so the reducer cuts the program until one shows it.
    """
    untapped = replace(call, recording=Recording(), effort=Effort.REDUCE)
    outside = judge_at_depth(untapped).judgement
    if not outside.is_bug:
        return inside
    return replace(outside, op=inside.op, source=inside.source, culprit=inside.culprit)


def _reconcile(call: Call, ranged: Judgement, depth: Decision) -> Decision:
    """One verdict from those of the legal range and of the checks at depth."""
    deep = depth.judgement
    # An op that is folded into 16-bit weights rounds them again, which no op's bound allows for.
    may_be_folding = ranged.kind in (Kind.VALUE, Kind.ACCURACY) and call.recording.has_frozen_halves
    if may_be_folding and deep.verdict is Verdict.ROUNDING:
        return depth
    is_excused = ranged.verdict is Verdict.UNDEFINED and not call.size.is_model
    is_wrong = _overrules_range(call, deep) and not is_excused
    if ranged.kind is Kind.SCALAR_ROUNDING and (is_wrong or _is_slight(call, ranged)):
        return replace(depth, remarks=(f"{ranged.op} at {ranged.source}: {ranged.reason}",))
    if ranged.is_bug:
        return Decision(ranged, depth.fault)
    if is_wrong or (ranged.verdict is Verdict.UNJUDGED and deep.verdict is not Verdict.UNJUDGED):
        return depth
    if ranged.verdict is deep.verdict is Verdict.ROUNDING:
        size = (deep.reason or "").partition(", and")[0]
        resolution = min(filter(None, (ranged.resolution, deep.resolution)), default=None)
        return Decision(replace(ranged, reason=f"{ranged.reason}; {size}", resolution=resolution))
    return Decision(ranged)


def _overrules_range(call: Call, deep: Judgement) -> bool:
    """In a few ops, the range is the better judge of slight errors and of special values."""
    return deep.kind is Kind.VALUE or (deep.is_bug and call.size.is_model)


def _is_slight(call: Call, ranged: Judgement) -> bool:
    """Nearly every 16-bit model has an unrounded Python scalar that costs an ulp or two."""
    ulps = ranged.evidence.ulps if ranged.evidence else None
    return call.size.is_model and ulps is not None and ulps <= _SLIGHT_ULPS
