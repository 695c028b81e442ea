"""Know a long program's bug by its cure, which takes two compilations where reducing takes fifty.

A hit is a known finding's if the compiler part that is blamed for that finding did the same to this
program, and turning just that part off cures it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from dtfuzz.findings import culprit, signing
from dtfuzz.findings.outcome import Outcome
from dtfuzz.program.graph import Genre
from dtfuzz.results.finding import Hit
from dtfuzz.results.switch import Switch
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Kind, Verdict


def recognised(
    hits: Mapping[int, Hit],
    known: frozenset[str],
    ask: Callable[..., list[Outcome]],
    setup_digest: str | None,
) -> dict[int, str]:
    """The signature of each hit that has one. `ask` runs programs on the hits' own target."""
    curable = {n: hit for n, hit in hits.items() if known and _may_be_cured(hit)}
    hangs = {n: hit for n, hit in curable.items() if hit.judgement.kind is Kind.TIMEOUT}
    others = {n: hit for n, hit in curable.items() if n not in hangs}
    found = _by_cure(others, known, ask, setup_digest)
    return found | _by_cure(hangs, known, partial(ask, impatient=True), setup_digest)


def _by_cure(
    hits: Mapping[int, Hit],
    known: frozenset[str],
    ask: Callable[..., list[Outcome]],
    setup_digest: str | None,
) -> dict[int, str]:
    if not hits:
        return {}
    seen = ask([hit.program for hit in hits.values()], off=[frozenset()] * len(hits))
    suspects = [
        (n, switch, signature)
        for n, outcome in zip(hits, seen, strict=True)
        for switch, signature in _signatures(outcome, setup_digest)
        if signature in known
    ]
    if not suspects:
        return {}
    programs = [hits[n].program for n, _, _ in suspects]
    tried = ask(programs, off=[frozenset({switch}) for _, switch, _ in suspects])
    return {n: s for (n, _, s), outcome in zip(suspects, tried, strict=True) if _passes(outcome)}


def _may_be_cured(hit: Hit) -> bool:
    """An error is known by its message."""
    is_long = hit.program.genre is not Genre.OPS
    has_switches = TargetName.parse(hit.target).backend == INDUCTOR
    return is_long and has_switches and not signing.error_signature(hit.target, hit.judgement)


def _signatures(outcome: Outcome, setup_digest: str | None) -> Iterator[tuple[Switch, str]]:
    for hit in outcome.result.hits[:1] if outcome.result else ():
        for use in outcome.uses:
            cure = culprit.presumed(use)
            yield use.switch, signing.cure_signature(hit.target, hit.judgement, cure, setup_digest)


def _passes(outcome: Outcome) -> bool:
    return bool(outcome.result and outcome.result.verdict in (Verdict.MATCH, Verdict.ROUNDING))
