"""Record what became of a hit: its cases, its counts, and the sweep's cells that it stood for."""

from __future__ import annotations

import time

from dtfuzz.campaign.progress import Observer, Progress
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import Resolution
from dtfuzz.store.progress import DROPPED
from dtfuzz.store.writer import CampaignWriter

_AT_O0 = "not filed, as it fails only when built at -O0"
_REFUTED = "not filed, as it passes through the public API"


def file_resolution(
    writer: CampaignWriter,
    progress: Progress,
    observer: Observer,
    hit: Hit,
    resolution: Resolution,
    report: str | None,
) -> list[str] | None:
    """Returns what the user should be told. `report` is the one that the hit's seed came from.

    A hit is passed over if another of its job is just like it. One that stands for cells must
    still learn its finding, so it stays in the store, and None is returned.
    """
    findings = [writer.record_attributed(signature) for signature in resolution.attributed]
    origins = [hit.program] if len(resolution.cases) == 1 else []
    for case, triggers in resolution.cases:
        recorded = writer.record_case(case, triggers, *origins)
        findings.append(finding := recorded.finding_id)
        if report:
            writer.link_report(finding, report)
        progress.findings += recorded.new
        progress.hit.add(finding)
        if is_news := recorded.new or recorded.reopened:
            progress.new.append(finding)
            progress.last_new = time.monotonic()
        if finding in progress.new and (known_as := writer.upstream(finding)):
            progress.known[finding] = known_as
        observer.case(finding, case, is_news)
    progress.dropped += resolution.dropped is not None
    counts = {
        "attributed": len(resolution.attributed),
        "audited": resolution.audited,
        "misattributed": resolution.misattributed,
        "refuted by the public API": len(resolution.refuted),
        "failed only at -O0": resolution.unoptimised_only,
        f"{DROPPED}{resolution.dropped}": resolution.dropped is not None,
    }
    for name in (name for name, amount in counts.items() if amount):
        writer.count(name, counts[name])
    notices = [f"{_REFUTED}: {title}" for title in resolution.refuted]
    if resolution.dropped or resolution.unoptimised_only:
        lost = hit.judgement
        fate = f"dropped, as {resolution.dropped}" if resolution.dropped else _AT_O0
        notices.append(f"{fate}: {lost.kind}{f' at {lost.op}' if lost.op else ''}: {lost.reason}")
    if hit.group:
        if not (finding_id := next(filter(None, reversed(findings)), None)) and not notices:
            return None
        writer.settle_cells(hit.group, finding_id, "; ".join(notices))
    writer.drop_hit(resolution.hit_id)
    return notices
