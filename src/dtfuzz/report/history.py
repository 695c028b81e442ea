"""A finding across torch versions: where it fails, and whether a replay is news."""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum

from dtfuzz.report.harness import needs
from dtfuzz.results.finding import Replay
from dtfuzz.store.findings import Finding, Status
from dtfuzz.store.versions import version_of


class Trend(StrEnum):
    REGRESSED = "regressed"
    FIXED = "fixed"
    OPEN = "still open"
    ABSENT = "absent"  # it passes, and is not known to fail on this version or an older one
    SKIPPED = "skipped"


def label(torch_version: str, options: str = "") -> str:
    """A column of the table. A patched or configured torch gets a column of its own."""
    return f"{torch_version} {options}".strip()


def found_on(finding: Finding) -> list[str]:
    builds = (variant.environment for variant in finding.variants)
    return [label(build.torch_version, needs(build)) for build in builds]


def by_version(finding: Finding) -> dict[str, Replay]:
    """Oldest version first: what campaigns found, overridden by what replays found."""
    known = dict.fromkeys(found_on(finding), Replay.FAILS)
    known.update(pair for pair in finding.replays if pair[1] is not Replay.SKIPPED)
    return dict(sorted(known.items(), key=lambda pair: version_of(pair[0])))


def trend(finding: Finding, column: str, result: Replay, earlier: Mapping[str, Replay]) -> Trend:
    """What `result` means, given the store and the `earlier` columns of the same recheck."""
    if result is Replay.SKIPPED:
        return Trend.SKIPPED

    def comparable(other: str) -> bool:
        return other == column or " " not in other

    def precedes(other: str) -> bool:
        return version_of(other) <= version_of(column)

    stored = {other: seen for other, seen in by_version(finding).items() if comparable(other)}
    # Least telling first: stored columns by version, this very column, then this recheck's own.
    before = [stored[other] for other in sorted(filter(precedes, stored), key=column.__eq__)]
    before += [seen for other, seen in earlier.items() if precedes(other)]
    before = [seen for seen in before if seen is not Replay.SKIPPED]
    if result is Replay.PASSES:
        was_found = any(comparable(other) and precedes(other) for other in found_on(finding))
        return Trend.FIXED if was_found or set(before) - {Replay.PASSES} else Trend.ABSENT
    fixed_later = any(
        seen is Replay.PASSES and not precedes(other)
        for other, seen in (stored | dict(earlier)).items()
    )
    if finding.summary.status is Status.FIXED and not fixed_later:
        return Trend.REGRESSED
    # A flaky finding passes now and then on any version.
    steady = result is Replay.FAILS and finding.summary.confirmation is not Replay.FLAKY
    return Trend.REGRESSED if steady and before[-1:] == [Replay.PASSES] else Trend.OPEN
