"""Whether a replay is news."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import StrEnum

from dtfuzz.report import history
from dtfuzz.report.harness import needs
from dtfuzz.results.finding import Replay
from dtfuzz.results.target import TargetName
from dtfuzz.store.findings import Finding, Status
from dtfuzz.store.versions import Column, version_of


class Trend(StrEnum):
    REGRESSED = "regressed"
    FIXED = "fixed"
    CONFIRMED = "confirmed"  # a simulated finding, at its first failure on the real device
    UNCONFIRMED = "not confirmed"  # one that has only ever passed there
    OPEN = "still open"
    ABSENT = "absent"  # it passes, which shows no fix: it fails on a newer torch, or elsewhere
    SKIPPED = "skipped"


def speaks_for(finding: Finding, options: str) -> bool:
    """Whether a replay with these options may move its mark. Another's patch says nothing of it."""
    options = re.sub(r" ?#\d+$", "", options)  # which tells two builds of one version apart
    return options in ("", needs(finding.environment)) or history.is_on_own_backend(finding)


def trend(finding: Finding, column: Column, result: Replay, earlier: Mapping[str, Replay]) -> Trend:
    """What `result` means, given the store and the `earlier` columns of the same recheck.

    Only results from the same machine are compared.
    """
    if result is Replay.SKIPPED:
        return Trend.SKIPPED
    here, known = history.placed(finding, column), history.results(finding)
    summary, speaks = finding.summary, speaks_for(finding, here.options)
    if TargetName.parse(summary.target).lacks_device and summary.status is not Status.FIXED:
        if not summary.is_confirmed_on_device and Replay.FAILS not in earlier.values():
            return Trend.UNCONFIRMED if result is Replay.PASSES else Trend.CONFIRMED
        known = {c: seen for c, seen in known.items() if c.machine}  # the device now speaks for it

    def comparable(other: Column) -> bool:
        return other.options in ("", here.options) or history.is_on_own_backend(finding)

    def precedes(other: Column) -> bool:
        return version_of(other.version) <= version_of(here.version)

    stored = {c: seen for c, seen in known.items() if comparable(c) and c.machine == here.machine}
    fresh = {Column.parse(text): seen for text, seen in earlier.items()}
    # Least telling first: stored columns by version, this very column, then this recheck's own.
    # What a patch broke stays broken by it, so there its own earlier failure does not count.
    older = sorted(filter(precedes, stored), key=here.__eq__)
    before = [stored[c] for c in older if speaks or c != here or stored[c] is Replay.PASSES]
    before += [seen for c, seen in fresh.items() if precedes(c) and seen is not Replay.SKIPPED]
    if result is Replay.PASSES:
        found = [] if here.machine else history.found_on(finding)
        was_found = any(comparable(c) and precedes(c) for c in found)
        latest = {c.machine: seen for c, seen in known.items() if comparable(c)}
        is_elsewhere = any(m != here.machine and s is not Replay.PASSES for m, s in latest.items())
        has_failed = was_found or set(before) - {Replay.PASSES}
        return Trend.FIXED if has_failed and not is_elsewhere else Trend.ABSENT
    fixed_later = any(s is Replay.PASSES and not precedes(c) for c, s in (stored | fresh).items())
    if (summary.status is Status.FIXED or summary.regressed) and not fixed_later:
        return Trend.REGRESSED
    was_told = dict(finding.replays).get(str(column)) is Replay.FAILS
    if speaks and was_told and summary.status is not Status.OPEN:
        return Trend.OPEN  # and someone has accepted it since
    # A flaky finding passes now and then on any version.
    steady = result is Replay.FAILS and summary.confirmation is not Replay.FLAKY
    return Trend.REGRESSED if steady and before[-1:] == [Replay.PASSES] else Trend.OPEN
