"""Confirm new cases through the public API, find their culprits, and see where else they show."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dtfuzz.findings import culprit, signing, upstream
from dtfuzz.findings.attempts import carried_out, failures_like, replay_of, settings_of
from dtfuzz.findings.culprit import DECOMPOSED, Examination
from dtfuzz.findings.outcome import Outcome, Patience, RunPrograms
from dtfuzz.results.finding import Case, Diagnosis, Replay
from dtfuzz.results.outcome import Resolution
from dtfuzz.results.switch import CODEGEN
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.results.verdict import (
    CALLED_BY,
    Blame,
    Culprit,
    Judgement,
    Kind,
)

_HALF = re.compile(r"BFloat16|bfloat16|\b[Hh]alf\b|Float8")


@dataclass(frozen=True)
class Confirmer:
    kind: str  # the target that the cases were found on
    others: Sequence[str]  # the campaign's other targets
    ask: RunPrograms
    setup_digest: str | None
    torch_version: str

    def confirmed(self, resolved: list[Resolution], known: frozenset[str]) -> list[Resolution]:
        """Confirm and diagnose the cases that are new. One that does not reproduce is refuted."""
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
            cases = [
                (self._labelled(examined.get(id(c), c)), found) for c, found in resolution.cases
            ]
            kept = tuple(item for item in cases if refuted.isdisjoint(item[0].signatures))
            titles = tuple(c.title for c, _ in cases if not refuted.isdisjoint(c.signatures))
            return replace(resolution, cases=kept, refuted=titles)

        return list(map(updated, resolved))

    def _labelled(self, case: Case) -> Case:
        """Add the known upstream report. Under --setup, the case must fail without it too."""
        report = self._report_of(case.signatures) or case.upstream
        if report and self.setup_digest:
            (stock,) = self.ask(self.kind, [case.program], patches_compiler=False, is_stock=True)
            report = report if replay_of(case, stock) is Replay.FAILS else None
        return replace(case, upstream=report)

    def _report_of(self, signatures: Sequence[str]) -> str | None:
        return upstream.report_of(signatures, self.kind, self.torch_version)

    def _examine(self, cases: list[Case]) -> list[Case]:
        confirmed = list(map(self._confirmed, cases))
        open_ = [c for c in confirmed if c.confirmation is not Replay.PASSES and not c.diagnosis]
        explained = dict(zip(map(id, open_), self._explain(open_) if open_ else (), strict=True))
        return [explained.get(id(case), case) for case in confirmed]

    def _confirmed(self, case: Case) -> Case:
        if self._fails(case):
            return replace(case, confirmation=Replay.FAILS)
        return self._as_launched(case) or replace(
            case, confirmation=Replay.FLAKY if self._fails(case) else Replay.PASSES
        )

    def _as_launched(self, case: Case) -> Case | None:
        """The case with the launch configurations that it failed under, if it needs them.

        Left to itself, Inductor times several for each kernel, and may pick one that hides a bug.
        """
        if TargetName.parse(self.kind).runs_on_cpu:
            return None
        launches = self.ask(self.kind, [case.program])[0].launches
        program = replace(case.program, settings=(*case.program.settings, *launches))
        if not (launches and self._fails(case := replace(case, program=program))):
            return None
        change = ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in launches)
        found = Diagnosis(Culprit(CODEGEN, "launch configuration"), change=change)
        return replace(case, confirmation=Replay.FAILS, diagnosis=found)

    def _explain(self, cases: list[Case]) -> list[Case]:
        examinations = [Examination({})] * len(cases)
        if self._backend in (INDUCTOR, "aoti"):
            searches = [(case, self._search(case)) for case in cases]
            examinations = carried_out(searches, self.ask)
        programs = [case.program for case in cases]
        elsewhere = {other: self.ask(other, programs) for other in self.others}
        return [
            self._explained(case, examinations[n], {o: at[n] for o, at in elsewhere.items()})
            for n, case in enumerate(cases)
        ]

    def _search(self, case: Case) -> culprit.Experiments[Examination]:
        settings, seek = list(settings_of(case.program)), case.judgement.blame is not Blame.EAGER
        return culprit.examine(self._backend, settings, self._flags(case), seek=seek)

    def _explained(self, case: Case, found: Examination, elsewhere: dict[str, Outcome]) -> Case:
        """The case with its diagnosis, and the signatures that it shares with its cause."""
        cure, real = found.cure, str(TargetName.parse(self.kind).real)
        alike = [
            outcome
            for other, outcome in elsewhere.items()
            if TargetName.parse(other).real.backend == self._backend
            and any(signing.is_alike(case.judgement, j) for j in failures_like(case, outcome))
        ]
        shared = self._shared(case, found, alike, self.kind, self.setup_digest)
        return replace(
            case,
            signatures=(*case.signatures, *shared),
            upstream=self._report_of(self._shared(case, found, alike, real, None)),
            ablation=tuple(found.ablation.items()),
            elsewhere=tuple((other, replay_of(case, at)) for other, at in elsewhere.items()),
            diagnosis=_with_frame(cure.diagnosis, case.judgement) if cure else None,
        )

    def _shared(
        self, case: Case, found: Examination, alike: list[Outcome], place: str, setup: str | None
    ) -> list[str]:
        """The signatures of its cause, as they are on that target and under that patch."""
        cure, shared = found.cure, list[str]()
        is_early = found.ablation.get(DECOMPOSED) is Replay.FAILS
        if cure:
            # What is wrong before code is generated, or alike on two devices, names no device.
            places = [place, f"portable {self._backend}"] if alike or is_early else [place]
            signed = (signing.cure_signature(at, case.judgement, cure, setup) for at in places)
            shared += filter(None, signed)
        if cure and not cure.mark:
            shared += filter(None, [signing.spelling_signature(place, case, cure, setup)])
        if not (cure and cure.mark):
            if is_early and case.judgement.blame is not Blame.EAGER:
                shared.append(signing.front_end_signature(case, setup))
            if alike:
                failure = alike[0].failure(case.program, case.judgement)
                shared += signing.portable_signatures(self._backend, failure, setup)
        return shared

    def _flags(self, case: Case) -> list[str]:
        """The flags to try: only those that could change its code, since each is a compilation."""
        if case.judgement.kind is Kind.TIMEOUT:
            return []  # and here a time limit too
        if TargetName.parse(self.kind).device_type != "cpu":
            return [culprit.EMULATED]  # in Triton it also stops fused multiply-adds
        can_help = {
            culprit.EMULATED: _HALF.search(case.kernel),
            culprit.SCALAR: "at::vec" in case.kernel,
        }
        return [flag for flag, applies in can_help.items() if applies or not case.kernel]

    @property
    def _backend(self) -> str:
        return TargetName.parse(self.kind).real.backend

    def _fails(self, case: Case) -> bool:
        """In a clean process, through the public API."""
        patience = Patience.to_confirm(case.judgement)
        (ran,) = self.ask(self.kind, [case.program], patches_compiler=False, patience=patience)
        return replay_of(case, ran) is Replay.FAILS


def _with_frame(found: Diagnosis, judgement: Judgement) -> Diagnosis:
    """Where only a layer of the compiler is known, an error says which function of it failed."""
    if found.source or judgement.kind is not Kind.COMPILE_ERROR or not judgement.source:
        return found
    path, _, function = judgement.source.rpartition(CALLED_BY)[2].rpartition(":")
    culprit = (
        found.culprit
        if found.culprit.stage == "setting"
        else Culprit(found.culprit.stage, function)
    )
    return replace(found, culprit=culprit, source=f"torch/{path}")
