"""Record what became of hits: their cases, their counts, and the cells that they stood for."""

from __future__ import annotations

import time
from collections.abc import Callable

from dtfuzz.campaign.progress import Observer, Progress
from dtfuzz.program.graph import Program
from dtfuzz.results.finding import Case, Hit
from dtfuzz.results.outcome import KnownFindings, Resolution
from dtfuzz.store.progress import DROPPED
from dtfuzz.store.writer import CampaignWriter, Recorded

_REFUTED = "not filed, as it passes through the public API"


class Filer:
    def __init__(self, writer: CampaignWriter, progress: Progress, observer: Observer) -> None:
        self.writer, self.progress, self._observer = writer, progress, observer
        self._known: KnownFindings | None = None
        self._said: set[str] = set()
        self.on_finding: Callable[[Program], None] = lambda _: None  # gets each new one's program

    def known(self) -> KnownFindings:
        self._known = self._known or KnownFindings(*self.writer.knowledge())
        return self._known

    def say(self, message: str | None) -> None:
        """Tell the user, once."""
        if message and message not in self._said:
            self._said.add(message)
            self._observer.notice(message)

    def file(self, hit: Hit, resolution: Resolution, report: str | None = None) -> bool:
        """Returns whether the hit is done with. `report` is the one that its seed came from.

        A hit is passed over if another of its job is just like it. One that stands for cells must
        still learn its finding, so it stays in the store. So does one whose like was not filed.
        """
        writer = self.writer
        findings = [writer.record_attributed(signature) for signature in resolution.attributed]
        origins = [hit.program] if len(resolution.cases) == 1 else []
        for case, triggers in resolution.cases:
            recorded = writer.record_case(case, triggers, *origins)
            findings.append(recorded.finding_id)
            if report and not self._is_patched:  # a seed may then fail for the patch's own fault
                writer.link_report(recorded.finding_id, report)
            self._announce(case, recorded)
        losses = _losses(hit, resolution)
        if findings and not any(findings) and not losses:
            return False
        self._count(resolution)
        for loss in losses:
            self.say(loss)
        if hit.group:
            if not (finding := next(filter(None, reversed(findings)), None)) and not losses:
                return False
            writer.settle_cells(hit.group, finding, "; ".join(losses))
        writer.drop_hit(resolution.hit_id)
        self.announce_reopened()
        return True

    def announce_reopened(self) -> None:
        while self.writer.reopened:
            self.progress.new.append(finding := self.writer.reopened.pop())
            self._known = None
            if known_as := self.writer.upstream(finding):
                self.progress.known[finding] = known_as
            self._observer.notice(f"regressed {finding}: it was marked fixed, and has failed again")

    @property
    def _is_patched(self) -> bool:
        return bool(self.progress.environment and self.progress.environment.setup_digest)

    def _announce(self, case: Case, recorded: Recorded) -> None:
        progress, finding, self._known = self.progress, recorded.finding_id, None
        progress.findings += recorded.new
        progress.hit.add(finding)
        if recorded.new:
            self.on_finding(case.program)
        if is_news := recorded.new or recorded.reopened:
            progress.new.append(finding)
            progress.last_new = time.monotonic()
        if (known_as := self.writer.upstream(finding)) and finding in progress.new:
            progress.known[finding] = known_as
        self._observer.case(finding, case, is_news, known_as)

    def _count(self, resolution: Resolution) -> None:
        self.progress.dropped += resolution.dropped is not None
        counts = {
            "attributed": len(resolution.attributed),
            "audited": resolution.audited,
            "misattributed": resolution.misattributed,
            "refuted by the public API": len(resolution.refuted),
            f"not filed: {resolution.excused}": resolution.excused is not None,
            f"{DROPPED}{resolution.dropped}": resolution.dropped is not None,
        }
        for name in (name for name, amount in counts.items() if amount):
            self.writer.count(name, counts[name])


def _losses(hit: Hit, resolution: Resolution) -> list[str]:
    """What was not filed, and why."""
    losses = [f"{_REFUTED}: {title}" for title in resolution.refuted]
    if resolution.dropped or resolution.excused:
        lost = hit.judgement
        fate = "dropped" if resolution.dropped else "not filed"
        fate += f", as {resolution.dropped or resolution.excused}"
        losses.append(f"{fate}: {lost.kind}{f' at {lost.op}' if lost.op else ''}: {lost.reason}")
    return losses
