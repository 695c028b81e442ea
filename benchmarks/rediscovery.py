"""How many of the known CPU bugs in seeds/ a campaign finds without being given them.

Each seed is reduced and signed as any hit would be. It counts as found when the campaign's store
holds one of its signatures and, for a bug in a gradient, a gradient case of the seed's own op.
"""

import argparse
import csv
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from dtfuzz.campaign.importing import import_cases
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store import connection, findings
from dtfuzz.workers.jobs import FuzzJob, ReduceJob
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.stores import cases_by_finding

SEEDS = Path(__file__).parents[1] / "seeds"
TARGET = 10


def seed_cases():
    with (SEEDS / "expected.tsv").open() as file:
        rows = list(csv.reader(file, delimiter="\t"))
    bugs = (name for name, target, verdict, *_ in rows if (target, verdict) == ("cpu", "bug"))
    # A script only tells one of the case files again, as its reporter did.
    paths = [SEEDS / name for name in bugs if not name.startswith("script_")]
    orders = tuple(ProgramRequest(0, seed.program, verbatim=True) for seed in import_cases(paths))
    with closing(Worker(WorkerConfig(("cpu",), make_scope(), coverage=False), 0)) as worker:
        worker.start()
        graphs = worker.run(FuzzJob(orders)).graphs
        hits = tuple(
            (g.order, max(g.hits, key=lambda hit: hit.own_values)) for g in graphs if g.hits
        )
        resolved = worker.run(ReduceJob(hits, frozenset(n for n, _ in hits))).resolutions
    cases = {resolution.hit_id: [case for case, _ in resolution.cases] for resolution in resolved}
    return {path.stem: cases.get(n, []) for n, path in enumerate(paths)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="30m")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--db", type=Path, default=Path("results/rediscovery.db"))
    parser.add_argument("--score-only", action="store_true", help="score the store as it is")
    args = parser.parse_args()
    if not args.score_only:
        args.db.parent.mkdir(exist_ok=True)
        args.db.unlink(missing_ok=True)
        flags = ["--time", args.time, "--seed", args.seed, "--db", str(args.db), "--target", "cpu"]
        subprocess.run(
            [sys.executable, "-m", "dtfuzz", "run", "--no-seeds", "--workers", "2", *flags],
            check=True,
        )

    stored = cases_by_finding(args.db)
    with connection.reading(args.db) as db:
        owners = {s: f for f in stored for s in findings.load_finding(db, f).signatures}
    found = 0
    for name, cases in seed_cases().items():
        matches = [
            other
            for case in cases
            for finding in {owners[s] for s in case.signatures if s in owners}
            for other in stored[finding]
            if not case.program.backward
            or (other.program.backward and other.program.ops == case.program.ops)
        ]
        found += bool(matches)
        missed = f"NOT FOUND: {[case.title for case in cases]}"
        print(f"{name:30}{matches[0].title if matches else missed}")
    sizes = sorted(len(cases[0].program.nodes) for cases in stored.values())
    print(f"{found} seeds rediscovered, target {TARGET}")
    print(f"{len(stored)} findings; the median reproducer has {sizes[len(sizes) // 2]} ops")
    return found < TARGET


if __name__ == "__main__":
    sys.exit(main())
