"""The coordinator and a real store, with workers that answer at once."""

from dataclasses import replace

import pytest

from dtfuzz.campaign.coordinator import Coordinator, Observer, RunOptions
from dtfuzz.generate.order import graph_seed
from dtfuzz.program.dtypes import DType
from dtfuzz.program.graph import Node, Program, Ref, Tensor
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Environment, Hit
from dtfuzz.results.outcome import Features, GraphResult, Resolution
from dtfuzz.results.verdict import Kind, Verdict, bug
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, Greeting, JobResult
from dtfuzz.workers.pool import Finished, Joined, Pool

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
            kernel=frozenset({str(order.seed)}), cells=frozenset({"abs|int64|tensor"})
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
    parents = {order.parent.tensors[0].values[0] for order in second.orders if order.parent}
    assert parents & {order.seed for order in first.orders}
