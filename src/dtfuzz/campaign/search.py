"""Search as a source of jobs: batches of programs, and the reduction of the hits that they give."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from dtfuzz.campaign import backlog
from dtfuzz.campaign.aim import AIMED_BATCH, AimSource
from dtfuzz.campaign.backlog import Backlog, Queue
from dtfuzz.campaign.corpus import shipped
from dtfuzz.campaign.filing import Filer
from dtfuzz.campaign.like import LikeSource
from dtfuzz.campaign.pace import SMALL_BATCH, Pace
from dtfuzz.campaign.progress import RunOptions
from dtfuzz.campaign.schedule import Schedule, stored_sources
from dtfuzz.campaign.seed_budget import SeedBudget
from dtfuzz.campaign.seeds import Seed
from dtfuzz.campaign.sources import BlindSource, RandomSource, Source
from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import GraphResult, KnownFindings
from dtfuzz.results.verdict import Verdict
from dtfuzz.sandbox.protocol import Greeting
from dtfuzz.store.corpus import CAMPAIGN, TRIED
from dtfuzz.workers.jobs import FuzzJob, Job, JobResult, ReduceJob

MAX_BARREN = 200  # requests in a row without a program, before the scope is taken to allow none
_STEER_SECONDS = 1.0
_CPU_MEMORY = 0.97  # after each job: the share spent on reducing is that of the last few dozen


class Search:
    def __init__(
        self, plan: RunOptions, filer: Filer, pace: Pace, greeting: Greeting, seeds: Sequence[Seed]
    ) -> None:
        self._plan, self._filer, self._pace = plan, filer, pace
        writer = self._writer = filer.writer
        self._progress = filer.progress
        self._batch_size, self._fuzzed_before = greeting.batch_size, writer.seconds_fuzzed()
        self._ordered = self._barren = 0
        self._recent_cpu: defaultdict[str, float] = defaultdict(float)
        self._tried_cells, self._steered = frozenset[str](), 0.0
        self._reached = writer.features()  # by signal
        if not self._reached["cells"]:
            writer.retry_files()
        writer.add_seeds([(seed.origin, seed.program) for seed in seeds])
        self._seed_budget = SeedBudget(seeds)
        self._backlog = Backlog(plan.seed, greeting.batch_size)
        self._backlog.learn(trigger for trigger, _ in filer.known().triggers)
        index = writer.next_index(plan.seed)
        self._schedule = Schedule(plan.seed, index, self._sources(greeting, index))
        self._count_coverage()

    @property
    def is_done(self) -> bool:
        return not self._graphs_left() and not self._backlog

    @property
    def hits_waiting(self) -> int:
        return len(self._backlog)

    def add_hit(self, hit_id: int, hit: Hit) -> None:
        if self._plan.reduce:
            self._backlog.add(hit_id, hit, seeded=self._seed_budget.note(hit_id, hit))

    def job(
        self, seconds_left: float, room: float, jobs: Collection[Job | None], workers: int
    ) -> Job | None:
        """There are `seconds_left` to explore, and there is time to reduce `room` hits.

        `jobs` has what each worker that has joined is doing, of the `workers` that will.
        """
        if seconds_left <= 0 or not self._graphs_left():
            return self._reduce_job(min(room, len(self._backlog) / len(jobs)), jobs, draining=True)
        return self._reduce_job(room, jobs) or self._fuzz_job(seconds_left, workers)

    def lost(self, job: FuzzJob | ReduceJob) -> None:
        if isinstance(job, FuzzJob):
            self._ordered -= len(job.orders)
        for hit_id, hit in job.hits if isinstance(job, ReduceJob) else ():
            self.add_hit(hit_id, hit)

    def record(self, job: FuzzJob | ReduceJob, result: JobResult, workers: int) -> None:
        for phase in self._recent_cpu:
            self._recent_cpu[phase] *= _CPU_MEMORY ** (1 / workers)
        for phase, seconds in result.cpu_seconds.items():
            self._recent_cpu[phase] += seconds * (phase != "start")
        self._seed_budget.charge(job, result.working_seconds)
        if isinstance(job, FuzzJob):
            self._record_graphs(job, result.graphs)
            return
        for resolution in result.resolutions:
            hit_id, hit = resolution.hit_id, dict(job.hits)[resolution.hit_id]
            if not self._filer.file(hit, resolution, self._seed_budget.hits.pop(hit_id, None)):
                self.add_hit(hit_id, hit)
            self._backlog.learn(trigger for _, found in resolution.cases for trigger in found)

    def _sources(self, greeting: Greeting, index: int) -> list[Source]:
        plan = self._plan
        entries = (
            e
            for e in (*shipped(), *self._writer.corpus())
            if plan.use_seeds or e.origin == CAMPAIGN
        )
        files, seeds, self._corpus = stored_sources(
            entries, plan.scope, lambda: self._seed_budget.allows_more
        )
        self._filer.on_finding = self._corpus.add_bug
        for program in self._writer.reproducers():
            self._corpus.add_bug(program)
        if plan.like:
            return [LikeSource(plan.like, plan.reproducers)]
        if plan.blind:
            return [files, seeds, BlindSource()]
        decisions, seed = self._reached["decisions"], graph_seed(plan.seed, -1 - index)
        fresh = RandomSource(plan.scope, greeting.motifs, decisions, seed)
        if not greeting.resolved_aim:
            return [files, seeds, self._corpus, fresh]
        self._progress.aim = AimSource(
            greeting.resolved_aim, plan.seed, greeting.leads, fresh, self._corpus
        )
        self._backlog.is_urgent, self._batch_size = True, min(self._batch_size, AIMED_BATCH)
        return [files, self._progress.aim]

    def _graphs_left(self) -> float:
        if self._barren >= MAX_BARREN:
            return 0
        return float("inf") if self._plan.graphs is None else self._plan.graphs - self._ordered

    def _reduce_job(
        self, room: float, jobs: Collection[Job | None], draining: bool = False
    ) -> ReduceJob | None:
        if not self._backlog:
            return None
        recent, seed_budget = self._recent_cpu, self._seed_budget
        spent = (recent["reduce"] + recent["confirm"]) / (sum(recent.values()) or 1)
        busy = sum(isinstance(job, ReduceJob) for job in jobs) / len(jobs)
        age = self._fuzzed_before + time.monotonic() - self._progress.started
        taken = self._backlog.take(
            max(spent, busy * 0.99),
            backlog.EARLY_SHARE if age < backlog.EARLY_SECONDS else backlog.LATE_SHARE,
            draining,
            room,
            seed_budget.affordable(self._backlog.waiting(Queue.SEEDED)),
        )
        if not (hits := dict(self._writer.backlog(taken))):
            return None
        thorough = self._backlog.audits(hits) if self._plan.attribute else frozenset(hits)
        reported = frozenset(hit_id for hit_id in hits if seed_budget.hits.get(hit_id))
        return ReduceJob(tuple(hits.items()), thorough | reported, self._knowledge())

    def _fuzz_job(self, seconds_left: float, workers: int) -> FuzzJob:
        plan, left = self._plan, self._graphs_left()
        fitting = self._pace.programs(seconds_left, len(self._progress.targets))
        size = int(min(self._batch_size, fitting))
        if plan.reduce and not self._progress.graphs:
            size = min(size, SMALL_BATCH)  # so that the first findings show early
        if plan.graphs is not None:
            size = min(size, int(left), -(-plan.graphs // workers))
        requests = self._schedule.requests(size)
        self._ordered += size
        self._writer.reserve(self._schedule.index)
        return FuzzJob(requests, self._knowledge())

    def _knowledge(self) -> KnownFindings:
        if time.monotonic() - self._steered >= _STEER_SECONDS:
            self._tried_cells = frozenset(self._reached["cells"])
            self._steered = time.monotonic()
        return replace(self._filer.known(), cells=self._tried_cells)

    def _record_graphs(self, job: FuzzJob, graphs: Sequence[GraphResult]) -> None:
        progress = self._progress
        self._barren = 0 if graphs else self._barren + len(job.orders)
        if graphs and (seconds := progress.cpu["fuzz"]):
            self._pace.program_seconds = seconds / (progress.graphs + len(graphs))
        self._writer.record_graphs(graphs)
        for graph in graphs:
            self._record_graph(job.orders[graph.order], graph)
        self._count_coverage()
        dropped = self._writer.trim_backlog()
        progress.dropped += len(dropped)
        self._backlog.discard(dropped)
        for hit_id in dropped:
            self._seed_budget.hits.pop(hit_id, None)

    def _record_graph(self, request: ProgramRequest, graph: GraphResult) -> None:
        progress, writer = self._progress, self._writer
        progress.graphs += 1
        progress.input_sets += graph.input_sets
        progress.elements += graph.elements
        progress.too_wide += graph.too_wide
        if graph.verdict is not Verdict.UNJUDGED:
            progress.judged[graph.target] += 1
            progress.ops.update(graph.program.ops)
        for signal, names in self._reached.items():
            if new := getattr(graph.features, signal) - names:
                names.update(new)
                writer.add_features(signal, new)
        self._schedule.note(request, graph)
        if not self._plan.like:  # the user's model stays out of the corpus
            self._keep(request, graph)
        for hit in graph.hits:
            hit_id = writer.push_hit(hit)
            if not progress.aim or progress.aim.is_met(graph):
                self.add_hit(hit_id, hit)

    def _keep(self, request: ProgramRequest, graph: GraphResult) -> None:
        if request.verbatim and request.parent and request.tweaks is None:  # and so a file
            # Only chains have cells, and a file with no feature would count as untried.
            features = graph.features.cells or frozenset({TRIED})
            self._writer.add_to_corpus(request.parent, features, CAMPAIGN)
        elif not self._plan.blind and (won := self._corpus.offer_result(graph)):
            self._writer.add_to_corpus(graph.program, won, CAMPAIGN)

    def _count_coverage(self) -> None:
        self._progress.coverage = {signal: len(names) for signal, names in self._reached.items()}
