"""The coordinator and a real store, with workers that answer at once."""

from collections import Counter
from dataclasses import replace

import pytest

from dtfuzz.campaign.coordinator import Coordinator
from dtfuzz.campaign.progress import Observer, RunOptions
from dtfuzz.campaign.seeds import Seed
from dtfuzz.cli.screen import Screen
from dtfuzz.dtypes import DType
from dtfuzz.generate.request import graph_seed
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Environment, Hit
from dtfuzz.results.outcome import Features, GraphResult, Resolution
from dtfuzz.results.verdict import Kind, Verdict, bug
from dtfuzz.sandbox.protocol import Greeting
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, JobResult
from dtfuzz.workers.pool import Finished, Joined, Pool
from tests.cli.invoke import dtfuzz
from tests.store import samples

GREETING = Greeting(Environment("2.13.0", "", "3.11", "Linux", "AVX2", "g++"), ("cpu",), 8)


class InstantPool(Pool):
    """Every graph is new coverage, and every tenth diverges."""

    def __init__(self, workers):
        self.workers, self.orders, self.reduced = workers, [], []
        self.events = [Joined(str(n), GREETING) for n in range(workers)]

    size = property(lambda self: self.workers)

    def submit(self, worker, job):
        if isinstance(job, FuzzJob):
            result = JobResult(graphs=tuple(map(self.graph, range(len(job.orders)), job.orders)))
        else:
            self.reduced += [hit for _, hit in job.hits]
            result = JobResult(resolutions=tuple(Resolution(n) for n, _ in job.hits))
        self.events.append(Finished(worker, result))

    def graph(self, n, order):
        self.orders.append(order)
        x = Tensor("x0", DType.INT64, (1,), (order.seed,))
        program = Program((x,), (Node("t0", "abs", (Ref("x0"),)),), ("t0",))
        hits = (Hit("cpu", program, bug(Kind.VALUE, "wrong")),) * (len(self.orders) % 10 == 0)
        features = Features(
            decisions=frozenset({str(order.seed)}), cells=frozenset({"abs|int64|tensor"})
        )
        return GraphResult("cpu", program, Verdict.MATCH, features=features, hits=hits, order=n)

    def poll(self, timeout):
        events, self.events = self.events, []
        return events

    def dismiss(self, worker):
        raise AssertionError(worker)

    def close(self):
        self.events = []


def campaign(db, workers=1, **plan):
    pool = InstantPool(workers)
    with CampaignWriter(db) as writer:
        Coordinator(RunOptions(5, make_scope(), **plan), writer, pool, Observer()).run()
    return pool


@pytest.mark.parametrize("workers", [1, 3, 7])
def test_a_blind_seed_gives_the_same_graphs_at_any_worker_count(tmp_path, workers):
    orders = campaign(tmp_path / "a.db", workers, graphs=50, blind=True).orders
    assert [(order.seed, order.parent) for order in orders] == [
        (graph_seed(5, n), None) for n in range(50)
    ]


def test_jobs_shrink_to_what_the_time_left_can_hold(tmp_path):
    sizes = []

    class SlowPool(InstantPool):
        def submit(self, worker, job):
            super().submit(worker, job)
            sizes.append(len(job.orders))
            result = replace(self.events.pop().result, cpu_seconds={"fuzz": 1000 * sizes[-1]})
            self.events.append(Finished(worker, result))

    with CampaignWriter(tmp_path / "a.db") as writer:
        plan = RunOptions(5, make_scope(), seconds=3600, graphs=12, reduce=False)
        Coordinator(plan, writer, SlowPool(1), Observer()).run()
    assert sizes == [8, 2, 2]


def test_a_resumed_campaign_repeats_no_graph_and_takes_up_corpus_and_backlog(tmp_path):
    first = campaign(tmp_path / "a.db", graphs=40, reduce=False)
    second = campaign(tmp_path / "a.db", graphs=60)
    assert not first.reduced and len(second.reduced) == 4 + 6
    assert {order.seed for order in first.orders}.isdisjoint(order.seed for order in second.orders)
    parents = filter(None, (p for order in second.orders for p in (order.parent, order.donor)))
    assert {p.tensors[0].values for p in parents} & {(order.seed,) for order in first.orders}


def test_a_file_that_covers_no_cell_is_tried_once_and_not_in_every_campaign(tmp_path):
    class LongPool(InstantPool):
        def graph(self, n, order):
            graph = super().graph(n, order)
            return replace(graph, features=Features()) if order.verbatim else graph

    with CampaignWriter(tmp_path / "a.db") as writer:
        writer.add_to_corpus(samples.program(), frozenset(), "user:mine")
    pools = LongPool(1), LongPool(1)
    for pool in pools:
        with CampaignWriter(tmp_path / "a.db") as writer:
            Coordinator(RunOptions(5, make_scope(), graphs=8), writer, pool, Observer()).run()
    assert [sum(order.verbatim for order in pool.orders) for pool in pools] == [1, 0]


class HitPool(InstantPool):
    """Every graph diverges, as a hit that looks familiar."""

    def graph(self, n, order):
        graph = super().graph(n, order)
        return replace(graph, hits=(Hit("cpu", graph.program, bug(Kind.VALUE, "wrong"), True),))


def test_hits_wait_on_disk_and_run_and_status_count_them_alike(tmp_path):
    with CampaignWriter(tmp_path / "a.db") as writer:
        plan = RunOptions(5, make_scope(), graphs=200, reduce=False)
        progress = Coordinator(plan, writer, HitPool(2), Observer()).run()
    status = dtfuzz("status", "--db", tmp_path / "a.db", "--json").json
    assert (
        (progress.backlog, progress.dropped) == (status["backlog"], status["dropped"]) == (200, 0)
    )
    assert len(campaign(tmp_path / "a.db", graphs=0).reduced) == 200


def test_a_run_keeps_time_for_its_hits(tmp_path, monkeypatch):
    clock = [0.0]

    class TimedPool(HitPool):
        def submit(self, worker, job):
            super().submit(worker, job)
            cost = {"fuzz": len(job.orders)} if isinstance(job, FuzzJob) else {}
            cost = cost or {"reduce": 9 * len(job.hits)}
            clock[0] += sum(cost.values())
            self.events.append(
                Finished(worker, replace(self.events.pop().result, cpu_seconds=cost))
            )

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    with CampaignWriter(tmp_path / "a.db") as writer:
        plan = RunOptions(5, make_scope(), seconds=3600)
        coordinator = Coordinator(plan, writer, TimedPool(1), Observer())
        coordinator.progress.started = 0
        progress = coordinator.run()
    assert progress.backlog == 0 and progress.graphs > 300 and clock[0] <= 3600


def test_a_worker_shows_how_far_it_is_with_its_hits(tmp_path, monkeypatch):
    shown = set()
    monkeypatch.setattr("dtfuzz.campaign.coordinator._HEARTBEAT_SECONDS", 0)
    monkeypatch.setattr(HitPool, "tried", lambda *_: 40)
    with CampaignWriter(tmp_path / "a.db") as writer:
        writer.heartbeat = lambda workers: shown.update((w.state, w.job) for w in workers)
        Coordinator(RunOptions(5, make_scope(), graphs=2), writer, HitPool(1), Observer()).run()
    assert any(job.startswith("2 hits, 40 programs run, ") for _, job in shown)
    assert ("idle", "") in shown


def test_a_hit_that_is_given_up_is_counted(tmp_path, monkeypatch):
    class FlakyPool(HitPool):
        def submit(self, worker, job):
            super().submit(worker, job)
            result = self.events.pop().result
            lost = tuple(replace(r, dropped="it did not fail again") for r in result.resolutions)
            self.events.append(Finished(worker, replace(result, resolutions=lost)))

    monkeypatch.setattr("dtfuzz.store.backlog.MAX_BACKLOG", 5)
    pool = FlakyPool(1)
    with CampaignWriter(tmp_path / "a.db") as writer:
        progress = Coordinator(
            RunOptions(5, make_scope(), graphs=8), writer, pool, Observer()
        ).run()
    status = dtfuzz("status", "--db", tmp_path / "a.db", "--json").json
    assert (len(pool.reduced), progress.dropped, status["dropped"]) == (5, 8, 8)
    assert sorted(status["counters"].values()) == [3, 5]


SEEDS = [Seed(samples.program(scalar=n + 0.5), f"seed:{n}", f"org/repo#{n}") for n in range(40)]


class CostlyPool(InstantPool):
    """A graph costs a second and a hit seven. Every seed is a bug, and every tenth other graph."""

    def __init__(self, budget):
        super().__init__(2)
        self.budget, self.spent = budget, Counter()

    def submit(self, worker, job):
        if self.spent.total() >= self.budget:
            return self.stop()
        if isinstance(job, FuzzJob):
            graphs = tuple(map(self.graph, range(len(job.orders)), job.orders))
            costs = Counter(order.verbatim for order in job.orders)
            result = JobResult(graphs, cpu_seconds={"fuzz": costs.total()})
        else:
            costs = Counter([hit.own_values for _, hit in job.hits] * 7)
            cases = {n: samples.case(repr(hit.program), title="t") for n, hit in job.hits}
            resolutions = tuple(Resolution(n, ((case, ()),)) for n, case in cases.items())
            result = JobResult((), resolutions, {"reduce": costs.total()})
        self.spent += costs
        return self.events.append(Finished(worker, result))

    def graph(self, n, order):
        graph = super().graph(n, order)
        hit = Hit("cpu", order.parent, bug(Kind.VALUE, "wrong"), own_values=True)
        return replace(graph, hits=(hit,)) if order.verbatim else graph


def seeded_campaign(db, budget):
    pool, plan = CostlyPool(budget), RunOptions(5, make_scope())
    with CampaignWriter(db) as writer:
        coordinator = Coordinator(plan, writer, pool, Observer(), lambda: SEEDS)
        pool.stop = coordinator.stop
        return coordinator.run(), pool.spent, plan


def test_seeds_get_a_fifth_of_a_short_run_and_their_findings_are_set_apart(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr("dtfuzz.campaign.backlog._PATIENCE_SECONDS", 0)
    progress, spent, plan = seeded_campaign(tmp_path / "a.db", budget=240)
    assert 0.1 < spent[True] / spent.total() <= 0.2
    assert 0 < len(progress.known) < len(progress.new) - len(progress.known)
    with CampaignWriter(tmp_path / "a.db") as writer:
        Screen(plan).summarise(progress, writer.ranked(progress.new))
    known, new = capsys.readouterr().err.split(", new:")
    assert all((finding in known) == (finding in progress.known) for finding in progress.new)
    assert all((finding in new) != (finding in progress.known) for finding in progress.new)
    # Seeds that were not run, and their hits that were not reduced, are left to the next run.
    seeded_campaign(tmp_path / "a.db", budget=2000)
    reports = [finding.upstream for finding in samples.listed(tmp_path / "a.db")]
    assert sorted(filter(None, reports)) == sorted(seed.report for seed in SEEDS)
