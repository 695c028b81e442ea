"""What the simulators judge and cost, the faults that they catch, and how far a real GPU agrees."""

import argparse
import pickle
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Empty, SimpleQueue

from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.results.cell import Table
from dtfuzz.results.verdict import Verdict
from dtfuzz.workers.jobs import FuzzJob, SweepJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import worker
from benchmarks.figures import report
from tests.faults import generators

PACKS_IN_JOB = 4
OPTIMISED_EVERY = 8  # jobs, as in a sweep
NO_GPU = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"


def listed(tables, ops=()):
    from dtfuzz.generate.sweep import listing  # it imports torch

    return listing.packs(tables, 1, make_scope(ops=ops))


def first_packs(args):
    """Any first part of the `values` and `memory` tables is a fair sample of them."""
    path = args.out / "simulator_packs.pickle"
    if not path.exists():
        args.out.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(listed((Table.VALUES, Table.MEMORY))))
    return pickle.loads(path.read_bytes())[args.skip :][: args.packs]


def swept(on, packs, optimised=False):
    result = on.run(SweepJob(tuple(packs), optimised))
    return result.sweeps[0].cells, result.working_seconds


def cost(args):
    """The share of cells that each target judges, and its CPU time for one, without reducing."""
    packs, figures = first_packs(args), {}
    for target in args.targets:
        cells, seconds = [], 0
        with worker(target=target) as on:
            for n, at in enumerate(range(0, len(packs), PACKS_IN_JOB), 1):
                more, spent = swept(on, packs[at : at + PACKS_IN_JOB], n % OPTIMISED_EVERY == 0)
                cells, seconds = [*cells, *more], seconds + spent
        unjudged = Counter(cell.reason for cell in cells if cell.verdict is Verdict.UNJUDGED)
        print(target, len(cells), "cells; unjudged:", *unjudged.most_common(), sep="\n  ")
        for cell in (cell for cell in cells if cell.hit):
            print("  bug:", cell.cell.name, cell.reason, cell.hit.judgement.reason)
        figures[f"% judged, {target}"] = 100 - 100 * unjudged.total() / len(cells)
        figures[f"CPU-seconds a cell, {target}"] = seconds / len(cells)
    return figures


def faults(args):
    """A fault is caught if a cell of its op is a bug with the faults planted, and not without."""
    figures = {}
    for target in filter(generators.FAULTS.get, args.targets):
        planted, caught = generators.FAULTS[target], 0
        cells = [c for pack in listed(tuple(Table), [f.op for f in planted.values()]) for c in pack]
        with worker(generators.setup_text(target), target) as faulty, worker(None, target) as sound:
            for name, fault in planted.items():
                own = (cell for cell in cells if cell.op == fault.op)
                shown = (cell for cell in own if swept(faulty, [(cell,)])[0][0].hit)
                first = next(
                    (cell for cell in shown if not swept(sound, [(cell,)])[0][0].hit), None
                )
                print(f"{target:16} {name:20} {first.name if first else 'MISSED'}", flush=True)
                caught += first is not None
        figures[f"faults caught, {target}"] = caught
    return figures


def _side_by_side(simulated, real, job):
    """For each cell or program: its name, both verdicts, and the simulator's hits."""
    if isinstance(job, tuple):
        ours, theirs = (swept(on, [job])[0] for on in (simulated, real))
        pairs = zip(ours, theirs, strict=True)
        return [(a.cell.name, a, b, [a.hit] if a.hit else []) for a, b in pairs]
    rows = []
    for drawn in simulated.run(FuzzJob((ProgramRequest(job),))).graphs:
        again = FuzzJob((ProgramRequest(job, drawn.program, verbatim=True),))
        for a, b in zip(simulated.run(again).graphs, real.run(again).graphs, strict=False):
            rows.append((f"program {job}: {' '.join(a.program.ops)[:80]}", a, b, a.hits[:1]))
    return rows


def agreement(args):
    """`triton-sim:cuda` against `cuda`, on the same programs and cells."""
    jobs, end = SimpleQueue(), time.monotonic() + args.seconds

    def compare():
        rows = []
        with worker(NO_GPU, "triton-sim:cuda") as simulated, worker(None, "cuda") as real:
            while time.monotonic() < end:
                try:
                    job = jobs.get(timeout=1)
                except Empty:
                    if is_listed:
                        break
                    continue
                for name, a, b, hits in _side_by_side(simulated, real, job):
                    again = [o.result for o in real.ask("cuda", [hit.program for hit in hits])]
                    shows = [bool(result and result.hits) for result in again]
                    rows.append((_outcome(a), _outcome(b), shows))
                    if rows[-1][0] != rows[-1][1] or not all(shows):
                        print(name, "|", a.verdict, a.reason, "|", b.verdict, b.reason, shows)
                    for hit in hits if not all(shows) else ():
                        print(hit.judgement, case_file(hit.program), file=sys.stderr)
        return rows

    is_listed = False
    with ThreadPoolExecutor(args.workers) as threads:
        running = [threads.submit(compare) for _ in range(args.workers)]
        for seed in range(args.programs):
            jobs.put(1000 * args.skip + seed)
        for pack in first_packs(args):
            jobs.put(pack)
        is_listed = True
    rows = [row for each in running for row in each.result()]
    print(Counter((a, b) for a, b, _ in rows))
    shows = [shown for *_, each in rows for shown in each]
    return {
        "cells and programs": len(rows),
        "% with the same verdict": 100 * sum(a == b for a, b, _ in rows) / len(rows),
        "hits": len(shows),
        "% of hits that the GPU shows": 100 * sum(shows) / max(1, len(shows)),
    }


def _outcome(result):
    """Whether a right result has eager's every bit depends on whose eager it is."""
    return result.verdict.value if result.verdict in (Verdict.BUG, Verdict.UNJUDGED) else "passes"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    measures = parser.add_subparsers(required=True)
    for measure in (cost, faults, agreement):
        one = measures.add_parser(measure.__name__, help=measure.__doc__)
        one.set_defaults(measure=measure)
        one.add_argument("--out", type=Path, default=Path("results"))
        if measure is not faults:
            one.add_argument("--packs", type=int, default=32 if measure is cost else 112)
            one.add_argument("--skip", type=int, default=0, help="packs, for another sample")
        if measure is not agreement:
            one.add_argument("--targets", nargs="+", default=[*generators.FAULTS, "cpu"])
    measures.choices["agreement"].add_argument("--programs", type=int, default=200)
    measures.choices["agreement"].add_argument("--workers", type=int, default=8)
    measures.choices["agreement"].add_argument("--seconds", type=float, default=1800)
    args = parser.parse_args()
    return report(args.measure(args))


if __name__ == "__main__":
    sys.exit(main())
