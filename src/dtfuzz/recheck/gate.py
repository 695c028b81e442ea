"""Which findings fail a campaign's gate: the open ones or, with a baseline, those that it lacks.

The answer comes from the store, so a retry that does not meet a bug again gives the same one.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from dtfuzz.errors import UserError
from dtfuzz.program import codec
from dtfuzz.results.finding import Case, Replay
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.store import findings, marks
from dtfuzz.store.connection import editing, reading
from dtfuzz.store.findings import Filter, Finding, Status
from dtfuzz.workers.baseline import NO_SETUP, Baseline

MAX_CASES = 12  # per finding; a new fault in a buggy op may be only one variant among many
_ATTEMPTS = 3  # before a stored case counts as gone from the build under test


def still_open(db: Path, targets: Sequence[str]) -> list[str]:
    """The findings on these targets that nobody has accepted."""
    with reading(db) as store:
        wanted = Filter((Status.OPEN,), targets=tuple(targets))
        return [summary.id for summary in findings.list_findings(store, wanted)]


class Gate:
    def __init__(self, name: str, config: WorkerConfig, has_setup: bool) -> None:
        """Fails now, not after the campaign, if the baseline of this name is unusable."""
        if name == NO_SETUP and not has_setup:
            raise UserError("--baseline no-setup compares with --setup, so it needs one")
        self._config, self._started = config, time.time()
        self._baseline = Baseline(name, config)
        self._baseline.require_usable()

    def compare(
        self, db: Path, unaccepted: Iterable[str], fresh: Mapping[str, Sequence[Case]]
    ) -> tuple[list[str], list[str], list[str]]:
        """The findings that are new, those that the baseline has too, and those that it cannot run.

        `fresh` holds the cases of this run. An accepted finding is opened again if one of them is
        new, while all that was accepted is the baseline's own.
        """
        with reading(db) as store:
            ids = dict.fromkeys([*fresh, *unaccepted])
            found = [findings.load_finding(store, finding) for finding in ids]
        with closing(self._baseline), Replayer(setup=self._config.setup) as here:
            results = {
                f.summary.id: self._result(f, fresh.get(f.summary.id, ()), here) for f in found
            }
        new, inherited, unchecked = (
            [finding for finding, result in results.items() if result is wanted]
            for wanted in (Replay.PASSES, Replay.FAILS, Replay.SKIPPED)
        )
        with editing(db) as store:
            for summary in (f.summary for f in found if f.summary.status is not Status.OPEN):
                if summary.id in new:
                    marks.reopen(store, summary.id, time.time())
        return new, inherited, unchecked

    def _result(self, finding: Finding, fresh: Sequence[Case], here: Replayer) -> Replay | None:
        """On the baseline. None if it is accepted, or the build under test has it no more."""
        variants = sorted(finding.variants, key=lambda variant: -variant.found)
        stored = _distinct(variant.case for variant in variants if variant.found < self._started)
        results = {self._baseline.replay(case) for case in _distinct(fresh)}
        if finding.summary.status is not Status.OPEN:
            if Replay.PASSES in results and Replay.PASSES in map(self._baseline.replay, stored):
                return None
        elif Replay.PASSES not in results:
            for case in stored:
                result, settings = self._baseline.replay(case), self._config.settings
                if result is not Replay.PASSES or here.replay(case, settings, _ATTEMPTS) != result:
                    results.add(result)
        return next(
            (r for r in (Replay.PASSES, Replay.FAILS, Replay.SKIPPED) if r in results), None
        )


def _distinct(cases: Iterable[Case]) -> list[Case]:
    distinct = {codec.digest(case.program): case for case in cases}.values()
    return sorted(distinct, key=lambda case: case.severity)[:MAX_CASES]
