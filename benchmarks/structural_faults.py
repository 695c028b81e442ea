"""Plant each structural fault alone, and draw `memory` programs until one shows it.

A fault counts once a reduced, confirmed case fails with it and passes without it.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from dtfuzz.generate.order import Order, graph_seed
from dtfuzz.program import source
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.faults.structural import FAULTS, setup_text

BATCH = 12


def worker(*faults):
    setup = Setup("faults.py", setup_text(*faults))
    scope = make_scope(programs=["memory"])
    made = Worker(WorkerConfig(("cpu",), scope, setup=setup, coverage=False), 0)
    made.start()
    return closing(made)


def is_planted(healthy, program):
    return not healthy.ask("cpu", [program])[0].result.hits


def hunt(faulty, healthy, seed, most):
    """The number of programs drawn, the CPU-seconds spent, and the case if there is one."""
    spent = 0
    for start in range(0, most, BATCH):
        orders = (Order(graph_seed(seed, n)) for n in range(start, start + BATCH))
        result = faulty.run(FuzzJob(tuple(orders)))
        spent += result.cpu_seconds["fuzz"]
        hits = (hit for graph in result.graphs for hit in graph.hits)
        for hit in sorted(hits, key=lambda hit: len(hit.program.nodes)):
            if is_planted(healthy, hit.program):
                result = faulty.run(ReduceJob(((0, hit),)))
                spent += sum(result.cpu_seconds.values())
                for case, _ in result.resolutions[0].cases:
                    if is_planted(healthy, case.program):
                        return start + BATCH, spent, case
    return most, spent, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=1200, help="programs for each fault")
    args = parser.parse_args()
    found = 0
    with worker() as healthy:
        for name in args.faults:
            with worker(name) as faulty:
                count, spent, case = hunt(faulty, healthy, args.seed, args.most)
            found += case is not None
            shown = f"{case.title}\n{source.function(case.program)}" if case else "NOT FOUND"
            print(f"{name}: {count} programs, {spent:.0f} CPU-s: {shown}", flush=True)
    print(f"{found} of {len(args.faults)} faults found and reduced")
    return found < len(args.faults)


if __name__ == "__main__":
    sys.exit(main())
