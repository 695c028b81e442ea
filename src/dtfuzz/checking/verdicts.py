"""Choose the judge for a call: tight bounds for a short one, the checks at depth for the rest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from torch import Tensor

from dtfuzz.capture.copies import is_plain
from dtfuzz.capture.observe import Results
from dtfuzz.capture.recording import Recording
from dtfuzz.checking.comparison import ONLY_SET, CallPair, Function
from dtfuzz.oracle.depth.faults import Fault
from dtfuzz.oracle.depth.judge import DeepCall, DeepRuling, is_folding, judge_at_depth
from dtfuzz.oracle.exact import layout_difference
from dtfuzz.oracle.runs import Runs, rule
from dtfuzz.results.verdict import Judgement, Kind, Part, Verdict
from dtfuzz.targets import taps
from dtfuzz.targets.dynamo import explain

_SLIGHT_ULPS = 2
_FEW_CALLS = 8  # a function with no more is about its ops, and not a model
_VALUES = (Kind.VALUE, Kind.SPECIAL_VALUE, Kind.ACCURACY, Kind.SCALAR_ROUNDING)


@dataclass(frozen=True)
class CompiledCall:
    pair: CallPair
    eager: Runs
    compiled: Runs
    recording: Recording
    fn: Function | None  # the compiled function, if it may be called again
    keeps_layouts: bool  # the compiler promises eager's aliasing and strides


@dataclass(frozen=True)
class CallVerdict:
    judgement: Judgement
    fault: Fault | None = None  # what the checks at depth found
    remarks: tuple[str, ...] = ()
    is_about_values: bool = False  # both sides ran, and the checks at depth met a difference

    @property
    def is_inside(self) -> bool:
        """Whether the evidence is a value inside the call, and not one of its results."""
        evidence = self.judgement.evidence
        if self.fault is None or self.fault.judgement is not self.judgement:
            return False
        return evidence is None or evidence.part is Part.INTERMEDIATE

    @property
    def rank(self) -> int:
        return list(Verdict).index(self.judgement.verdict)


def decide(
    call: CompiledCall, emulates_casts: bool, progress: Callable[[str], None]
) -> CallVerdict:
    verdict = _by_value(call, emulates_casts, progress)
    if verdict.judgement.is_bug or not (call.eager.results and call.compiled.results):
        return verdict
    sides = (call.eager.results[ONLY_SET], call.compiled.results[ONLY_SET])
    plain = [k for k, v in sides[0].items() if isinstance(v, Tensor) and is_plain(v)]
    layout = layout_difference(*({key: side[key] for key in plain} for side in sides))
    if layout is None or not call.keeps_layouts:
        return verdict
    partner = layout.evidence and layout.evidence.partner
    repeatable = call.pair.repeatable
    is_model = repeatable.torch_calls > _FEW_CALLS and bool(repeatable.modules)
    is_own_layout = is_model and layout.kind is Kind.STRIDE  # as when a product is padded
    if (call.pair.is_short and not is_own_layout) or (partner and partner[0] is Part.INPUT):
        return CallVerdict(layout)
    return replace(verdict, remarks=(*verdict.remarks, str(layout.reason)))


def _by_value(
    call: CompiledCall, emulates_casts: bool, progress: Callable[[str], None]
) -> CallVerdict:
    pair, eager, compiled = call.pair, call.eager, call.compiled
    ran = bool(eager.results and compiled.results)
    if ran and not pair.is_short:
        eager, compiled = _without_values(eager.results[ONLY_SET], compiled.results[ONLY_SET])
    tight = rule(pair.subject, eager, compiled, explain, emulates_casts=emulates_casts).overall
    if not ran or (tight.is_bug and tight.kind not in _VALUES):
        return CallVerdict(tight)
    is_settled = tight.verdict in (Verdict.MATCH, Verdict.UNDEFINED)
    if pair.is_short and is_settled and not tight.too_wide:
        return CallVerdict(tight)
    if not pair.is_short and tight.verdict is Verdict.UNJUDGED:
        return CallVerdict(tight)
    deep = _at_depth(call, progress)
    from_depth = CallVerdict(
        deep.judgement, deep.fault, deep.remarks, deep.judgement.verdict is not Verdict.MATCH
    )
    if not pair.is_short or is_folding(tight, deep.judgement, call.recording):
        return from_depth
    # Bounds that know each op say more about a short call, wherever they say anything.
    is_wrong = deep.judgement.kind is Kind.VALUE and tight.verdict is not Verdict.UNDEFINED
    if tight.kind is Kind.SCALAR_ROUNDING and (is_wrong or _is_slight(tight, pair)):
        return replace(from_depth, remarks=(f"{tight.op} at {tight.source}: {tight.reason}",))
    if tight.is_bug:
        return CallVerdict(tight, deep.fault)
    if is_wrong or (
        tight.verdict is Verdict.UNJUDGED and deep.judgement.verdict is not tight.verdict
    ):
        return from_depth
    if tight.verdict is deep.judgement.verdict is Verdict.ROUNDING:
        size = (deep.judgement.reason or "").partition(", and")[0]
        resolution = min(filter(None, (tight.resolution, deep.judgement.resolution)), default=None)
        return CallVerdict(replace(tight, reason=f"{tight.reason}; {size}", resolution=resolution))
    return CallVerdict(tight)


def _at_depth(call: CompiledCall, progress: Callable[[str], None]) -> DeepRuling:
    def traced() -> Results | None:
        if call.fn is None:
            return None
        with taps.without_backend():
            return call.pair.compiled(call.fn).results.get(ONLY_SET)

    eager, compiled = call.eager.results[ONLY_SET], call.compiled.results[ONLY_SET]
    is_random = call.pair.repeatable.is_random
    deep = DeepCall(call.pair.subject, ONLY_SET, eager, compiled, call.recording, traced, is_random)
    return judge_at_depth(deep, progress)


def _without_values(eager: Results, compiled: Results) -> tuple[Runs, Runs]:
    """What is left to compare is their number, types, dtypes and shapes."""

    def agree(a: object, b: object) -> bool:
        both = isinstance(a, Tensor) and isinstance(b, Tensor)
        return both and (a.dtype, a.shape) == (b.dtype, b.shape)  # type: ignore[attr-defined]

    done = {key for key in eager if agree(eager[key], compiled.get(key))}
    done = done if eager.keys() == compiled.keys() else set()
    left = (
        {key: value for key, value in side.items() if key not in done} for side in (eager, compiled)
    )
    first, second = (Runs({ONLY_SET: side}, {}) for side in left)
    return first, second


def _is_slight(judgement: Judgement, pair: CallPair) -> bool:
    ulps = judgement.evidence.ulps if judgement.evidence else None
    is_model = pair.repeatable.torch_calls > _FEW_CALLS or any(
        tensor.is_floating_point() and tensor.dim() > 1 for tensor in pair.repeatable.captured
    )
    return is_model and ulps is not None and ulps <= _SLIGHT_ULPS
