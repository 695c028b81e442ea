"""How much work fits in the time left, at the speed that this machine has shown.

A job that is in hand when the time runs out is lost whole, so jobs shrink towards the end. In a
run of minutes that also brings hits back early enough to be reduced. Exploring stops while there
is still time to reduce the hits that wait.
"""

from __future__ import annotations

from dataclasses import dataclass

SMALL_BATCH = 8  # programs; below this, starting the C++ compiler is much of a job's cost
_GUESSED_HITS = 4  # the weight of the first guess at a hit's cost
_SHORTEST_JOB = 6  # hits; one dear hit takes this long, and its rounds share no build
_FUZZ_SHARE, _REDUCE_SHARE = 1 / 4, 1 / 2  # of the time left, for one job
_MARGIN = 1.3  # batches differ in cost by about this much


@dataclass
class Pace:
    program_seconds: float = 1.0  # on one target; a guess, until some have been fuzzed
    hit_seconds: float = 6.0  # to reduce and confirm one
    _timed_hits: int = _GUESSED_HITS

    def programs(self, seconds_left: float, targets: int) -> float:
        fitting = seconds_left / (_MARGIN * self.program_seconds * targets)
        return max(1, min(fitting, SMALL_BATCH), fitting * _FUZZ_SHARE)

    def hits(self, seconds_left: float) -> float:
        return seconds_left * _REDUCE_SHARE / self.hit_seconds

    def note_hits(self, count: int, seconds: float) -> None:
        total = self.hit_seconds * self._timed_hits + seconds
        self._timed_hits += count
        self.hit_seconds = total / self._timed_hits

    def reserve(self, hits: int, workers: int, whole: float) -> float:
        """The seconds to keep for these hits, and for those that the last programs will give."""
        last = min(_SHORTEST_JOB * self.hit_seconds, whole * _FUZZ_SHARE)
        return last + _MARGIN * self.hit_seconds * hits / workers
