"""Which hits get a worker's time, and when.

Hits wait in the store, so none is lost to a full queue or to the end of a run. Only a sketch of
each is kept here, to choose the least familiar first: the one whose ops have been reduced least.
"""

from __future__ import annotations

import heapq
import random
import time
from collections import Counter
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from dtfuzz.program.graph import Program
from dtfuzz.results.finding import Hit, Trigger
from dtfuzz.results.triggers import plain_op
from dtfuzz.results.verdict import Kind, Method

AUDIT_SHARE = 1 / 20  # of familiar hits, reduced anyway to measure how often attribution errs
HITS_PER_JOB = 24  # at most; on the CPU their candidates share each C++ build, and its start-up
# Costs are in ordinary hits. That of a long program grows with its statements, up to a point.
_STATEMENTS_PER_COST = 8
_MAX_HIT_COST, _MAX_JOB_COST = 3, 40
_SILENT_WORTH = 20  # oddities, for one wrong result on ordinary values
_WORTH_A_JOB, _PATIENCE_SECONDS = 2 / 3, 150  # less of a job than this waits that long
# The share of CPU time for reducing. Early on nearly every hit is a new bug, and later few are.
EARLY_SHARE, LATE_SHARE, FAMILIAR_SHARE = 0.6, 0.18, 0.12
EARLY_SECONDS = 30 * 60


class Queue(Enum):
    """In the order that they are served."""

    UNFAMILIAR = auto()
    SEEDED = auto()  # of a shipped seed, so most likely a bug that is known upstream
    FAMILIAR = auto()  # it holds a trigger of a stored finding


class _Sketch(NamedTuple):
    familiarity: tuple[bool, float]  # when last looked at; it only ever rises
    is_oddity: bool  # not a wrong value in a long program, whose inputs are all ordinary
    minus_id: int  # of equals, the newest goes first
    kind: Kind
    ops: frozenset[str]
    cost: float


class Backlog:
    def __init__(self, seed: int, job_size: int = HITS_PER_JOB) -> None:
        self._job_size = min(job_size, HITS_PER_JOB)
        self.is_urgent = False  # one finding is the whole answer, so jobs are small and never wait
        self._random = random.Random(seed)
        self._heaps: dict[Queue, list[_Sketch]] = {queue: [] for queue in Queue}
        self._patient_until = 0.0
        self._guilty: set[tuple[Kind, str]] = set()
        self._reduced: Counter[tuple[Kind, str]] = Counter()

    def __len__(self) -> int:
        return sum(map(len, self._heaps.values()))

    def waiting(self, queue: Queue) -> int:
        return len(self._heaps[queue])

    def add(self, hit_id: int, hit: Hit, seeded: bool = False) -> None:
        queue = Queue.SEEDED if seeded else Queue.FAMILIAR if hit.familiar else Queue.UNFAMILIAR
        kind, ops = hit.judgement.kind or Kind.VALUE, frozenset(map(plain_op, hit.program.nodes))
        if not hit.program.is_chain and hit.judgement.method is not Method.EQUALITY:
            ops = frozenset({_scene(hit)})
        is_oddity = hit.program.is_chain or kind is not Kind.VALUE
        sketch = _Sketch((False, 0), is_oddity, -hit_id, kind, ops, _cost(hit.program))
        heapq.heappush(self._heaps[queue], sketch._replace(familiarity=self._familiarity(sketch)))

    def discard(self, hit_ids: Collection[int]) -> None:
        for heap in self._heaps.values() if hit_ids else ():
            heap[:] = sorted(sketch for sketch in heap if -sketch.minus_id not in hit_ids)

    def take(
        self, share: float, limit: float, draining: bool, room: float, seeded: int = 0
    ) -> list[int]:
        """The next job's hits, given the share of CPU time that reducing has had.

        There is time for `room` ordinary hits. At most `seeded` are seeds' hits. When `draining`,
        there is nothing else to do.
        """
        taken: list[int] = []
        size = self._job_size
        fresh = self.waiting(Queue.UNFAMILIAR) + min(seeded, self.waiting(Queue.SEEDED))
        is_few = fresh < _WORTH_A_JOB * size and self.waiting(Queue.FAMILIAR) < size
        can_wait = time.monotonic() < self._patient_until and room >= size
        if is_few and can_wait and not draining and not self.is_urgent:
            return taken
        room = _MAX_HIT_COST if self.is_urgent else min(room, _MAX_JOB_COST)
        if draining:
            room = max(room, _MAX_HIT_COST)  # a job that may not finish beats an idle worker
        for queue, heap in self._heaps.items():
            if draining or share < (FAMILIAR_SHARE if queue is Queue.FAMILIAR else limit):
                is_rationed = queue is Queue.SEEDED and not draining
                most = len(taken) + seeded if is_rationed else size
                for sketch in self._fitting(heap, min(most, size) - len(taken), room):
                    taken.append(-sketch.minus_id)
                    room -= sketch.cost
        if taken:
            self._patient_until = time.monotonic() + _PATIENCE_SECONDS
        return taken

    def audits(self, hit_ids: Iterable[int]) -> frozenset[int]:
        return frozenset(hit_id for hit_id in hit_ids if self._random.random() < AUDIT_SHARE)

    def learn(self, triggers: Iterable[Trigger]) -> None:
        self._guilty.update((trigger.kind, trigger.op) for trigger in triggers)

    def _fitting(self, heap: list[_Sketch], most: int, room: float) -> list[_Sketch]:
        """A hit that would not be done in time is passed over: it would hold up the others."""
        taken: list[_Sketch] = []
        passed: list[_Sketch] = []
        while heap and len(taken) < most and room >= 1 and len(passed) < HITS_PER_JOB:
            if (sketch := self._least_familiar(heap)).cost > room:
                passed.append(sketch)
                continue
            taken.append(sketch)
            room -= sketch.cost
            self._reduced.update((sketch.kind, op) for op in sketch.ops)
        for sketch in passed:
            heapq.heappush(heap, sketch)
        return taken

    def _least_familiar(self, heap: list[_Sketch]) -> _Sketch:
        while (now := self._familiarity(heap[0])) > heap[0].familiarity:
            heapq.heapreplace(heap, heap[0]._replace(familiarity=now))
        return heapq.heappop(heap)

    def _familiarity(self, sketch: _Sketch) -> tuple[bool, float]:
        """An op found guilty since, or one that keeps turning up, probably causes this hit too."""
        kind, ops = sketch.kind, sketch.ops
        reduced = max((self._reduced[kind, op] for op in ops), default=0)
        if not sketch.is_oddity:
            return False, (reduced + 1) / _SILENT_WORTH - 1
        return any((kind.family, op) in self._guilty for op in ops), reduced


def _cost(program: Program) -> float:
    if program.is_chain:
        return 1
    return min(max(1, len(program.nodes) / _STATEMENTS_PER_COST), _MAX_HIT_COST)


def _scene(hit: Hit) -> str:
    """Models all hold the same ops. They differ in where they go wrong, and in what mode."""
    program, judgement = hit.program, hit.judgement
    modes = bool(program.switches), program.dynamic is not False, program.is_large
    where = judgement.op or judgement.source, judgement.culprit, judgement.is_in_gradient
    return repr((*where, modes))
