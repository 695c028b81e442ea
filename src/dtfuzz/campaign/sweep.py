"""The sweep as a source of jobs: packs of cells, and waves of the hits that they give.

Two sweeps of one build must give the same findings, however many workers they have and whichever
is faster. A finding's id depends on which of its cases is filed first, so jobs are fixed before
they are handed out, and their results are recorded in that order.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from dtfuzz.campaign.backlog import HITS_PER_JOB
from dtfuzz.campaign.progress import SweepOptions
from dtfuzz.errors import UserError
from dtfuzz.program.scope import Scope
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.sandbox.child import CONTEXT, Child, Gone, is_fault
from dtfuzz.workers.jobs import Job, JobResult, ReduceJob, SweepJob

PACKS_PER_JOB = 24  # they share each start of the C++ compiler, which costs as much as one pack
OPTIMISED_EVERY = 8  # jobs; some bugs come from the C++ optimiser, which adds half to a cell's cost
_FIRST_JOBS = (4, 4, 8, 8)  # packs: small, so that the first findings show early
_PACK_SECONDS = 2.0
_JOB_SHARE = 1 / 3  # of the time left, since a job that is in hand at the end is lost
_NAME_BYTES = 512
_MOST_DEADLY = 32  # cells that crash eager while they are listed, and so are left out
_WAVES = (6, 12, 24, 24, 36, 48)  # hits; the more findings are known, the less one hit teaches


@dataclass
class _Ticket:
    job: Job
    result: JobResult | None = None
    is_out: bool = False


class _InOrder:
    """Jobs whose results are released in the order that the jobs were added."""

    def __init__(self) -> None:
        self._tickets: deque[_Ticket] = deque()

    def __bool__(self) -> bool:
        return bool(self._tickets)

    def add(self, job: Job) -> None:
        self._tickets.append(_Ticket(job))

    def take(self) -> Job | None:
        for ticket in (ticket for ticket in self._tickets if not ticket.is_out):
            ticket.is_out = True
            return ticket.job
        return None

    def returned(self, job: Job, result: JobResult | None) -> bool:
        """False if it is none of these jobs. Without a result, it is handed out again."""
        for ticket in (ticket for ticket in self._tickets if ticket.job is job):
            ticket.result, ticket.is_out = result, result is not None
            return True
        return False

    def released(self, at_end: bool) -> Iterator[tuple[Job, JobResult]]:
        while self._tickets and (self._tickets[0].result or at_end):
            if (ticket := self._tickets.popleft()).result:
                yield ticket.job, ticket.result


class Sweep:
    def __init__(self, options: SweepOptions, scope: Scope) -> None:
        self.options = options
        self.names: set[str] = set()  # of the cells that are listed so far
        self.remaining = 0  # of those, the ones without a verdict
        self.listing_seconds = 0.0  # of CPU time
        self._scope, self._levels = scope, range(1, options.level + 1)  # those still to be listed
        self._at_hand: Any = CONTEXT.RawArray("c", _NAME_BYTES)
        self._deadly: set[str] = set()
        self._lister = self._start_lister()
        self._done: set[str] = set()
        self._planned: deque[SweepJob] = deque()
        self._sizes = (_FIRST_JOBS[n] if n < len(_FIRST_JOBS) else PACKS_PER_JOB for n in count())
        self._numbers = count()
        self._packs, self._wave = _InOrder(), _InOrder()
        self._hits: dict[int, Hit] = {}  # that wait for a wave, oldest first
        self._met: set[object] = set()  # what the hits of earlier waves were about
        self._waves = 0

    @property
    def is_listed(self) -> bool:
        return not self._levels

    @property
    def is_swept(self) -> bool:
        return self.is_listed and not self._planned and not self._packs

    @property
    def is_done(self) -> bool:
        return self.is_swept and not self._wave and not self._hits

    def resume(self, done: set[str]) -> None:
        self._done = done

    def close(self) -> None:
        self._lister.close()

    def add_hit(self, hit_id: int, hit: Hit) -> None:
        self._hits[hit_id] = hit

    def job(
        self, seconds_left: float, room: float, knowledge: Callable[[], KnownFindings]
    ) -> Job | None:
        """There is time to reduce `room` hits."""
        self._plan_wave(room, knowledge)
        if job := self._wave.take() or self._packs.take():
            return job
        if not self._planned:
            return None
        whole = self._planned.popleft()
        fitting = max(1, int(min(seconds_left * _JOB_SHARE / _PACK_SECONDS, PACKS_PER_JOB)))
        if rest := whole.packs[fitting:]:
            self._planned.appendleft(SweepJob(rest, whole.optimised))
        self._packs.add(SweepJob(whole.packs[:fitting], whole.optimised))
        return self._packs.take()

    def returned(self, job: Job, result: JobResult | None) -> bool:
        """Whether the job is the sweep's. Without a result, its worker was lost."""
        return self._packs.returned(job, result) or self._wave.returned(job, result)

    def released(self, at_end: bool = False) -> Iterator[tuple[Job, JobResult]]:
        """The results whose turn to be recorded has come."""
        for job, result in (*self._packs.released(at_end), *self._wave.released(at_end)):
            if isinstance(job, SweepJob):
                self.remaining -= sum(map(len, job.packs))
            yield job, result

    def poll(self) -> None:
        """Plan the jobs of a level, if its list has come."""
        if self.is_listed:
            return
        try:
            packs, self.listing_seconds = self._lister.receive(0)
        except TimeoutError:
            return
        except Gone as gone:
            self._lister.close()
            name = self._at_hand.value.decode()
            if not is_fault(gone.code) or name in self._deadly or len(self._deadly) == _MOST_DEADLY:
                raise UserError(f"the process that lists the cells ended: {gone}") from gone
            self._deadly.add(name)
            self._lister = self._start_lister()
            return
        self._levels = self._levels[1:]
        self.names.update(cell.name for pack in packs for cell in pack)
        waiting = deque(packs)
        while waiting:
            own = [waiting.popleft() for _ in range(min(next(self._sizes), len(waiting)))]
            left = (tuple(cell for cell in pack if cell.name not in self._done) for pack in own)
            job = SweepJob(tuple(filter(None, left)), next(self._numbers) % OPTIMISED_EVERY == 0)
            self._planned += [job] if job.packs else []
            self.remaining += sum(map(len, job.packs))

    def _start_lister(self) -> Child:
        arguments = self.options.tables, self._levels, self._scope, self._at_hand, self._deadly
        return Child("dtfuzz.generate.sweep.listing:serve", *arguments)

    def _plan_wave(self, room: float, knowledge: Callable[[], KnownFindings]) -> None:
        """Of hits that are about one thing only the first is taken, and teaches the rest.

        A wave waits until it is full, or until no more hits will come or could be reduced in time.
        """
        if self._wave or not self._hits or room < 1:
            return
        size = int(min(_WAVES[min(self._waves, len(_WAVES) - 1)], room))
        wave: dict[int, Hit] = {}
        firsts: set[object] = set()
        for hit_id, hit in self._hits.items():
            if len(wave) < size and _subject(hit) not in firsts:
                wave[hit_id] = hit
                firsts |= {_subject(hit)} - self._met
        if len(wave) < size and not self.is_swept:
            return
        self._met |= firsts
        self._waves += 1
        hits, jobs, known = list(wave.items()), math.ceil(len(wave) / HITS_PER_JOB), knowledge()
        for n in range(jobs):
            self._wave.add(ReduceJob(tuple(hits[n::jobs]), knowledge=known))
        for hit_id in wave:
            del self._hits[hit_id]


def _subject(hit: Hit) -> object:
    """What is probably the same for two hits of one cause."""
    judgement = hit.judgement
    kind = judgement.kind and judgement.kind.family
    where = judgement.op or judgement.source or (hit.program.is_chain and hit.program.ops[-1])
    return hit.target, kind, where
