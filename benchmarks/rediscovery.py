"""How many of the known CPU bugs in seeds/ a campaign or the sweep finds without being given them.

Each seed is reduced and signed as any hit would be. It counts as found when the campaign's store
holds one of its signatures and, for a rounded scalar in a gradient, a gradient case of its own op.
The campaign's silent wrong results that need a view or a write are counted too.
"""

import argparse
import csv
import sys
from pathlib import Path

from dtfuzz.campaign.importing import import_cases
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program import edit, source
from dtfuzz.results.verdict import Kind, Method
from dtfuzz.store import connection, findings
from dtfuzz.workers.jobs import FuzzJob, ReduceJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import cases_by_finding, dtfuzz, worker
from benchmarks.figures import report

SEEDS = Path(__file__).parents[1] / "seeds"
# The sweep is also scored on these, which are small enough to be cells.
DEEP = SEEDS.parent / "tests/checking/deep_cases"
CELL_SIZED = ("ceil_avg_pool_gradient", "clone_then_write_slice", "shift_history_in_place")
VIEWS = ("subscript", "select", "view", "transpose", "permute", "diagonal", "split", "as_strided")


def seed_cases(others):
    with (SEEDS / "expected.tsv").open() as file:
        rows = list(csv.reader(file, delimiter="\t"))
    bugs = (name for name, target, verdict, *_ in rows if (target, verdict) == ("cpu", "bug"))
    # A script only tells one of the case files again, as its reporter did.
    paths = [SEEDS / name for name in bugs if not name.startswith("script_")]
    paths += (DEEP / f"{name}.py" for name in others)
    orders = tuple(ProgramRequest(0, seed.program, verbatim=True) for seed in import_cases(paths))
    with worker() as healthy:
        graphs = healthy.run(FuzzJob(orders)).graphs
        hits = tuple(
            (g.order, max(g.hits, key=lambda hit: hit.own_values)) for g in graphs if g.hits
        )
        resolved = healthy.run(ReduceJob(hits, frozenset(n for n, _ in hits))).resolutions
    cases = {resolution.hit_id: [case for case, _ in resolution.cases] for resolution in resolved}
    return {path.stem: cases.get(n, []) for n, path in enumerate(paths)}


def is_silent_memory_bug(case):
    nodes, judgement = case.program.nodes, case.judgement
    is_related = any(edit.written(node) or node.op.startswith(VIEWS) for node in nodes)
    return judgement.method is Method.EQUALITY and judgement.kind is Kind.VALUE and is_related


def silent_causes(stored):
    """Print those findings. The ones with one culprit that did one thing count as one cause."""
    causes = set()
    for finding, cases in stored.items():
        if silent := list(filter(is_silent_memory_bug, cases)):
            program = min((case.program for case in silent), key=lambda p: len(p.nodes))
            diagnosis = next((case.diagnosis for case in cases if case.diagnosis), None)
            causes.add(diagnosis and (diagnosis.culprit, diagnosis.change))
            print(finding, diagnosis and diagnosis.culprit, source.function(program), sep="\n")
    return len(causes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="30m")
    parser.add_argument("--sweep", action="store_true", help="its first level, not a campaign")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--db", type=Path, default=Path("results/rediscovery.db"))
    parser.add_argument("--score-only", action="store_true", help="score the store as it is")
    args = parser.parse_args()
    if not args.score_only:
        args.db.parent.mkdir(exist_ok=True)
        args.db.unlink(missing_ok=True)
        words = ["sweep"] if args.sweep else ["run", "--time", args.time, "--seed", args.seed]
        dtfuzz(*words, "--no-seeds", "--workers", 2, "--db", args.db, "--target", "cpu")

    stored = cases_by_finding(args.db)
    with connection.reading(args.db) as db:
        owners = {s: f for f in stored for s in findings.load_finding(db, f).signatures}
    found = set()
    for name, cases in seed_cases(CELL_SIZED if args.sweep else ()).items():
        matches = [
            other
            for case in cases
            for finding in {owners[s] for s in case.signatures if s in owners}
            for other in stored[finding]
            if case.judgement.kind is not Kind.SCALAR_ROUNDING
            or not case.program.backward
            or (other.program.backward and other.program.ops == case.program.ops)
        ]
        found |= {name} if matches else set()
        missed = f"NOT FOUND: {[case.title for case in cases]}"
        print(f"{name:30}{matches[0].title if matches else missed}")
    sizes = sorted(len(cases[0].program.nodes) for cases in stored.values())
    return report(
        {
            "seeds found": len(found - set(CELL_SIZED)),
            **({"others found": len(found & set(CELL_SIZED))} if args.sweep else {}),
            "findings": len(stored),
            "ops in the median finding": sizes[len(sizes) // 2],
            "causes of silent memory bugs": silent_causes(stored),
        }
    )


if __name__ == "__main__":
    sys.exit(main())
