"""How much work fits in the time left, at the speed that this machine has shown.

A job that is in hand when the time runs out is lost whole, so jobs shrink towards the end. In a
run of minutes that also brings hits back early enough to be reduced.
"""

from __future__ import annotations

from dataclasses import dataclass

SMALL_BATCH = 8  # programs; below this, starting the C++ compiler is much of a job's cost
_PROGRAMS_PER_HIT = 6  # reducing and confirming an ordinary hit costs as much as fuzzing these
_FUZZ_SHARE, _REDUCE_SHARE = 1 / 4, 1 / 2  # of the time left, for one job
_MARGIN = 1.3  # batches differ in cost by about this much


@dataclass
class Pace:
    program_seconds: float = 1.0  # on one target; a guess, until some have been fuzzed

    def programs(self, seconds_left: float, targets: int) -> float:
        fitting = seconds_left / (_MARGIN * self.program_seconds * targets)
        return max(1, min(fitting, SMALL_BATCH), fitting * _FUZZ_SHARE)

    def hits(self, seconds_left: float) -> float:
        return seconds_left * _REDUCE_SHARE / (_PROGRAMS_PER_HIT * self.program_seconds)
