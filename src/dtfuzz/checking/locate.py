"""Find the first op that goes wrong, by compiling ever longer prefixes of the call.

A prefix keeps each op fused with its neighbours, as the op alone would not be.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from dtfuzz.capture.copies import Copier
from dtfuzz.capture.modes import Modes
from dtfuzz.capture.repeatable import RepeatableCall
from dtfuzz.capture.trace import Piece, Slot, Trace, TracedOp, slots_in
from dtfuzz.checking.comparison import CallPair, prepare
from dtfuzz.checking.result import Phase, Suspect
from dtfuzz.oracle.bounds import BOUNDS
from dtfuzz.oracle.depth.spread import is_same
from dtfuzz.oracle.runs import rule
from dtfuzz.oracle.tape import kernel_of
from dtfuzz.results.verdict import Evidence, Judgement, Kind, Part
from dtfuzz.targets import watch
from dtfuzz.targets.base import CompileFailure, Lowered, Target, Unit, Unsupported
from dtfuzz.targets.dynamo import explain

ROUND = 4  # prefixes per build: lowering that many costs about as much as starting the compiler
MAX_FATAL_STEPS = 64  # a crash ends the search, so these are tried one after another
_WRONG_VALUES = frozenset({Kind.VALUE, Kind.SPECIAL_VALUE, Kind.ACCURACY})


@dataclass(frozen=True)
class Prober:
    """Compiles prefixes as the whole function was compiled."""

    target: Callable[[], Target]
    dynamic: bool | None
    options: Mapping[str, Any]
    emulates_casts: bool
    enter: Callable[[Phase], None]

    def run(self, fn: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Compile `fn`, and call it once."""
        target = self.target()
        self.enter(Phase.COMPILING)
        samples = tree_map_only(torch.Tensor, Copier(), arguments)
        with watch.errors_raised(), watch.without_graph_caches():
            lowered = target.lower(Unit(fn, [samples], bool(self.dynamic), self.options))
            target.link()
            compiled = lowered.load()
            assert compiled is not None
            self.enter(Phase.RUNNING)
            return compiled(*arguments)


def locate(line: Trace, judgement: Judgement, prober: Prober) -> Judgement | None:
    """The judgement with its op, line and operands. None if no prefix goes wrong in that way."""
    ends, seen = _ends(line), None
    if judgement.kind is Kind.MISSING_ERROR:
        step = line.refused
    elif judgement.kind is Kind.SCALAR_ROUNDING:
        place = judgement.op, judgement.source
        step = next((s for s in line.steps if (_kernel_name(s), s.source) == place), None)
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


def suspects(line: Trace, prober: Prober) -> Iterator[Suspect]:
    """Each op in turn, just before the prefix that it ends is run. The last one is the culprit."""
    ends = _ends(line)
    if len(ends) == 1:
        yield _suspect(line, ends[0])
        return
    for end in ends[:MAX_FATAL_STEPS]:
        yield _suspect(line, end)
        list(_probe([line.piece(range(end))], prober))
    yield Suspect(None, only_source(line))


def rounded_scalars(line: Trace, prober: Prober) -> Iterator[str]:
    """Remarks on the Python numbers that eager rounds to 16 bits, and compiled code does not."""
    found: dict[tuple[str, str | None], tuple[int, torch.Tensor]] = {}
    for n, step in enumerate(line.steps):
        if (step.name, step.source) not in found and (wide := _unrounded(step)) is not None:
            found[step.name, step.source] = n, wide
    if not found:
        return
    piece = line.piece([n for n, _ in found.values()], apart=True)
    compiled = prober.run(piece.fn, tree_map_only(torch.Tensor, Copier(), piece.arguments))
    for ((op, source), (_, wide)), result in zip(found.items(), compiled, strict=True):
        if is_same(result, wide):
            dtype = str(wide.dtype).removeprefix("torch.")
            yield f"{op} at {source}: eager rounds a Python number to {dtype}, compiled does not"


def _unrounded(step: TracedOp) -> torch.Tensor | None:
    """The result of a 16-bit op on a Python number, computed in fp32. None if it is eager's too."""
    numbers = [leaf for leaf in tree_leaves(step.arguments) if type(leaf) is float]
    if not (numbers and isinstance(step.results, Slot) and _is_pointwise(step)):
        return None
    operands = [step.values[slot].tensor for slot in slots_in(step.arguments)]
    if not (step.source and all(t.is_floating_point() and t.itemsize == 2 for t in operands)):
        return None
    result = step.values[step.results].tensor
    if torch.tensor(numbers, dtype=result.dtype, device="cpu").tolist() == numbers:
        return None
    args, kwargs = tree_map_only(Slot, lambda s: step.values[s].tensor.float(), step.arguments)
    wide: torch.Tensor = step.func(*args, **kwargs).to(result.dtype)
    return None if is_same(wide, result) else wide


def only_source(line: Trace) -> str | None:
    sources = {step.source for step in line.steps if step.computes}
    return sources.pop() if len(sources) == 1 else None


def _kernel_name(step: TracedOp) -> str:
    return kernel_of(step.name, step.arguments[1])


def _is_pointwise(step: TracedOp) -> bool:
    bound = BOUNDS.get(step.name)
    return bound.pointwise if bound else torch.Tag.pointwise in getattr(step.func, "tags", ())


def _is_constant(line: Trace, evidence: Evidence | None) -> bool:
    """Whether the wrong result is one that no op made, such as a Python number."""
    slot = evidence and line.outputs.get((evidence.part, evidence.position))
    return evidence is not None and evidence.part is Part.OUTPUT and slot not in line.makers


def _suspect(line: Trace, end: int) -> Suspect:
    return Suspect(line.steps[end - 1].name, line.steps[end - 1].source)


def _ends(line: Trace) -> list[int]:
    """The lengths of the prefixes worth trying. Views count only where there is nothing else."""
    numbered = list(enumerate(line.steps, 1))
    return [n for n, s in numbered if s.computes] or [n for n, s in numbered if s.is_users]


def _search(
    line: Trace, kinds: Collection[Kind | None], prober: Prober
) -> tuple[TracedOp | None, Judgement | None]:
    """The last step of the shortest prefix that has a bug of one of these kinds, and that bug."""
    ends = _ends(line)
    first: tuple[TracedOp | None, Judgement | None] = None, None
    while ends:
        count = min(ROUND, len(ends))
        tried = [ends[len(ends) * (n + 1) // count - 1] for n in range(count)]
        prefixes = [line.piece(range(end)) for end in tried]
        for end, verdicts in zip(tried, _probe(prefixes, prober), strict=True):
            if wrong := next((v for v in verdicts if v.kind in kinds), None):
                first, ends = (line.steps[end - 1], wrong), [e for e in ends if e < end]
                break
            ends = [e for e in ends if e > end]
    return first


def _probe(pieces: Sequence[Piece], prober: Prober) -> Iterator[list[Judgement]]:
    """The bugs of each piece. All are built at once, and each is run when it is asked for."""
    target = prober.target()
    prober.enter(Phase.COMPILING)
    built: list[tuple[Any, tuple[Any, ...], Lowered | Exception]] = []
    for piece in pieces:
        fn, args = piece.fn, piece.arguments
        repeatable = RepeatableCall(fn, (args, {}), backward=False)
        with repeatable.open():
            repeatable.explore(CallPair(repeatable, Modes(), Modes()).subject.fn)
            unit = Unit(fn, [repeatable.reset()[0]], bool(prober.dynamic), prober.options)
            try:
                with watch.errors_raised(), watch.without_graph_caches():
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
        pair, eager = prepare(repeatable, Modes(), (False,))
        prober.enter(Phase.RUNNING)
        runs = pair.compiled(compiled)
        prober.enter(Phase.JUDGING)
        ruling = rule(pair.subject, eager, runs, explain, emulates_casts=prober.emulates_casts)
    return [judgement for _, judgement in ruling.bugs]


def _with_operands(
    line: Trace, step: TracedOp, judgement: Judgement, seen: Evidence | None
) -> Judgement:
    """`seen` is what the prefix that ends in `step` got wrong."""
    evidence = judgement.evidence
    if evidence is None or evidence.eager is None or not _is_pointwise(step):
        return judgement
    position, shape = line.steps.index(step), slots_in(step.results)[0].shape
    stays_put = all(_is_pointwise(later) for later in line.steps[position:] if later.computes)
    if seen and seen.eager is not None and (seen.part, seen.position) == (Part.OUTPUT, 0):
        index = evidence.index if stays_put and evidence.shape == shape else seen.index
    elif evidence.shape == shape:
        index = evidence.index
    else:
        return judgement
    operands = step.operands_at(index)
    is_special = judgement.kind is Kind.VALUE and not all(map(math.isfinite, operands))
    kind = Kind.SPECIAL_VALUE if is_special else judgement.kind
    return replace(judgement, kind=kind, evidence=replace(evidence, operands=operands))
