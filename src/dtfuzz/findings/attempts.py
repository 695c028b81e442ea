"""Carry out the experiments of `culprit` and `recognise`, many cases' at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from dtfuzz.findings import culprit
from dtfuzz.findings.culprit import Answer, Attempt, Experiments
from dtfuzz.findings.outcome import Outcome, Patience, RunPrograms
from dtfuzz.program.graph import Program
from dtfuzz.reduce.search import about, run_together
from dtfuzz.results.finding import Case, Hit, Replay
from dtfuzz.results.verdict import EAGER_REFUSES, Judgement, Kind, Verdict

T = TypeVar("T")
Subject = Case | Hit


def carried_out(searches: Sequence[tuple[Subject, Experiments[T]]], ask: RunPrograms) -> list[T]:
    """Each search's result. All their subjects are of one target."""

    def answer(asked: list[tuple[Subject, Attempt]]) -> list[Answer]:
        answers = {}
        ways = [(attempt.backend, Patience.to_explain(case.judgement)) for case, attempt in asked]
        for backend, patience in dict.fromkeys(ways):
            group = {n: item for n, item in enumerate(asked) if ways[n] == (backend, patience)}
            programs = [_as_attempted(case.program, attempt) for case, attempt in group.values()]
            off, target = [attempt.off for _, attempt in group.values()], asked[0][0].target
            outcomes = ask(target, programs, backend=backend, off=off, patience=patience)
            for (n, (case, _)), outcome in zip(group.items(), outcomes, strict=True):
                answers[n] = _answer(case, outcome)
        return [answers[n] for n in range(len(asked))]

    paired = [about(subject, search) for subject, search in searches]
    return run_together(paired, answer, lambda asked: (id(asked[0]), asked[1]))


def replay_of(case: Subject, outcome: Outcome) -> Replay:
    """Whether an outcome shows the case's failure again."""
    if outcome.result is None or outcome.result.verdict is Verdict.UNJUDGED:
        reason = outcome.result.reason if outcome.result else None
        both_raise = (reason or "").startswith(EAGER_REFUSES)
        is_mended = both_raise and case.judgement.kind is Kind.MISSING_ERROR
        return Replay.PASSES if is_mended else Replay.SKIPPED
    return Replay.FAILS if failures_like(case, outcome) else Replay.PASSES


def failures_like(case: Subject, outcome: Outcome) -> list[Judgement]:
    kind = case.judgement.kind
    found = (hit.judgement for hit in outcome.result.hits) if outcome.result else ()
    return [other for other in found if kind and other.kind and other.kind.family is kind.family]


def settings_of(program: Program) -> dict[str, Any]:
    return dict(program.settings) | ({culprit.EMULATED: True} if program.emulate_casts else {})


def _as_attempted(program: Program, attempt: Attempt) -> Program:
    options = {k: value for k, value in settings_of(program).items() if k not in attempt.unset}
    options |= dict(attempt.settings)
    emulates = bool(options.pop(culprit.EMULATED, False))  # the oracle has to know of this one
    return replace(program, settings=tuple(options.items()), emulate_casts=emulates)


def _answer(case: Subject, outcome: Outcome) -> Answer:
    replay = replay_of(case, outcome)
    # A fused op may come with other strides than eager's, and its values are right all the same.
    others = {hit.judgement.kind for hit in outcome.result.hits} if outcome.result else set()
    is_traded = replay is Replay.PASSES and others - {Kind.STRIDE}
    return Answer(Replay.SKIPPED if is_traded else replay, outcome.uses)
