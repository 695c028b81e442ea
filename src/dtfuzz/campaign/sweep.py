"""The sweep as a source of jobs: packs of cells, and waves of the hits that they give.

Two sweeps of one build must give the same findings, however many workers they have and whichever
is faster. A finding's id depends on which of its cases is filed first, so jobs are fixed before
they are handed out, and their results are recorded in that order.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from dtfuzz.campaign.filing import Filer
from dtfuzz.campaign.lister import Lister
from dtfuzz.campaign.progress import RunOptions
from dtfuzz.results.finding import Hit
from dtfuzz.results.target import TargetName
from dtfuzz.results.verdict import Verdict
from dtfuzz.workers.jobs import Job, JobResult, ReduceJob, SweepJob, Swept

# A job's packs, or the candidates of its hits, share each start of the C++ compiler, which costs as
# much as a pack. Where nothing is shared, small jobs keep many workers busy.
_JOB_SIZE = 3 / 4  # packs or hits, for each program of the target's batch
OPTIMISED_EVERY = 8  # jobs; some bugs come from the C++ optimiser, which adds half to a cell's cost
_FIRST_JOBS = (4, 4, 8, 8)  # packs: small, so that the first findings show early
_PACK_SECONDS = 2.0
_JOB_SHARE = 1 / 3  # of the time left, since a job that is in hand at the end is lost
_WAVES = (6, 12, 24, 48, 96)  # hits; the more findings are known, the less one hit teaches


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

    def returned(self, job: Job, result: JobResult | None) -> None:
        """Without a result, it is handed out again."""
        (ticket,) = (ticket for ticket in self._tickets if ticket.job is job)
        ticket.result, ticket.is_out = result, result is not None

    def released(self, at_end: bool) -> Iterator[tuple[Job, JobResult]]:
        while self._tickets and (self._tickets[0].result or at_end):
            if (ticket := self._tickets.popleft()).result:
                yield ticket.job, ticket.result


class Sweep:
    def __init__(self, plan: RunOptions, filer: Filer) -> None:
        assert plan.sweep
        self.batch_size = 1  # of the targets, once a worker has said
        self.names: set[str] = set()  # of the cells that are listed so far
        self._plan, self._filer, self._bitwise = plan, filer, plan.sweep.bitwise
        self._lister = Lister(plan.sweep.tables, plan.sweep.level, plan.scope)
        self._remaining = 0  # listed cells without a verdict
        self._planned: deque[SweepJob] = deque()
        self._numbers = count()
        self._packs, self._wave = _InOrder(), _InOrder()
        self._hits: dict[int, Hit] = {}  # that wait for a wave
        self._met: set[object] = set()  # what the hits of earlier waves were about
        self._waves = 0
        filer.progress.remaining = None

    @property
    def is_done(self) -> bool:
        return self._is_swept and not self._wave and not self._hits

    @property
    def hits_waiting(self) -> int:
        return len(self._hits)

    def close(self) -> None:
        self._lister.close()

    def add_hit(self, hit_id: int, hit: Hit) -> None:
        if self._plan.reduce:
            self._hits[hit_id] = hit

    def poll(self) -> None:
        """Plan the jobs of a level, if its list has come. Cells in the store are left out."""
        on_gpu = any(not TargetName.parse(t).runs_on_cpu for t in self._filer.progress.targets)
        if not (listed := self._lister.poll(on_gpu)):
            return
        packs, seconds = listed
        progress, waiting = self._filer.progress, deque(packs)
        progress.cpu["coordinate"] += seconds
        done = self._filer.writer.swept(self._bitwise, progress.targets) | self.names
        self.names.update(cell.name for pack in packs for cell in pack)
        while waiting:
            number = next(self._numbers)
            size = min([self._job_size, *_FIRST_JOBS[number : number + 1]])
            own = [waiting.popleft() for _ in range(min(size, len(waiting)))]
            left = (tuple(cell for cell in pack if cell.name not in done) for pack in own)
            job = SweepJob(tuple(filter(None, left)), number % OPTIMISED_EVERY == 0)
            self._planned += [job] if job.packs else []
            self._remaining += sum(map(len, job.packs))
        self._count_remaining()

    def job(self, seconds_left: float, room: float) -> Job | None:
        """There are `seconds_left` for packs, and there is time to reduce `room` hits."""
        self._plan_wave(room, is_last_call=self._is_swept or seconds_left <= 0)
        if job := self._wave.take() or self._packs.take():
            return job
        if not self._planned or seconds_left <= 0:
            return None
        whole = self._planned.popleft()
        fitting = max(1, int(min(seconds_left * _JOB_SHARE / _PACK_SECONDS, self._job_size)))
        if rest := whole.packs[fitting:]:
            self._planned.appendleft(SweepJob(rest, whole.optimised))
        self._packs.add(SweepJob(whole.packs[:fitting], whole.optimised))
        return self._packs.take()

    def returned(self, job: Job, result: JobResult | None) -> None:
        """Without a result, the job's worker was lost."""
        (self._packs if isinstance(job, SweepJob) else self._wave).returned(job, result)
        self.record()

    def record(self, at_end: bool = False) -> None:
        """Record the results whose turn has come or, `at_end`, all that there are."""
        for job, result in self._packs.released(at_end):
            assert isinstance(job, SweepJob)
            self._remaining -= sum(map(len, job.packs))
            for swept in result.sweeps:
                self._record_cells(swept)
        self._count_remaining()
        for job, result in self._wave.released(at_end):
            assert isinstance(job, ReduceJob)
            hits = dict(job.hits)
            for resolution in result.resolutions:
                if not self._filer.file(hits[resolution.hit_id], resolution):
                    self.add_hit(resolution.hit_id, hits[resolution.hit_id])

    @property
    def _job_size(self) -> int:
        return math.ceil(self.batch_size * _JOB_SIZE)

    @property
    def _is_swept(self) -> bool:
        return self._lister.is_done and not self._planned and not self._packs

    def _count_remaining(self) -> None:
        progress = self._filer.progress
        if self._lister.is_done:
            progress.remaining = self._remaining * len(progress.targets)

    def _record_cells(self, swept: Swept) -> None:
        progress, writer = self._filer.progress, self._filer.writer
        firsts = [r.hit for r in swept.cells if writer.record_cell(swept.target, self._bitwise, r)]
        for hit in filter(None, (*firsts, *swept.hits)):
            self.add_hit(writer.push_hit(hit), hit)
        self._filer.announce_reopened()
        for name, amount in swept.counts.items():
            writer.count(name, amount)
        progress.cells += len(swept.cells)
        judged = [result.cell for result in swept.cells if result.verdict is not Verdict.UNJUDGED]
        progress.judged[swept.target] += len(judged)
        progress.ops.update(cell.op for cell in judged)

    def _plan_wave(self, room: float, is_last_call: bool) -> None:
        """Of hits that are about one thing only the first is taken, and teaches the rest.

        A wave waits until it is full, or until no more hits will come or could be reduced in time.
        """
        if self._wave or not self._hits or room < 1:
            return
        size = int(min(_WAVES[min(self._waves, len(_WAVES) - 1)], room))
        wave: dict[int, Hit] = {}
        firsts: set[object] = set()
        for hit_id, hit in sorted(self._hits.items()):
            if len(wave) < size and _subject(hit) not in firsts:
                wave[hit_id] = hit
                firsts |= {_subject(hit)} - self._met
        if len(wave) < size and not is_last_call:
            return
        self._met |= firsts
        self._waves += 1
        hits = list(wave.items())
        jobs = max(math.ceil(len(hits) / self._job_size), 1 + (len(hits) > _WAVES[1]))
        thorough = frozenset(() if self._plan.attribute else wave)
        for n in range(jobs):
            self._wave.add(ReduceJob(tuple(hits[n::jobs]), thorough, self._filer.known()))
        for hit_id in wave:
            del self._hits[hit_id]


def _subject(hit: Hit) -> object:
    """What is probably the same for two hits of one cause."""
    judgement = hit.judgement
    kind = judgement.kind and judgement.kind.family
    where = judgement.op or judgement.source or (hit.program.is_chain and hit.program.ops[-1])
    return hit.target, kind, where
