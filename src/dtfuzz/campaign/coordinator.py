"""The coordinator: it hands workers the jobs of the sweep and of search, and is the only writer."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable
from dataclasses import replace

from dtfuzz.campaign.filing import Filer
from dtfuzz.campaign.pace import Pace
from dtfuzz.campaign.progress import Observer, Progress, RunOptions
from dtfuzz.campaign.search import Search
from dtfuzz.campaign.seeds import Seed
from dtfuzz.campaign.sweep import Sweep
from dtfuzz.findings import upstream
from dtfuzz.report.text import counted, length_of_time
from dtfuzz.sandbox.protocol import Greeting
from dtfuzz.store.progress import SWALLOWED, WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, Job, JobResult, ReduceJob, SweepJob
from dtfuzz.workers.pool import Event, Finished, Joined, Pool

_POLL_SECONDS = 0.25
_GC_THRESHOLDS = 100_000, 20, 20  # results are many small objects, and hold no cycles
_HEARTBEAT_SECONDS = 2.0
_JOB_SECONDS = 20.0  # what a job in hand is taken to cost
_STATES = {FuzzJob: "fuzzing", SweepJob: "sweeping", ReduceJob: "reducing"}


class Coordinator:
    def __init__(
        self,
        plan: RunOptions,
        writer: CampaignWriter,
        pool: Pool,
        observer: Observer,
        load_seeds: Callable[[], list[Seed]] = list,
    ) -> None:
        self.progress = Progress()
        self._plan, self._writer, self._pool, self._observer = plan, writer, pool, observer
        self._load_seeds = load_seeds
        self._filer, self._pace = Filer(writer, self.progress, observer), Pace()
        self.sweep = Sweep(plan, self._filer) if plan.sweep else None
        self._search: Search | None = None  # until a worker has said what it offers
        self._jobs: dict[str, Job | None] = {}  # by worker; None while it is idle
        self._handed: dict[str, float] = {}  # when each was
        self._sweeping: set[str] = set()  # the workers whose job is the sweep's
        self._sweep_seconds = self._seconds = 0.0  # of CPU time, in jobs that have ended
        self._beaten = 0.0
        self._stopping = False

    def stop(self) -> None:
        """Safe to call from a signal handler."""
        self._stopping = True

    def run(self) -> Progress:
        thresholds = gc.get_threshold()
        gc.set_threshold(*_GC_THRESHOLDS)
        try:
            while not self._is_over():
                for event in self._pool.poll(_POLL_SECONDS):
                    self._handle(event)
                if self.sweep and self.progress.environment:
                    self.sweep.poll()
                self._assign()
                self._heartbeat()
        finally:
            gc.set_threshold(*thresholds)
            self._pool.close()
            if self.sweep:
                self.sweep.close()
        if self.progress.environment:
            if self.sweep:
                with self._writer.transaction():
                    self.sweep.record(at_end=True)
            self.progress.cpu["coordinate"] += time.process_time() - self._cpu_at_start
            self._heartbeat(force=True)
            self._writer.end()
        return self.progress

    def _seconds_left(self) -> float:
        elapsed = time.monotonic() - self.progress.started
        return self._plan.seconds - elapsed if self._plan.seconds else float("inf")

    def _seconds_to_explore(self) -> float:
        """The time left, less what it will take to reduce the hits."""
        plan, left = self._plan, self._seconds_left()
        if not (plan.reduce and plan.seconds and self._jobs):
            return left
        waiting = sum(part.hits_waiting for part in (self.sweep, self._search) if part)
        return left - self._pace.reserve(waiting, len(self._jobs), plan.seconds)

    def _is_over(self) -> bool:
        if self._stopping or self._seconds_left() <= 0:
            return True
        idle = bool(self._jobs) and not any(self._jobs.values())
        is_done = all(part.is_done for part in (self.sweep, self._search) if part)
        return idle and (is_done or self._seconds_to_explore() <= 0)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Joined):
            self._admit(event.worker, event.greeting)
            return
        job, is_sweeps = self._jobs.pop(event.worker, None), event.worker in self._sweeping
        self._sweeping.discard(event.worker)
        result = event.result if isinstance(event, Finished) else None
        with self._writer.transaction():
            if isinstance(event, Finished):
                self._jobs[event.worker] = None
                self._account(event.worker, event.result, is_sweeps)
                if isinstance(job, ReduceJob):
                    self._pace.note_hits(len(job.hits), event.result.working_seconds)
            else:
                self._filer.say(event.notice)
                self.progress.workers.pop(event.worker, None)
            if self.sweep and job and is_sweeps:
                self.sweep.returned(job, result)
            elif self._search and isinstance(job, FuzzJob | ReduceJob):
                if result:
                    self._search.record(job, result, len(self._jobs))
                else:
                    self._search.lost(job)

    def _admit(self, worker: str, greeting: Greeting) -> None:
        ours, theirs = self.progress.environment, greeting.environment
        if ours is None:
            self._begin(greeting)
        elif (ours.torch_version, ours.torch_commit) != (theirs.torch_version, theirs.torch_commit):
            self._filer.say(
                f"{worker} is refused: it has torch {theirs.torch_version}, "
                f"not {ours.torch_version}"
            )
            self._pool.dismiss(worker)
            return
        self._jobs[worker] = None
        self.progress.workers[worker] = WorkerHealth(worker, "idle", 0, 0, 0)

    def _begin(self, greeting: Greeting) -> None:
        plan, writer, progress = self._plan, self._writer, self.progress
        self._cpu_at_start = time.process_time()
        self._filer.say(writer.begin(plan.seed, plan.arguments, greeting.environment))
        writer.link_reports(upstream.report_of)
        progress.environment, progress.targets = greeting.environment, greeting.targets
        progress.findings = writer.finding_count()
        if self.sweep:
            self.sweep.batch_size = greeting.batch_size
        if plan.searches:
            seeds = self._load_seeds() if plan.use_seeds else []
            self._search = Search(plan, self._filer, self._pace, greeting, seeds)
        for hit_id, hit in writer.backlog() if plan.reduce and not progress.aim else ():
            part = (hit.group and self.sweep) or self._search
            if part and hit.target in greeting.targets:
                part.add_hit(hit_id, hit)

    def _assign(self) -> None:
        for worker in [worker for worker, job in self._jobs.items() if job is None]:
            left, room = self._seconds_to_explore(), self._pace.hits(self._seconds_left())
            if job := self._sweep_job(left, room):
                self._sweeping.add(worker)
            elif self._search and not self._waits_for_cells():
                own = [job for name, job in self._jobs.items() if name not in self._sweeping]
                job = self._search.job(left, room, own, self._pool.size)
            if job is None:
                break
            self._jobs[worker], self._handed[worker] = job, time.monotonic()
            self._pool.submit(worker, job)

    def _waits_for_cells(self) -> bool:
        """Of several workers, the last idle one leaves its core to the process that lists them."""
        is_last = sum(map(bool, self._jobs.values())) == self._pool.size - 1 > 0
        return is_last and self.progress.remaining is None

    def _sweep_job(self, seconds_left: float, room: float) -> Job | None:
        """None while the sweep has had more than its share, counting the jobs in hand."""
        if not (self.sweep and self._plan.sweep):
            return None
        own = self._sweep_seconds + _JOB_SECONDS * len(self._sweeping)
        whole = self._seconds + _JOB_SECONDS * sum(map(bool, self._jobs.values()))
        is_searching = self._search and not self._search.is_done and seconds_left > 0
        if is_searching and own > self._plan.sweep.share * whole:
            return None
        return self.sweep.job(seconds_left, room)

    def _account(self, worker: str, result: JobResult, is_sweeps: bool) -> None:
        progress = self.progress
        for phase, seconds in result.cpu_seconds.items():
            progress.cpu[phase] += seconds
            self._writer.count(f"cpu.{phase}", seconds)
        self._seconds += result.working_seconds
        self._sweep_seconds += result.working_seconds * is_sweeps
        for notice in result.notices:
            self._filer.say(notice)
        for name, amount in result.swallowed.items():
            self._writer.count(f"{SWALLOWED}{name}", amount)
        done = len(result.graphs) + sum(len(swept.cells) for swept in result.sweeps)
        done += progress.workers[worker].graphs
        progress.workers[worker] = WorkerHealth(
            worker, "idle", done, result.restarts, result.memory
        )

    def _health(self, last: WorkerHealth) -> WorkerHealth:
        if not (job := self._jobs.get(last.name)):
            return last
        parts = [counted(len(job.hits), "hit")] if isinstance(job, ReduceJob) else []
        parts += [f"{counted(n, 'program')} run"] if (n := self._pool.tried(last.name)) else []
        parts.append(length_of_time(time.monotonic() - self._handed[last.name]))
        return replace(last, state=_STATES[type(job)], job=", ".join(parts))

    def _heartbeat(self, force: bool = False) -> None:
        progress, now = self.progress, time.monotonic()
        if progress.environment and (force or now - self._beaten >= _HEARTBEAT_SECONDS):
            self._beaten, progress.backlog = now, self._writer.backlog_size()
            self._writer.heartbeat(list(map(self._health, progress.workers.values())))
        self._observer.tick(progress)
