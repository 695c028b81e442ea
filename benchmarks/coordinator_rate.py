"""Graph results that the coordinator takes per CPU-second, from a thousand simulated workers.

A real worker first fuzzes and reduces a sample. The real coordinator and store are then fed that
sample again and again, varied so that no two hits are alike and coverage keeps growing. Pickling
jobs and unpickling results is counted; making up the results, and Ray's transport, are not.
"""

import argparse
import pickle
import random
import sys
import tempfile
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from dtfuzz.campaign.coordinator import Coordinator
from dtfuzz.campaign.progress import Observer, RunOptions
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.results.outcome import Resolution
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, JobResult, ReduceJob
from dtfuzz.workers.pool import Finished, Joined, Pool
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

SAMPLE_GRAPHS, SAMPLE_REDUCTIONS = 64, 2
NOVEL_SHARE = 0.02  # of graphs, which bring a new feature and so join the corpus
FAMILIAR_SHARE = 0.9  # of hits
NEW_FINDING_SHARE = 0.05  # of the hits that are reduced
FUZZ_SECONDS, REDUCE_SECONDS = 0.5, 5.0  # a worker's CPU time for a graph, and for a hit
SCOPE = make_scope()


def record_sample():
    worker = Worker(WorkerConfig(("cpu",), SCOPE), 0)
    try:
        greeting = worker.start()
        graphs = worker.run(FuzzJob(tuple(map(ProgramRequest, range(SAMPLE_GRAPHS))))).graphs
        hits = [hit for graph in graphs for hit in graph.hits][:SAMPLE_REDUCTIONS]
        resolutions = worker.run(ReduceJob(tuple(enumerate(hits)))).resolutions
    finally:
        worker.close()
    cases = [case for resolution in resolutions for case in resolution.cases]
    if not cases:
        sys.exit("the sample holds no bug on this torch, so it would flatter the coordinator")
    return greeting, graphs, cases


class SimulatedPool(Pool):
    def __init__(self, sample, size):
        greeting, self.graphs, self.cases = sample
        self.random, self.workers = random.Random(0), size
        self.greetings = deque(Joined(f"simulated/{n}", greeting) for n in range(size))
        self.jobs = deque()
        self.own_seconds = 0.0

    @property
    def size(self):
        return self.workers

    def submit(self, worker, job):
        pickle.dumps(job)
        self.jobs.append((worker, job))

    def poll(self, timeout):
        if self.greetings:
            return [self.greetings.popleft()]
        if not self.jobs:
            return []
        worker, job = self.jobs.popleft()
        before = time.process_time()
        sent = pickle.dumps(self.fuzz(job) if isinstance(job, FuzzJob) else self.reduce(job))
        self.own_seconds += time.process_time() - before
        return [Finished(worker, pickle.loads(sent))]

    def dismiss(self, worker):
        raise AssertionError("every simulated worker has the same torch")

    def close(self):
        self.jobs.clear()

    def fuzz(self, job):
        # Distinct graphs, since pickle would send a repeated one only once.
        drawn = self.random.sample(self.graphs, len(job.orders))
        graphs = tuple(replace(self.varied(graph), order=n) for n, graph in enumerate(drawn))
        return JobResult(graphs, cpu_seconds={"fuzz": FUZZ_SECONDS * len(graphs)})

    def varied(self, graph):
        features, program = graph.features, graph.program
        if self.random.random() < NOVEL_SHARE:
            features = replace(features, kernel=features.kernel | {str(self.random.random())})
            program = self.unique(program)
        familiar = self.random.random() < FAMILIAR_SHARE
        hits = (replace(h, program=self.unique(h.program), familiar=familiar) for h in graph.hits)
        return replace(graph, program=program, features=features, hits=tuple(hits))

    def unique(self, program):
        """With one more input, which nothing reads."""
        name = f"x{self.random.randrange(100, 10_000)}"
        spare = min(program.tensors, key=lambda tensor: len(tensor.values))
        return replace(program, inputs=(*program.inputs, replace(spare, name=name)))

    def reduce(self, job):
        resolutions = []
        for hit_id, hit in job.hits:
            case, triggers = self.random.choice(self.cases)
            if hit.familiar and hit_id not in job.thorough:
                resolutions.append(Resolution(hit_id, attributed=case.signatures[:1]))
                continue
            if self.random.random() < NEW_FINDING_SHARE:
                case = replace(case, signatures=(self.random.randbytes(16).hex(),))
            resolutions.append(Resolution(hit_id, ((case, triggers),)))
        return JobResult((), tuple(resolutions), {"reduce": REDUCE_SECONDS * len(job.hits)})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=100_000)
    parser.add_argument("--workers", type=int, default=1000)
    parser.add_argument("--sample", type=Path, help="a pickle that keeps the sample between runs")
    args = parser.parse_args()
    is_kept = args.sample and args.sample.exists()
    sample = pickle.loads(args.sample.read_bytes()) if is_kept else record_sample()
    if args.sample and not is_kept:
        args.sample.write_bytes(pickle.dumps(sample))
    pool, plan = SimulatedPool(sample, args.workers), RunOptions(1, SCOPE, graphs=args.graphs)
    with tempfile.TemporaryDirectory() as folder, CampaignWriter(Path(folder, "a.db")) as writer:
        before = time.process_time()
        progress = Coordinator(plan, writer, pool, Observer()).run()
        rate = progress.graphs / (time.process_time() - before - pool.own_seconds)
        megabytes, corpus = writer.path.stat().st_size / 2**20, len(writer.corpus())
    share = sum(bool(graph.hits) for graph in pool.graphs) / len(pool.graphs)
    print(
        f"{progress.graphs:,} graphs from {args.workers:,} workers, {share:.0%} with a hit: "
        f"{progress.findings} findings, {corpus:,} in the corpus, a store of {megabytes:.0f} MB"
    )
    return report({"results a CPU-second": rate})


if __name__ == "__main__":
    sys.exit(main())
