"""Find the first op that goes wrong, by compiling ever longer prefixes of the call.

A prefix keeps each op fused with its neighbours, as the op alone would not be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch.utils._pytree import tree_leaves

from dtfuzz.capture.repeatable import RepeatableCall
from dtfuzz.checking.comparison import CallPair, Modes, prepare
from dtfuzz.checking.result import Phase, Suspect
from dtfuzz.checking.steps import Line, Slot, TracedOp, slots_in
from dtfuzz.oracle.runs import rule
from dtfuzz.program.dtypes import Number
from dtfuzz.results.verdict import Evidence, Judgement, Kind, Part
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, Lowered, Target, Unit, Unsupported
from dtfuzz.targets.dynamo import explain

ROUND = 4  # prefixes per build: lowering that many costs about as much as starting the compiler
MAX_STEPS = 2000  # each round compiles up to ROUND graphs of this size
MAX_FATAL_STEPS = 64  # a crash ends the search, so these are tried one after another
_WRONG_VALUES = frozenset({Kind.VALUE, Kind.SPECIAL_VALUE, Kind.ACCURACY})


@dataclass(frozen=True)
class Prober:
    """Compiles prefixes as the whole function was compiled."""

    target: Callable[[], Target]
    dynamic: bool
    options: Mapping[str, Any]
    emulates_casts: bool
    enter: Callable[[Phase], None]


def locate(line: Line, judgement: Judgement, prober: Prober) -> Judgement | None:
    """The judgement with its op, line and operands. None if no prefix goes wrong in that way."""
    ends, seen = _ends(line), None
    if judgement.kind is Kind.MISSING_ERROR:
        step = line.refused
    elif judgement.kind is Kind.SCALAR_ROUNDING:
        place = judgement.op, judgement.source
        step = next((s for s in line.steps if (s.kernel_name, s.source) == place), None)
    elif len(ends) == 1 and not _is_constant(line, judgement.evidence):
        step = line.steps[ends[0] - 1]
    else:
        # A wrong dtype or shape may well end up as a wrong value, but not the other way round.
        is_value = judgement.kind in _WRONG_VALUES
        kinds = {*_WRONG_VALUES, Kind.DTYPE, Kind.SHAPE} if is_value else {judgement.kind}
        step, wrong = _search(line, kinds, prober)
        seen = wrong.evidence if wrong else None
    if step is None:
        return None
    found = replace(judgement, op=step.name, source=step.source)
    return _with_operands(line, step, found, seen) if step in line.steps else found


def first_bug(line: Line, prober: Prober) -> Judgement | None:
    """A wrong value that shows with eager's branches and random draws held fixed."""
    step, wrong = _search(line, {Kind.VALUE, Kind.SPECIAL_VALUE, Kind.SCALAR_ROUNDING}, prober)
    if step is None or wrong is None:
        return None
    found = replace(wrong, op=step.name, source=step.source)
    return _with_operands(line, step, found, wrong.evidence)


def suspects(line: Line, prober: Prober) -> Iterator[Suspect]:
    """Each op in turn, just before the prefix that it ends is run. The last one is the culprit."""
    ends = _ends(line)
    if len(ends) == 1:
        yield _suspect(line, ends[0])
        return
    for end in ends[:MAX_FATAL_STEPS]:
        yield _suspect(line, end)
        list(_probe(line, [end], prober))
    yield Suspect(None, only_source(line))


def only_source(line: Line) -> str | None:
    sources = {step.source for step in line.steps if step.computes}
    return sources.pop() if len(sources) == 1 else None


def _is_constant(line: Line, evidence: Evidence | None) -> bool:
    """Whether the wrong result is one that no op made, such as a Python number."""
    slot = evidence and line.outputs.get((evidence.part, evidence.position))
    return evidence is not None and evidence.part is Part.OUTPUT and slot in line.captured


def _suspect(line: Line, end: int) -> Suspect:
    return Suspect(line.steps[end - 1].name, line.steps[end - 1].source)


def _ends(line: Line) -> list[int]:
    """The lengths of the prefixes worth trying. Views count only where there is nothing else."""
    numbered = list(enumerate(line.steps, 1))
    return [n for n, s in numbered if s.computes] or [n for n, s in numbered if s.is_users]


def _search(
    line: Line, kinds: Collection[Kind | None], prober: Prober
) -> tuple[TracedOp | None, Judgement | None]:
    """The last step of the shortest prefix that has a bug of one of these kinds, and that bug."""
    ends = _ends(line)
    first: tuple[TracedOp | None, Judgement | None] = None, None
    while 0 < len(ends) <= MAX_STEPS:
        count = min(ROUND, len(ends))
        tried = [ends[len(ends) * (n + 1) // count - 1] for n in range(count)]
        for end, verdicts in zip(tried, _probe(line, tried, prober), strict=True):
            if wrong := next((v for v in verdicts if v.kind in kinds), None):
                first, ends = (line.steps[end - 1], wrong), [e for e in ends if e < end]
                break
            ends = [e for e in ends if e > end]
    return first


def _probe(line: Line, ends: Sequence[int], prober: Prober) -> Iterator[list[Judgement]]:
    """The bugs of each prefix. All are built at once, and each is run when it is asked for."""
    target = prober.target()
    prober.enter(Phase.COMPILING)
    built: list[tuple[Any, tuple[Any, ...], Lowered | Exception]] = []
    for end in ends:
        fn, args = line.prefix(end, line.alive_after(end))
        repeatable = RepeatableCall(fn, (args, {}), backward=False)
        with repeatable.open():
            repeatable.explore(CallPair(repeatable, Modes(), Modes()).subject.fn)
            unit = Unit(fn, [repeatable.reset()[0]], prober.dynamic, prober.options)
            try:
                with watch.errors_raised():
                    built.append((fn, args, target.lower(unit)))
            except (CompileFailure, Unsupported) as error:
                built.append((fn, args, error))
    prober.enter(Phase.COMPILING)
    target.link()
    for fn, args, lowered in built:
        yield _judge(fn, args, lowered, prober)


def _judge(
    fn: Any, args: tuple[Any, ...], lowered: Lowered | Exception, prober: Prober
) -> list[Judgement]:
    try:
        if isinstance(lowered, Exception):
            raise lowered
        compiled = lowered.load()
    except (CompileFailure, Unsupported) as error:
        return [explain(error)]
    if compiled is None:
        return []
    repeatable = RepeatableCall(fn, (args, {}), backward=False)
    with repeatable.open():
        pair, eager = prepare(repeatable, Modes(), random_incoming_grad=False)
        prober.enter(Phase.RUNNING)
        runs = pair.compiled(compiled)
        prober.enter(Phase.JUDGING)
        ruling = rule(pair.subject, eager, runs, explain, emulates_casts=prober.emulates_casts)
    return [judgement for _, judgement in ruling.bugs]


def _with_operands(
    line: Line, step: TracedOp, judgement: Judgement, seen: Evidence | None
) -> Judgement:
    """`seen` is what the prefix that ends in `step` got wrong."""
    evidence = judgement.evidence
    if evidence is None or evidence.eager is None or not step.is_pointwise:
        return judgement
    position, shape = line.steps.index(step), slots_in(step.results)[0].shape
    stays_put = all(later.is_pointwise for later in line.steps[position:] if later.computes)
    if seen and seen.eager is not None and (seen.part, seen.position) == (Part.OUTPUT, 0):
        index = evidence.index if stays_put and evidence.shape == shape else seen.index
    elif evidence.shape == shape:
        index = evidence.index
    else:
        return judgement
    operands = _operands(line, position, shape, index)
    is_special = judgement.kind is Kind.VALUE and not all(map(math.isfinite, operands))
    kind = Kind.SPECIAL_VALUE if is_special else judgement.kind
    return replace(judgement, kind=kind, evidence=replace(evidence, operands=operands))


def _operands(
    line: Line, position: int, shape: tuple[int, ...], index: tuple[int, ...]
) -> tuple[Number, ...]:
    args, kwargs = line.steps[position].arguments
    leaves = tree_leaves((args, {name: value for name, value in kwargs.items() if name != "out"}))
    fn, inputs = line.prefix(position, slots_in(leaves))
    tensors = iter(fn(*inputs))
    return tuple(
        next(tensors).expand(shape)[index].item() if isinstance(leaf, Slot) else leaf
        for leaf in leaves
        if isinstance(leaf, Slot) or type(leaf) in (int, float)
    )
