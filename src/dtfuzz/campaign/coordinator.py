"""The coordinator: it hands out jobs, owns the corpus, and is the only writer of results."""

from __future__ import annotations

import gc
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from operator import countOf

from dtfuzz.campaign import backlog
from dtfuzz.campaign.aim import AIMED_BATCH, AimSource
from dtfuzz.campaign.backlog import Backlog, Queue
from dtfuzz.campaign.filing import file_resolution
from dtfuzz.campaign.like import LikeSource
from dtfuzz.campaign.pace import SMALL_BATCH, Pace
from dtfuzz.campaign.progress import Observer, Progress, RunOptions
from dtfuzz.campaign.schedule import Schedule, stored_sources
from dtfuzz.campaign.seed_budget import SeedBudget
from dtfuzz.campaign.seeds import Seed
from dtfuzz.campaign.sources import BlindSource, RandomSource, Source
from dtfuzz.campaign.sweep import Sweep
from dtfuzz.coverage.reached import Coverage
from dtfuzz.findings import upstream
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import GraphResult, KnownFindings, Resolution
from dtfuzz.results.verdict import Verdict
from dtfuzz.store.corpus import CAMPAIGN, TRIED
from dtfuzz.store.progress import SWALLOWED, WorkerHealth
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, Greeting, Job, JobResult, ReduceJob, SweepJob, Swept
from dtfuzz.workers.pool import Event, Finished, Joined, Pool

MAX_BARREN_ORDERS = 200  # in a row, before the scope is taken to allow no graph
_POLL_SECONDS = 0.25
_GC_THRESHOLDS = 100_000, 20, 20  # results are many small objects, and hold no cycles
_HEARTBEAT_SECONDS = 2.0
_STEER_SECONDS = 1.0
_CPU_MEMORY = 0.97  # after each job: the share spent on reducing is that of the last few dozen
_JOB_SECONDS = 20.0  # what a job in hand is taken to cost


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
        self._backlog = Backlog(plan.seed)
        self._jobs: dict[str, Job | None] = {}  # by worker; None while it is idle
        self._batch_size = self._ordered = self._barren = 0
        self._pace = Pace()
        self._recent_cpu: defaultdict[str, float] = defaultdict(float)
        self._knowledge = KnownFindings()
        self._learnt = True
        self._steered = self._beaten = 0.0
        self._said: set[str] = set()
        self._stopping = False
        self._sweep = Sweep(plan.sweep, plan.scope) if plan.sweep else None
        self.progress.remaining = None if self._sweep else 0
        self._spent = {False: 0.0, True: 0.0}  # CPU-seconds of search, and of the sweep
        self._sweeping: set[str] = set()  # the workers whose latest job is the sweep's

    @property
    def cell_names(self) -> set[str]:
        """Those that the sweep has listed."""
        return self._sweep.names if self._sweep else set()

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
                if self._sweep and self.progress.environment:
                    self._sweep.poll()
                self._assign()
                self._heartbeat()
        finally:
            gc.set_threshold(*thresholds)
            self._pool.close()
            if self._sweep:
                self._sweep.close()
        if self.progress.environment:
            with self._writer.transaction():
                self._release(at_end=True)
            self.progress.cpu["coordinate"] = time.process_time() - self._cpu_at_start
            self.progress.cpu["coordinate"] += self._sweep.listing_seconds if self._sweep else 0
            self._heartbeat(force=True)
            self._writer.end()
        return self.progress

    def _elapsed(self) -> float:
        return time.monotonic() - self.progress.started

    def _seconds_left(self) -> float:
        return self._plan.seconds - self._elapsed() if self._plan.seconds else float("inf")

    def _is_over(self) -> bool:
        if self._stopping or self._seconds_left() <= 0:
            return True
        idle = bool(self._jobs) and not any(self._jobs.values())
        is_swept = self._sweep is None or self._sweep.is_done
        return idle and is_swept and not self._graphs_left() and not self._backlog

    def _graphs_left(self) -> float:
        if self._barren >= MAX_BARREN_ORDERS or not self._plan.searches:
            return 0
        return float("inf") if self._plan.graphs is None else self._plan.graphs - self._ordered

    def _say(self, message: str | None) -> None:
        if message and message not in self._said:
            self._said.add(message)
            self._observer.notice(message)

    def _handle(self, event: Event) -> None:
        if isinstance(event, Joined):
            self._admit(event.worker, event.greeting)
            return
        job = self._jobs.pop(event.worker, None)
        if isinstance(event, Finished):
            self._jobs[event.worker] = None
            is_sweeps = bool(self._sweep and job and self._sweep.returned(job, event.result))
            with self._writer.transaction():
                self._account(event.worker, event.result, is_sweeps)
                if isinstance(job, FuzzJob | ReduceJob) and not is_sweeps:
                    self._seed_budget.charge(job, _working_seconds(event.result))
                    self._record(job, event.result)
                self._release()
            return
        self._say(event.notice)
        self.progress.workers.pop(event.worker, None)
        if self._sweep and job and self._sweep.returned(job, None):
            return
        if isinstance(job, FuzzJob):
            self._ordered -= len(job.orders)
        for hit_id, hit in job.hits if isinstance(job, ReduceJob) else ():
            self._enqueue(hit_id, hit)

    def _release(self, at_end: bool = False) -> None:
        for job, result in self._sweep.released(at_end) if self._sweep else ():
            self._record(job, result)

    def _admit(self, worker: str, greeting: Greeting) -> None:
        ours, theirs = self.progress.environment, greeting.environment
        if ours is None:
            self._begin(greeting)
        elif (ours.torch_version, ours.torch_commit) != (theirs.torch_version, theirs.torch_commit):
            self._say(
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
        self._say(writer.begin(plan.seed, plan.arguments, greeting.environment))
        writer.link_reports(upstream.report_of)
        progress.environment, progress.targets = greeting.environment, greeting.targets
        progress.findings, self._batch_size = writer.finding_count(), greeting.batch_size
        self._fuzzed_before = writer.seconds_fuzzed()
        self._coverage = Coverage(writer.features())
        if not self._coverage.known["cells"]:
            writer.retry_files()
        seeds = self._load_seeds() if plan.use_seeds else []
        writer.add_seeds([(seed.origin, seed.program) for seed in seeds])
        self._seed_budget = SeedBudget(seeds)
        index = writer.next_index(plan.seed)
        self._schedule = Schedule(plan.seed, index, self._sources(greeting, index))
        if self._sweep:
            self._sweep.resume(writer.swept(self._sweep.options.bitwise, greeting.targets))
        self._backlog.learn(trigger for trigger, _ in writer.knowledge()[1])
        for hit_id, hit in writer.backlog() if plan.reduce and not progress.aim else ():
            if hit.target in greeting.targets and (plan.searches or hit.group):
                self._enqueue(hit_id, hit)

    def _sources(self, greeting: Greeting, index: int) -> list[Source]:
        plan = self._plan
        entries = (e for e in self._writer.corpus() if plan.use_seeds or e.origin == CAMPAIGN)
        files, seeds, self._corpus = stored_sources(
            entries, plan.scope, lambda: self._seed_budget.allows_more
        )
        if plan.like:
            return [LikeSource(plan.like)]
        if plan.blind:
            return [files, seeds, BlindSource()]
        decisions, seed = self._coverage.known["decisions"], graph_seed(plan.seed, -1 - index)
        fresh = RandomSource(plan.scope, greeting.motifs, decisions, seed)
        if not greeting.resolved_aim:
            return [files, seeds, self._corpus, fresh]
        self.progress.aim = AimSource(greeting.resolved_aim, plan.seed, greeting.leads, fresh)
        self._backlog.is_urgent, self._batch_size = True, min(self._batch_size, AIMED_BATCH)
        return [files, self.progress.aim]

    def _enqueue(self, hit_id: int, hit: Hit) -> None:
        if self._plan.reduce and self._sweep and hit.group:
            self._sweep.add_hit(hit_id, hit)
        elif self._plan.reduce:
            self._backlog.add(hit_id, hit, seeded=self._seed_budget.note(hit_id, hit))

    def _assign(self) -> None:
        for worker in [worker for worker, job in self._jobs.items() if job is None]:
            self._sweeping.discard(worker)
            job = self._sweep_job()
            if job:
                self._sweeping.add(worker)
            job = job or self._reduce_job() or self._fuzz_job()
            if job is None:
                break
            self._jobs[worker] = job
            self._pool.submit(worker, job)

    def _sweep_job(self) -> Job | None:
        """None while the sweep has had more than its share, counting the jobs in hand."""
        if self._sweep is None:
            return None
        busy = [worker in self._sweeping for worker, job in self._jobs.items() if job]
        own = self._spent[True] + _JOB_SECONDS * sum(busy)
        if own > self._sweep.options.share * (sum(self._spent.values()) + _JOB_SECONDS * len(busy)):
            return None
        left = self._seconds_left()
        return self._sweep.job(left, self._pace.hits(left), self._current_knowledge)

    def _reduce_job(self) -> ReduceJob | None:
        if not self._backlog:
            return None
        recent, seed_budget = self._recent_cpu, self._seed_budget
        spent = (recent["reduce"] + recent["confirm"]) / (sum(recent.values()) or 1)
        busy = countOf(map(type, self._jobs.values()), ReduceJob) / len(self._jobs)
        is_early = self._fuzzed_before + self._elapsed() < backlog.EARLY_SECONDS
        taken = self._backlog.take(
            max(spent, busy * 0.99),
            backlog.EARLY_SHARE if is_early else backlog.LATE_SHARE,
            not self._graphs_left(),
            self._pace.hits(self._seconds_left()),
            seed_budget.affordable(self._backlog.waiting(Queue.SEEDED)),
        )
        if not (hits := dict(self._writer.backlog(taken))):
            return None
        thorough = self._backlog.audits(hits) if self._plan.attribute else frozenset(hits)
        reported = frozenset(hit_id for hit_id in hits if seed_budget.hits.get(hit_id))
        return ReduceJob(tuple(hits.items()), thorough | reported, self._current_knowledge())

    def _fuzz_job(self) -> FuzzJob | None:
        plan, left = self._plan, self._graphs_left()
        if not left:
            return None
        fitting = self._pace.programs(self._seconds_left(), len(self.progress.targets))
        size = int(min(self._batch_size, fitting))
        if plan.reduce and not self.progress.graphs:
            size = min(size, SMALL_BATCH)  # so that the first findings show early
        if plan.graphs is not None:
            size = min(size, int(left), -(-plan.graphs // self._pool.size))
        orders = self._schedule.requests(size)
        self._ordered += size
        self._writer.reserve(self._schedule.index)
        return FuzzJob(orders, self._current_knowledge())

    def _current_knowledge(self) -> KnownFindings:
        if self._learnt or time.monotonic() - self._steered >= _STEER_SECONDS:
            old = self._knowledge
            signatures, triggers = (
                self._writer.knowledge() if self._learnt else (old.signatures, old.triggers)
            )
            cells = frozenset(self._coverage.known["cells"])
            self._knowledge = KnownFindings(signatures, triggers, cells=cells)
            self._learnt, self._steered = False, time.monotonic()
        return self._knowledge

    def _account(self, worker: str, result: JobResult, is_sweeps: bool) -> None:
        progress = self.progress
        for phase in self._recent_cpu if not is_sweeps else ():
            self._recent_cpu[phase] *= _CPU_MEMORY ** (1 / len(self._jobs))
        for phase, seconds in result.cpu_seconds.items():
            progress.cpu[phase] += seconds
            self._recent_cpu[phase] += seconds * (phase != "start" and not is_sweeps)
            self._writer.count(f"cpu.{phase}", seconds)
        self._spent[is_sweeps] += _working_seconds(result)
        for notice in result.notices:
            self._say(notice)
        for name, amount in result.swallowed.items():
            self._writer.count(f"{SWALLOWED}{name}", amount)
        done = progress.workers[worker].graphs + len(result.graphs)
        done += sum(len(swept.cells) for swept in result.sweeps)
        progress.workers[worker] = WorkerHealth(
            worker, "idle", done, result.restarts, result.memory
        )

    def _record(self, job: Job | None, result: JobResult) -> None:
        progress = self.progress
        if isinstance(job, FuzzJob):
            self._barren = 0 if result.graphs else self._barren + len(job.orders)
            if result.graphs and (seconds := progress.cpu["fuzz"]):
                self._pace.program_seconds = seconds / (progress.graphs + len(result.graphs))
            self._writer.record_graphs(result.graphs)
            for graph in result.graphs:
                self._record_graph(job, graph)
            dropped = self._writer.trim_backlog()
            progress.dropped += len(dropped)
            self._backlog.discard(dropped)
            for hit_id in dropped:
                self._seed_budget.hits.pop(hit_id, None)
        for swept in result.sweeps:
            self._record_cells(swept)
        if isinstance(job, ReduceJob):
            for resolution in result.resolutions:
                self._record_resolution(dict(job.hits)[resolution.hit_id], resolution)

    def _record_graph(self, job: FuzzJob, graph: GraphResult) -> None:
        progress, writer, order = self.progress, self._writer, job.orders[graph.order]
        progress.graphs += 1
        progress.input_sets += graph.input_sets
        progress.elements += graph.elements
        progress.too_wide += graph.too_wide
        if graph.verdict is not Verdict.UNJUDGED:
            progress.judged[graph.target] += 1
            progress.ops.update(graph.program.ops)
        new = self._coverage.add(graph.features)
        for signal, names in new.items():
            if names:
                writer.add_features(signal, names)
        added = frozenset(name for names in new.values() for name in names)
        self._schedule.note(order, graph)
        if not self._plan.like:  # the user's model stays out of the corpus
            self._keep(order, graph, added)
        for hit in graph.hits:
            hit_id = writer.push_hit(hit)
            if not progress.aim or progress.aim.is_met(graph):
                self._enqueue(hit_id, hit)

    def _keep(self, order: ProgramRequest, graph: GraphResult, added: frozenset[str]) -> None:
        if order.verbatim and order.parent:
            # Only chains have cells, and a file with no feature would count as untried.
            features = graph.features.cells or frozenset({TRIED})
            self._writer.add_to_corpus(order.parent, features, CAMPAIGN)
        elif added and not self._plan.blind and self._corpus.wants(graph):
            self._writer.add_to_corpus(graph.program, added, CAMPAIGN)
            self._corpus.add(graph.program)

    def _record_cells(self, swept: Swept) -> None:
        assert self._sweep
        progress, writer, bitwise = self.progress, self._writer, self._sweep.options.bitwise
        firsts = [r.hit for r in swept.cells if writer.record_cell(swept.target, bitwise, r)]
        for hit in filter(None, (*firsts, *swept.hits)):
            self._enqueue(writer.push_hit(hit), hit)
        for name, amount in swept.counts.items():
            writer.count(name, amount)
        progress.cells += len(swept.cells)
        judged = [result.cell for result in swept.cells if result.verdict is not Verdict.UNJUDGED]
        progress.judged[swept.target] += len(judged)
        progress.ops.update(cell.op for cell in judged)

    def _record_resolution(self, hit: Hit, resolution: Resolution) -> None:
        report = self._seed_budget.hits.pop(resolution.hit_id, None)
        filed = (self._writer, self.progress, self._observer, hit, resolution, report)
        if (notices := file_resolution(*filed)) is None:
            self._enqueue(resolution.hit_id, hit)
        for notice in notices or ():
            self._say(notice)
        for _, triggers in resolution.cases:
            self._learnt = True
            self._backlog.learn(triggers)

    def _heartbeat(self, force: bool = False) -> None:
        progress = self.progress
        if sweep := self._sweep:
            progress.remaining = (
                sweep.remaining * len(progress.targets) if sweep.is_listed else None
            )
        if progress.environment:
            progress.coverage = {
                signal: len(names) for signal, names in self._coverage.known.items()
            }
            if force or time.monotonic() - self._beaten >= _HEARTBEAT_SECONDS:
                self._beaten, progress.backlog = time.monotonic(), self._writer.backlog_size()
                states = {FuzzJob: "fuzzing", SweepJob: "sweeping", ReduceJob: "reducing"}
                self._writer.heartbeat(
                    [
                        replace(health, state=states.get(type(self._jobs.get(name)), "idle"))
                        for name, health in progress.workers.items()
                    ]
                )
        self._observer.tick(progress)


def _working_seconds(result: JobResult) -> float:
    return sum(seconds for phase, seconds in result.cpu_seconds.items() if phase != "start")
