"""Which of a run's findings are regressions: those with a case that passes on the baseline."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dtfuzz.errors import UserError
from dtfuzz.program import codec
from dtfuzz.recheck.replay import Replayer
from dtfuzz.results.finding import Case, Replay
from dtfuzz.sandbox.protocol import WorkerConfig

NO_SETUP = "no-setup"
MAX_CASES = 12  # per finding; a new fault in a buggy op may be only one variant among many


@dataclass(frozen=True)
class Comparison:
    regressions: list[str]
    unchecked: list[str]  # no case of these can run on the baseline


def open_baseline(baseline: str, config: WorkerConfig) -> Replayer:
    """Fails now, not after the campaign, if the baseline is unusable."""
    if baseline == NO_SETUP and config.setup is None:
        raise UserError("--baseline no-setup compares with and without --setup, so it needs one")
    replayer = Replayer() if baseline == NO_SETUP else Replayer(baseline, config.setup)
    if baseline != NO_SETUP:
        replayer.torch_version()
    return replayer


def compare(
    replayer: Replayer, config: WorkerConfig, cases: Mapping[str, Sequence[Case]]
) -> Comparison:
    regressions, unchecked = [], []
    for finding, variants in cases.items():
        distinct = {codec.digest(case.program): case for case in variants}.values()
        results = set()
        for case in sorted(distinct, key=lambda case: case.severity)[:MAX_CASES]:
            results.add(replayer.replay(case, config.settings))
            if Replay.PASSES in results:
                regressions.append(finding)
                break
        if results == {Replay.SKIPPED}:
            unchecked.append(finding)
    return Comparison(regressions, unchecked)
