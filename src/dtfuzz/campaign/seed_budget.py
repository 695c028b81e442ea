"""Keep the shipped seeds to a share of a run.

Their bugs are known upstream, and reducing them all takes minutes. A short first run that began
with them would find nothing else.
"""

from __future__ import annotations

from collections.abc import Sequence

from dtfuzz.campaign.seeds import Seed
from dtfuzz.program import codec
from dtfuzz.program.graph import Program
from dtfuzz.results.finding import Hit
from dtfuzz.results.target import INDUCTOR, TargetName
from dtfuzz.workers.jobs import FuzzJob, ReduceJob

SEED_SHARE = 1 / 5  # of a run's graphs, and of its CPU time
_SECONDS_PER_HIT = 7


class SeedBudget:
    def __init__(self, seeds: Sequence[Seed]) -> None:
        self._seeds = {_structure(seed.program): seed for seed in seeds}
        self._spare = 0.0  # CPU-seconds that seeds have earned and not spent
        self.hits: dict[int, str | None] = {}  # seeds' hits still to reduce, with their reports

    def note(self, hit_id: int, hit: Hit) -> bool:
        """Whether the hit is a seed's, be it from this run or an earlier one."""
        if seed := self._seeds and self._seeds.get(_structure(hit.program)):
            # Only Inductor, on the seed's own values, shows the bug that its report is about.
            is_reported = hit.own_values and TargetName.parse(hit.target).backend == INDUCTOR
            self.hits[hit_id] = seed.report if is_reported else None
        return bool(seed)

    def charge(self, job: FuzzJob | ReduceJob, seconds: float) -> None:
        """Call it before the job's hits are forgotten. Its parts are taken to cost the same."""
        if isinstance(job, FuzzJob):
            tried = (order.parent for order in job.orders if order.verbatim and order.parent)
            part = sum(_structure(program) in self._seeds for program in tried) / len(job.orders)
        else:
            part = sum(hit_id in self.hits for hit_id, _ in job.hits) / len(job.hits)
        self._spare += (SEED_SHARE - part) * seconds

    @property
    def allows_more(self) -> bool:
        """No more seeds are run until those that have diverged can be paid for."""
        return self._spare >= _SECONDS_PER_HIT * len(self.hits)

    def affordable(self, waiting: int) -> int:
        """How many of the `waiting` hits may be reduced, beside those that workers have in hand."""
        return max(0, int(self._spare / _SECONDS_PER_HIT) - (len(self.hits) - waiting))


def _structure(program: Program) -> str:
    return codec.digest(program.without_values())
