"""Find the culprit by experiment: the narrowest switch that cures a case.

Many switches cure a bug by accident, since any change may keep a case from the faulty code. So one
experiment comes first: Inductor's last graph is run in eager or, failing that, with every op in
eager's own kernel. If the case still fails, the graph itself is wrong, and the culprit is a rewrite
or a decomposition. If not, the graph is right, and the culprit is a lowering or something after it.
Of several cures on the guilty side the last in the pipeline is blamed, since those before it only
made the code that it got wrong.

The search never sees the case: it yields attempts, and is told how each went.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import TypeVar

from dtfuzz.program.graph import SWITCHBOARDS, Setting
from dtfuzz.reduce.search import Search
from dtfuzz.results.finding import Diagnosis, Replay
from dtfuzz.results.switch import (
    CODEGEN,
    DECOMPOSITION,
    DYNAMO,
    FIXED,
    FUNCTIONALISED,
    INLINED_WRITES,
    LOWERING,
    MERGED_INPUTS,
    PATTERN,
    TRACER,
    UNOPTIMISED,
    WRITE_ORDER,
    Switch,
    Use,
)
from dtfuzz.results.target import INDUCTOR, REWRITTEN
from dtfuzz.results.verdict import Culprit

T = TypeVar("T")
ONE_BY_ONE = 6  # switches; a longer list is halved first
_MOST_STAND_INS = 4  # rounds of patterns that take another's place
AOT_AUTOGRAD, DECOMPOSED = "aot_eager", "aot_eager_decomp_partition"
EMULATED, SCALAR = "emulate_precision_casts", "cpp.simdlen=1"
_BACKENDS = {DYNAMO: "eager", AOT_AUTOGRAD: AOT_AUTOGRAD, DECOMPOSED: DECOMPOSED}
NO_VECTORS: Setting = ("cpp.simdlen", 1)
_FLAGS: dict[str, Setting] = {EMULATED: (EMULATED, True), SCALAR: NO_VECTORS}
_NO_PATTERNS: Setting = ("pattern_matcher", False)
# Every other op's code passes through these and views, so they are the last to be blamed.
_CONSTANT = "aten.full"
_CONVEYORS = {"prims.convert_element_type", "aten.copy_", "aten.copy", "aten.clone", _CONSTANT}
_ANY_OP = ["aten.add"]  # what the reducer writes where any op keeps the bug


@dataclass(frozen=True)
class Attempt:
    backend: str = INDUCTOR
    off: frozenset[Switch] | None = None  # None: the compiler is not hooked at all
    settings: tuple[Setting, ...] = ()  # on top of the case's own
    unset: tuple[str, ...] = ()  # those of the case's own settings to leave at their defaults


@dataclass(frozen=True)
class Answer:
    replay: Replay  # SKIPPED also if it failed in another way, which is no cure
    uses: tuple[Use, ...] = ()


@dataclass(frozen=True)
class FixingSwitch:
    diagnosis: Diagnosis
    # What cases with this cause have in common. The first two items make the switch narrow, and
    # any others say what its part did to the case. Empty if it is too broad to tell causes apart.
    mark: tuple[object, ...] = ()


@dataclass(frozen=True)
class Examination:
    ablation: Mapping[str, Replay]  # by stage or setting, in pipeline order
    cure: FixingSwitch | None = None


Experiments = Search[Attempt, Answer, T]


def examine(
    backend: str, settings: Sequence[str], flags: Sequence[str], seek: bool = True
) -> Experiments[Examination]:
    """Try each stage of the compiler and each of `flags`. Then, if asked, `seek` the culprit."""
    attempts = {stage: Attempt(name) for stage, name in _BACKENDS.items()}
    attempts[INDUCTOR] = Attempt(off=frozenset())
    if backend == INDUCTOR:
        attempts |= {f: Attempt(settings=(_FLAGS[f],)) for f in flags if f not in settings}
    answers = dict(zip(attempts, (yield list(attempts.values())), strict=True))
    ablation = {label: answer.replay for label, answer in answers.items()}
    if not seek:
        return Examination(ablation)
    failing = {label for label, replay in ablation.items() if replay is Replay.FAILS}
    cured = {label for label, replay in ablation.items() if replay is Replay.PASSES}
    cure: FixingSwitch | None
    uses = answers[INDUCTOR].uses
    if INDUCTOR in cured and backend != INDUCTOR:
        cure = _broad(backend, "export or runtime")
    elif DYNAMO in failing:
        cure = (yield from _in_front(uses, DYNAMO)) or _broad(DYNAMO, "tracing")
    elif AOT_AUTOGRAD in failing and DECOMPOSED not in cured:
        cure = yield from _in_front(uses, TRACER, DECOMPOSITION)
        cure = cure or _needed(uses, MERGED_INPUTS, FUNCTIONALISED) or _broad(TRACER, "tracing")
    elif UNOPTIMISED[0] in settings and (cure := (yield from _in_settings(UNOPTIMISED[:1]))):
        cure = undefined(SCALAR in cured, cure.diagnosis.workaround)
    elif INDUCTOR in cured:  # the hooks turn the graph caches off
        cure = yield from _in_settings(settings)
    else:
        before = uses if DECOMPOSED in failing else ()
        cure = yield from _in_front(before, TRACER, DECOMPOSITION)
        cure = cure or (yield from _in_inductor(uses, settings, SCALAR in cured))
    if cure is None and DECOMPOSED in failing:
        cure = _needed(uses, MERGED_INPUTS, FUNCTIONALISED)
        cure = cure or _broad(TRACER, "decomposition or partitioning")
    if cure is None and INDUCTOR in failing and DECOMPOSED in cured:
        cure = _needed(uses, WRITE_ORDER) or _broad(INDUCTOR, "as a whole")
    if cure is None:
        return Examination(ablation)
    # The flag is meant for users, so it comes before a private call or another back end.
    workarounds = [_as_option(_FLAGS[EMULATED])] if EMULATED in cured else []
    workarounds += filter(None, [cure.diagnosis.workaround])
    backends = (_BACKENDS[stage] for stage in (AOT_AUTOGRAD, DYNAMO) if stage in cured)
    workarounds += (f'torch.compile(fn, backend="{name}")' for name in backends)
    workaround = next(iter(workarounds), None) if backend == INDUCTOR else None
    diagnosis = replace(cure.diagnosis, workaround=workaround)
    return Examination(ablation, replace(cure, diagnosis=diagnosis))


def _in_front(uses: Sequence[Use], *stages: str) -> Experiments[FixingSwitch | None]:
    """Look in these stages, which come before Inductor's own."""
    own = [use for use in uses if use.switch.stage in stages and use.switch not in FIXED]
    cures = yield from _together([use for use in own if use.is_optimisation])
    cures = cures or (yield from _cures([use for use in own if not use.is_optimisation]))
    return _narrow(cures[-1], _as_option(cures[-1].setting)) if cures else None


def _needed(uses: Sequence[Use], *switches: Switch) -> FixingSwitch | None:
    """The first of these parts that acted. The reducer would have removed any needless use."""
    acted = {use.switch: use for use in uses}
    return next((_narrow(acted[switch], None) for switch in switches if switch in acted), None)


def _in_inductor(
    uses: Sequence[Use], settings: Sequence[str], by_vectors: bool
) -> Experiments[FixingSwitch | None]:
    own = [use for use in uses if use.switch.stage not in (DYNAMO, TRACER)]
    lowerings = [use for use in own if use.switch.stage == LOWERING]
    writes = [use for use in own if use.switch == INLINED_WRITES]
    rewrites = [u for u in own if not (u.is_optimisation or u.switch in FIXED)]
    rewrites = [use for use in rewrites if use not in (*lowerings, *writes)]
    (early,) = yield [Attempt(REWRITTEN)]
    if early.replay is Replay.FAILS and (cure := (yield from _in_graph(rewrites, REWRITTEN))):
        return cure
    sides = [_in_graph(rewrites), _in_code(own, lowerings, writes, settings, by_vectors)]
    if (yield from _curing([lowerings] if lowerings else [])):
        sides.reverse()
    for side in (*sides, _in_front(uses, TRACER), _in_several(rewrites)):
        if cure := (yield from side):
            return cure
    return None


def _in_several(rewrites: list[Use]) -> Experiments[FixingSwitch | None]:
    """Look for rewrites that are each enough to do the harm, so that none cures alone."""
    patterns = [use for use in rewrites if use.switch.stage == PATTERN]
    option = yield from _first_option([_NO_PATTERNS])
    if option and patterns:
        found = yield from _stood_in_for(patterns, {use.switch for use in rewrites})
        return (
            _narrow(found[0], option) if found else replace(_narrow(patterns[-1], option), mark=())
        )
    passes = [use for use in rewrites if use.switch.stage not in (PATTERN, DECOMPOSITION)]
    if not (passes and (yield from _curing([passes]))):
        return None
    rests = [[other for other in passes if other is not use] for use in passes]
    enough = yield from _curing(rests)
    needed = [use for use, rest in zip(passes, rests, strict=True) if rest not in enough]
    return _narrow(needed[0], option) if needed else None


def _in_graph(uses: list[Use], on: str = INDUCTOR) -> Experiments[FixingSwitch | None]:
    """Look among the passes, patterns and decompositions, which rewrite the graph.

    The experiments are made `on` this back end.
    """
    # A pass can be kept from a wrong decomposition's ops, and cure nothing. The reverse is common.
    passes = [use for use in uses if use.switch.stage != DECOMPOSITION]
    passes.sort(key=lambda use: bool(use.takes or use.makes or use.alters))  # some only reorder
    if cures := (yield from _cures(passes, on)):
        if cures[-1].switch.stage != PATTERN:
            after = uses[uses.index(cures[-1]) + 1 :]
            within = takewhile(lambda use: use.switch.stage == PATTERN, after)
            cures += yield from _stood_in_for(list(within), {use.switch for use in uses}, on)
        return _narrow(cures[-1], (yield from _first_option(_options_for(cures))))
    cures = yield from _cures([use for use in uses if use not in passes], on)
    return _narrow(cures[-1], None) if cures else None


def _stood_in_for(
    patterns: list[Use], original: set[Switch], on: str = INDUCTOR
) -> Experiments[list[Use]]:
    """Find a pattern that cures the case once those that match in its place are off too."""
    groups = {use: frozenset({use.switch}) for use in patterns[-ONE_BY_ONE:]}
    for _ in range(_MOST_STAND_INS):
        answers = (yield [Attempt(on, off) for off in groups.values()]) if groups else []
        for (use, off), answer in zip(list(groups.items()), answers, strict=True):
            if answer.replay is Replay.PASSES:
                return [use]
            matched = {other.switch for other in answer.uses if other.switch.stage == PATTERN}
            del groups[use]
            if new := matched - original - off:
                groups[use] = off | new
    return []


def _in_code(
    uses: list[Use],
    lowerings: list[Use],
    writes: list[Use],
    settings: Sequence[str],
    by_vectors: bool,
) -> Experiments[FixingSwitch | None]:
    """Look among the lowerings, the optimisations after them, and the case's own settings.

    Running any op in eager's kernel also keeps it out of the loop of a write. So if that alone
    cures the case, no op is at fault.
    """
    lowerings = sorted(lowerings, key=_computes)
    optimisations = [use for use in uses if use.is_optimisation]
    if len(lowerings) <= ONE_BY_ONE:  # asked ahead, so that they share a build
        yield [_without(group) for group in (optimisations, *([use] for use in lowerings + writes))]
    inlined = yield from _cures(writes)
    cures = inlined or (yield from _cures(lowerings))
    ops = sorted(use.switch.name for use in cures if _computes(use))
    if found := (yield from _together(optimisations)):
        named = _narrow(found[-1], _as_option(found[-1].setting))
        # With no op that computes, it is told apart by the constants that it must see into.
        what = ops or [str(own.takes) for own in cures if own.switch.name == _CONSTANT]
        if what == _ANY_OP:  # which tells nothing, so the ops around it must agree too
            what = sorted(use.switch.name for use in lowerings if _computes(use))
        is_marked = named.mark or not what
        return named if is_marked else replace(named, mark=(named.diagnosis.culprit, what))
    if inlined:
        return _narrow(inlined[0], None)
    if len(ops) != 1 and (cure := (yield from _in_settings(settings))):
        return cure
    if ops == _ANY_OP and not by_vectors and (cure := _needed(uses, WRITE_ORDER)):
        return cure  # falling back only moved the op to another place among the writes
    if cures and by_vectors:
        use = replace(cures[-1], source=cures[-1].vector_source or cures[-1].source)
        return _narrow(use, _as_option(_FLAGS[SCALAR]), ops, SCALAR)
    if cures:
        return _narrow(cures[-1], cures[-1].call, ops)
    return _broad(CODEGEN, "vectorisation", _as_option(_FLAGS[SCALAR])) if by_vectors else None


def presumed(use: Use) -> FixingSwitch:
    """What `examine` would find, were this part the only one to cure a case."""
    return _narrow(use, None, *([[use.switch.name]] if use.switch.stage == LOWERING else []))


def undefined(by_vectors: bool, workaround: str | None = None) -> FixingSwitch:
    """Only undefined behaviour lets the C++ optimiser change a result, whatever ops lead to it."""
    found = Diagnosis(Culprit(CODEGEN, "undefined behaviour in C++"), workaround=workaround)
    return FixingSwitch(found, (found.culprit, by_vectors))


def _computes(use: Use) -> bool:
    return not use.is_view and use.switch.name not in _CONVEYORS


def _in_settings(names: Sequence[str]) -> Experiments[FixingSwitch | None]:
    for name in (yield from _passing({name: Attempt(unset=(name,)) for name in names})):
        return _broad("setting", name, f"leave {name} at its default")
    return None


def _broad(stage: str, name: str, workaround: str | None = None) -> FixingSwitch:
    return FixingSwitch(Diagnosis(Culprit(stage, name), workaround=workaround))


def _narrow(use: Use, workaround: str | None, *context: object) -> FixingSwitch:
    switch = use.switch
    is_op = switch.stage in (LOWERING, DECOMPOSITION)
    takes, makes = ", ".join(use.takes), ", ".join(use.makes)
    if use.is_optimisation or switch in FIXED:
        change = f"of a write through {takes}" if takes else None
        found = Diagnosis(Culprit(switch.stage, switch.name), use.source, change, workaround)
        is_telling = use.is_narrow or takes  # a broad part tells only by what it was given
        return FixingSwitch(found, (switch.stage, switch.name, use.takes) if is_telling else ())
    if is_op or switch.op:
        change = f"on {takes}" if takes else None
    else:
        verbs = {"removes": takes, "adds": makes, "changes the operands of": ", ".join(use.alters)}
        change = "; ".join(f"{verb} {ops}" for verb, ops in verbs.items() if ops)
        change = change or (None if switch == INLINED_WRITES else "reorders or rewires nodes")
    # A pattern is one rewrite, whatever ops it happens to meet.
    what = () if switch.stage == PATTERN else (use.takes, use.makes, *use.alters)
    mark = (switch.stage if is_op else "rewrite", switch.name, *what, *context)
    return FixingSwitch(
        Diagnosis(Culprit(switch.stage, switch.name), use.source, change, workaround), mark
    )


def _as_option(setting: Setting | None) -> str | None:
    if setting is None:
        return None
    board, _, name = setting[0].partition(".")
    if board in SWITCHBOARDS:
        return f"{SWITCHBOARDS[board]}.{name} = {setting[1]}"
    return f"torch.compile(fn, options={dict([setting])!r})".replace("'", '"')


def _options_for(cures: list[Use]) -> list[Setting]:
    """The options that may work around it. They skip whole passes, never one step or pattern."""
    if cures[-1].switch.stage == PATTERN:
        return [_NO_PATTERNS]
    names = (
        use.within or use.switch.name for use in reversed(cures) if use.switch.stage != PATTERN
    )
    return [("disabled_passes", name) for name in dict.fromkeys(names)]


def _first_option(settings: Iterable[Setting]) -> Experiments[str | None]:
    for setting in settings:
        if (yield from _passing({setting: Attempt(settings=(setting,))})):
            return _as_option(setting)
    return None


def _cures(uses: list[Use], on: str = INDUCTOR) -> Experiments[list[Use]]:
    """The parts that cure the case when turned off alone. A long list is halved, later first."""
    while len(uses) > ONE_BY_ONE:
        halves = [uses[: len(uses) // 2], uses[len(uses) // 2 :]]
        if not (curing := (yield from _curing(halves, on))):
            break  # together they may break the compiler, where one alone would not
        uses = curing[-1]
    return [use for (use,) in (yield from _curing([[use] for use in uses], on))]


def _together(uses: list[Use]) -> Experiments[list[Use]]:
    """As `_cures`, for parts that seldom cure, so that one attempt turns them all off first."""
    (answer,) = (yield [_without(uses)]) if uses else [Answer(Replay.FAILS)]
    return [] if answer.replay is Replay.FAILS else (yield from _cures(uses))


def _curing(groups: list[list[Use]], on: str = INDUCTOR) -> Experiments[list[list[Use]]]:
    attempts = {n: _without(group, on) for n, group in enumerate(groups)}
    return [groups[n] for n in (yield from _passing(attempts))]


def _without(uses: list[Use], on: str = INDUCTOR) -> Attempt:
    return Attempt(on, frozenset(use.switch for use in uses))


def _passing(attempts: Mapping[T, Attempt]) -> Experiments[list[T]]:
    answers = (yield list(attempts.values())) if attempts else []
    return [key for key, a in zip(attempts, answers, strict=True) if a.replay is Replay.PASSES]
