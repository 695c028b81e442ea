"""Confirm new cases through the public API, and find out where else they show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dtfuzz.findings.outcome import Outcome
from dtfuzz.findings.signing import front_end_signature, is_alike, portable_signatures
from dtfuzz.results.finding import Case, Replay, Setting
from dtfuzz.results.outcome import Resolution
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import Blame, Judgement, Verdict

_STAGES = {
    "dynamo": "eager",
    "aot_eager": "aot_eager",
    "aot_eager_decomp_partition": "aot_eager_decomp_partition",
    "inductor": INDUCTOR,
}
_CURES: dict[str, Setting] = {
    "emulate_precision_casts": ("emulate_precision_casts", True),
    "cpp.simdlen=1": ("cpp.simdlen", 1),
}


def replay_of(case: Case, outcome: Outcome) -> Replay:
    if outcome.result is None or outcome.result.verdict is Verdict.UNJUDGED:
        return Replay.SKIPPED
    return Replay.FAILS if _failures_like(case, outcome) else Replay.PASSES


def _failures_like(case: Case, outcome: Outcome) -> list[Judgement]:
    kind = case.judgement.kind
    found = (hit.judgement for hit in outcome.result.hits) if outcome.result else ()
    return [other for other in found if kind and other.kind and other.kind.family is kind.family]


@dataclass(frozen=True)
class Confirmer:
    kind: str  # the target that the cases were found on
    others: Sequence[str]
    ask: Callable[..., list[Outcome]]  # runs programs on a target, as `Worker.ask` does
    setup_digest: str | None

    def confirmed(self, resolved: list[Resolution], known: frozenset[str]) -> list[Resolution]:
        """Confirm and ablate the cases that are new. One that does not reproduce is dropped."""
        seen, new = set(known), []
        for case in (case for resolution in resolved for case, _ in resolution.cases):
            if seen.isdisjoint(case.signatures):
                new.append(case)
            seen.update(case.signatures)
        examined = dict(zip(map(id, new), self._examine(new), strict=True))
        refuted = {
            s for c in examined.values() if c.confirmation is Replay.PASSES for s in c.signatures
        }

        def updated(resolution: Resolution) -> Resolution:
            cases = [(examined.get(id(case), case), found) for case, found in resolution.cases]
            kept = tuple(item for item in cases if refuted.isdisjoint(item[0].signatures))
            why = "it does not reproduce through the public API" if len(kept) < len(cases) else None
            return replace(resolution, cases=kept, dropped=resolution.dropped or why)

        return list(map(updated, resolved))

    def _examine(self, cases: list[Case]) -> list[Case]:
        if not cases:
            return []
        kind, name = self.kind, TargetName.parse(self.kind)
        confirmations = self._replay(kind, cases, fast=False)
        for n, first in enumerate(confirmations):
            if first is not Replay.FAILS:
                (again,) = self._replay(kind, [cases[n]], fast=False)
                confirmations[n] = Replay.FLAKY if again is Replay.FAILS else Replay.PASSES
        ablation: dict[str, list[Replay]] = {}
        if name.backend in (INDUCTOR, "aoti"):
            ablation = {
                stage: self._replay(kind, cases, backend=backend)
                for stage, backend in _STAGES.items()
            }
        if name.backend == INDUCTOR:
            cures = {k: v for k, v in _CURES.items() if name.device_type == "cpu" or "cpp" not in k}
            ablation |= {
                label: self._replay(kind, cases, settings=(setting,))
                for label, setting in cures.items()
            }

        def front_end(n: int) -> tuple[str, ...]:
            failing = {stage for stage, results in ablation.items() if results[n] is Replay.FAILS}
            if (
                "aot_eager_decomp_partition" not in failing
                or cases[n].judgement.blame is Blame.EAGER
            ):
                return ()
            return (front_end_signature(cases[n], "dynamo" in failing, self.setup_digest),)

        programs = [case.program for case in cases]
        elsewhere = {other: self.ask(other, programs) for other in self.others}
        peers = [other for other in self.others if TargetName.parse(other).backend == name.backend]

        def portable(n: int) -> tuple[str, ...]:
            case = cases[n]
            for outcome in (elsewhere[peer][n] for peer in peers):
                if any(is_alike(case.judgement, j) for j in _failures_like(case, outcome)):
                    failure = outcome.failure(case.program, case.judgement)
                    return portable_signatures(name.backend, failure, self.setup_digest)
            return ()

        return [
            replace(
                case,
                signatures=case.signatures + front_end(n) + portable(n),
                confirmation=confirmations[n],
                ablation=tuple((label, results[n]) for label, results in ablation.items()),
                elsewhere=tuple((o, replay_of(case, found[n])) for o, found in elsewhere.items()),
            )
            for n, case in enumerate(cases)
        ]

    def _replay(self, kind: str, cases: list[Case], **how: Any) -> list[Replay]:
        return list(map(replay_of, cases, self.ask(kind, [case.program for case in cases], **how)))
