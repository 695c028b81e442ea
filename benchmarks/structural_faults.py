"""Plant the structural faults together, and draw `memory` programs until each has shown.

A fault counts once a reduced, confirmed case fails with it alone and passes with none. It is then
taken out, so that it cannot hide a rarer one.
"""

import argparse
import sys
from contextlib import closing
from pathlib import Path

from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.program import source
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.faults.structural import FAULTS, setup_text

BATCH = 32


def worker(*faults):
    setup = Setup("faults.py", setup_text(*faults))
    scope = make_scope(programs=["memory"])
    made = Worker(WorkerConfig(("cpu",), scope, setup=setup, coverage=False), 0)
    made.start()
    return closing(made)


def fails(judge, program):
    return bool(judge.ask("cpu", [program])[0].result.hits)


def owner(program, suspects):
    for name in suspects:
        with worker(name) as alone:
            if fails(alone, program):
                return name
    return None


class Hunt:
    def __init__(self, healthy, seed, most):
        self.healthy, self.seed, self.most = healthy, seed, most
        self.drawn, self.leads = 0, []  # leads fail with faults planted, and pass without

    def next_case(self, planted):
        """A fault and its case, or None once the programs have run out."""
        with worker(*planted) as faulty:
            while self.leads or self.drawn < self.most:
                if not self.leads:
                    self.draw(faulty)
                    continue
                hits = faulty.ask("cpu", [self.leads.pop()])[0].result.hits
                job = ReduceJob(((0, hits[0]),)) if hits else None
                for case, _ in faulty.run(job).resolutions[0].cases if job else ():
                    is_planted = not fails(self.healthy, case.program)
                    if is_planted and (name := owner(case.program, planted)):
                        return name, case
        return None

    def draw(self, faulty):
        orders = tuple(ProgramRequest(graph_seed(self.seed, self.drawn + n)) for n in range(BATCH))
        self.drawn += BATCH
        found = [hit.program for g in faulty.run(FuzzJob(orders)).graphs for hit in g.hits]
        outcomes = zip(found, self.healthy.ask("cpu", found), strict=True)
        leads = (program for program, outcome in outcomes if not outcome.result.hits)
        self.leads = sorted(leads, key=lambda program: -len(program.nodes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--most", type=int, default=3000, help="programs")
    args = parser.parse_args()
    left = list(args.faults)
    with worker() as healthy:
        hunt = Hunt(healthy, args.seed, args.most)
        while left and (found := hunt.next_case(left)):
            name, case = found
            left.remove(name)
            print(f"{name}, within {hunt.drawn} programs: {case.title}")
            print(source.function(case.program), flush=True)
    print(f"{len(args.faults) - len(left)} of {len(args.faults)} found and reduced; left: {left}")
    return bool(left)


if __name__ == "__main__":
    sys.exit(main())
