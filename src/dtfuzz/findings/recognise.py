"""Know a long program's bug by its cure, which takes two compilations where reducing takes fifty.

A hit is a known finding's if the compiler part that is blamed for that finding did the same to this
program, and turning just that part off cures it. As in `culprit`, a cure may be an accident. So a
part that makes code is blamed only if the graph is right, and a rewrite only if no later one cures.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping

from dtfuzz.findings import culprit, signing
from dtfuzz.findings.outcome import Outcome, Patience, RunPrograms
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.results.finding import Hit
from dtfuzz.results.switch import INLINED_WRITES, JOINT, LOWERING, POST_GRAD, PRE_GRAD, Switch
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Verdict

_PASSES = (PRE_GRAD, JOINT, POST_GRAD)


def recognised(
    hits: Mapping[int, Hit], known: frozenset[str], ask: RunPrograms, setup_digest: str | None
) -> dict[int, str]:
    """Return the known signature of each hit that a known finding's switch cures."""
    groups: defaultdict[tuple[str, Patience], dict[int, Hit]] = defaultdict(dict)
    for n, hit in hits.items():
        if known and _is_worth_trying(hit):
            groups[hit.target, Patience.to_explain(hit.judgement)][n] = hit
    found: dict[int, str] = {}
    for (target, patience), group in groups.items():
        programs = [hit.program for hit in group.values()]
        seen = ask(target, programs, off=[frozenset()] * len(programs), patience=patience)
        suspects = [
            (n, signature, off, cures)
            for n, outcome in zip(group, seen, strict=True)
            for switch, signature in _signatures(outcome, setup_digest)
            if signature in known
            for off, cures in _experiments(switch, outcome).items()
        ]
        programs, off = [hits[n].program for n, *_ in suspects], [s[2] for s in suspects]
        tried = ask(target, programs, off=off, patience=patience) if suspects else []
        failed = {
            s[:2] for s, outcome in zip(suspects, tried, strict=True) if _passes(outcome) != s[3]
        }
        found |= {n: signature for n, signature, *_ in suspects if (n, signature) not in failed}
    return found


def _is_worth_trying(hit: Hit) -> bool:
    """There are cheaper ways to know a plain chain (its triggers) and an error (its message)."""
    has_switches = TargetName.parse(hit.target).backend == INDUCTOR
    is_error = signing.error_signature(hit.target, hit.judgement)
    return has_switches and not is_error and not is_plain_chain(hit.program)


def _signatures(outcome: Outcome, setup_digest: str | None) -> Iterator[tuple[Switch, str]]:
    """Each part that acted on the program, with the signature that its cure would give."""
    for hit in outcome.result.hits[:1] if outcome.result else ():
        for use in outcome.uses:
            cure = culprit.presumed(use)
            if signature := signing.cure_signature(hit.target, hit.judgement, cure, setup_digest):
                yield use.switch, signature


def _experiments(switch: Switch, outcome: Outcome) -> dict[frozenset[Switch], bool]:
    """Sets of parts to turn off, each with whether that must cure the hit or must not."""
    own, switches = frozenset({switch}), [use.switch for use in outcome.uses]
    if switch.stage == LOWERING or switch == INLINED_WRITES:
        return {own: True, frozenset(s for s in switches if s.stage == LOWERING): True}
    after = switches[switches.index(switch) + 1 :]
    later = frozenset(s for s in after if s.stage in _PASSES and s.name != switch.name)
    return {own: True} | ({later: False} if later else {})


def _passes(outcome: Outcome) -> bool:
    return bool(outcome.result and outcome.result.verdict in (Verdict.MATCH, Verdict.ROUNDING))
