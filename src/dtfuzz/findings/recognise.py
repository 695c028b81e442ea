"""Know a long program's bug by its cure, in a few compilations where reducing takes thirty.

A hit is a known finding's if the compiler part that is blamed for that finding did the same to this
program, and turning just that part off cures it. As in `culprit`, a cure may be an accident. So a
part that makes code is blamed only if the graph is right, and a rewrite only if no later one cures.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator

from dtfuzz.findings import culprit, signing
from dtfuzz.findings.culprit import Answer, Attempt, Experiments
from dtfuzz.reduce.order import is_plain_chain
from dtfuzz.results.finding import Hit, Replay
from dtfuzz.results.switch import (
    CODEGEN,
    FIXED,
    JOINT,
    LAYOUT,
    LOWERING,
    MEMORY,
    POST_GRAD,
    PRE_GRAD,
    SCHEDULER,
    Switch,
    Use,
)
from dtfuzz.results.target import INDUCTOR, REWRITTEN, TargetName

_PASSES = (PRE_GRAD, JOINT, POST_GRAD)
_IN_CODE = (LOWERING, LAYOUT, SCHEDULER, CODEGEN, MEMORY)


def is_recognisable(hit: Hit) -> bool:
    """There are cheaper ways to know a plain chain (its triggers) and an error (its message)."""
    has_switches = TargetName.parse(hit.target).real.backend == INDUCTOR
    is_error = signing.error_signature(hit.target, hit.judgement)
    return has_switches and not is_error and not is_plain_chain(hit.program)


def recognise(
    hit: Hit, known: Collection[str], setup_digest: str | None
) -> Experiments[str | None]:
    """Return the signature of the known finding whose switch cures the hit."""
    backend = REWRITTEN
    (seen,) = yield [Attempt(backend, frozenset())]
    if seen.replay is not Replay.FAILS:
        backend = INDUCTOR
        (seen,) = yield [Attempt(backend, frozenset())]
    suspects = _signatures(hit, seen, setup_digest) if seen.replay is Replay.FAILS else ()
    # Optimisations are listed for every program, so they are the least likely.
    for use, signature in sorted(suspects, key=lambda pair: pair[0].is_optimisation):
        if signature in known and (yield from _is_cured_by(use.switch, seen, backend)):
            return signature
    return None


def _signatures(hit: Hit, seen: Answer, setup_digest: str | None) -> Iterator[tuple[Use, str]]:
    """Each part that acted on the program, with the signature that its cure would give."""
    for use in (use for use in seen.uses if use.switch not in FIXED):
        cure = culprit.presumed(use)
        if signature := signing.cure_signature(hit.target, hit.judgement, cure, setup_digest):
            yield use, signature


def _is_cured_by(switch: Switch, seen: Answer, backend: str) -> Experiments[bool]:
    """Cheap experiments come first. The last is on the whole compiler, for its other bugs."""
    own, switches = frozenset({switch}), [use.switch for use in seen.uses]
    experiments = {Attempt(backend, own): True}
    if backend == INDUCTOR or switch.stage in _IN_CODE:  # eager's kernels cure only wrong code
        lowerings = frozenset(s for s in switches if s.stage == LOWERING)
        experiments[Attempt(off=lowerings)] = switch.stage in _IN_CODE
    if switch.stage not in _IN_CODE:
        after = switches[switches.index(switch) + 1 :]
        if later := frozenset(s for s in after if s.stage in _PASSES and s.name != switch.name):
            experiments[Attempt(backend, later)] = False
    for attempt, cures in (experiments | {Attempt(off=own): True}).items():
        (answer,) = yield [attempt]
        if (answer.replay is Replay.PASSES) != cures:
            return False
    return True
