"""Which unreduced hits get a worker's time, and when."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Iterable

from dtfuzz.results.finding import Hit, Trigger
from dtfuzz.results.triggers import plain_op
from dtfuzz.results.verdict import Kind

AUDIT_SHARE = 1 / 20  # of familiar hits, reduced anyway to measure how often attribution errs
HITS_PER_JOB = 12  # their candidates share each C++ build, whose start is half a small job's cost
_WORTH_A_JOB, _PATIENCE_SECONDS = 9, 90  # fewer hits than this wait that long for company
_SECONDS_PER_HIT, _LAST_CALL_SECONDS = 7, 75
MAX_FAMILIAR = 120  # older ones are dropped: they would only add to a known finding's count
MAX_UNFAMILIAR = 600
# The share of CPU time for reducing. Early on nearly every hit is a new bug, and later few are.
EARLY_SHARE, LATE_SHARE, FAMILIAR_SHARE = 0.6, 0.18, 0.12
EARLY_SECONDS = 30 * 60


class Backlog:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._waiting: dict[bool, dict[int, Hit]] = {False: {}, True: {}}  # by familiarity
        self._patient_until = 0.0
        self._guilty: set[tuple[Kind, str]] = set()
        self._reduced: Counter[tuple[object, str]] = Counter()

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, hit_id: int, hit: Hit) -> list[int]:
        """Returns the ids of the hits that had to make room."""
        queue = self._waiting[hit.familiar]
        queue[hit_id] = hit
        if len(queue) <= (MAX_FAMILIAR if hit.familiar else MAX_UNFAMILIAR):
            return []
        oldest = next(iter(queue))
        del queue[oldest]
        return [oldest]

    def take(
        self, share: float, limit: float, draining: bool, seconds_left: float
    ) -> list[tuple[int, Hit]]:
        """The next job's hits, given the share of CPU time that reducing has had."""
        taken: list[tuple[int, Hit]] = []
        is_few = (
            len(self._waiting[False]) < _WORTH_A_JOB and len(self._waiting[True]) < HITS_PER_JOB
        )
        # What a job has not finished when the time is up is left to the next run.
        room = HITS_PER_JOB if draining else min(HITS_PER_JOB, seconds_left / _SECONDS_PER_HIT)
        can_wait = time.monotonic() < self._patient_until and seconds_left > _LAST_CALL_SECONDS
        if is_few and can_wait and not draining:
            return taken
        for familiar, allowed in ((False, limit), (True, FAMILIAR_SHARE)):
            queue = self._waiting[familiar]
            while queue and len(taken) < room and (draining or share < allowed):
                hit_id = min(queue, key=lambda n: (self._staleness(queue[n]), -n))
                taken.append((hit_id, hit := queue.pop(hit_id)))
                self._reduced.update((hit.judgement.kind, op) for op in set(hit.program.ops))
        if taken:
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        return taken

    def audits(self, hits: list[tuple[int, Hit]]) -> frozenset[int]:
        return frozenset(hit_id for hit_id, _ in hits if self._random.random() < AUDIT_SHARE)

    def learn(self, triggers: Iterable[Trigger]) -> None:
        self._guilty.update((trigger.kind, trigger.op) for trigger in triggers)

    def _staleness(self, hit: Hit) -> tuple[bool, int]:
        """An op found guilty since, or one that keeps turning up, probably causes this hit too."""
        kind = hit.judgement.kind or Kind.VALUE
        is_suspect = any((kind.family, plain_op(n)) in self._guilty for n in hit.program.nodes)
        return is_suspect, max(self._reduced[kind, op] for op in hit.program.ops)
