"""What the simulators judge and cost, the faults that they catch, and how far a real GPU agrees."""

import argparse
import json
import pickle
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from queue import SimpleQueue
from subprocess import PIPE, Popen
from threading import Timer

from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.recheck.trend import Trend
from dtfuzz.results.cell import Table
from dtfuzz.results.outcome import KnownFindings
from dtfuzz.results.verdict import Verdict
from dtfuzz.sandbox.handle import Stopped
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import FuzzJob, ReduceJob, SweepJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command, worker
from benchmarks.figures import report
from tests.faults import generators

PACKS_IN_JOB = 4
OPTIMISED_EVERY = 8  # jobs, as in a sweep
NO_GPU = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"
PAIR = ((NO_GPU, "triton-sim:cuda"), (None, "cuda"))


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


def _compared(simulated, real, job):
    """For each cell or program: both outcomes, the simulator's hits, and which the GPU shows."""
    for name, a, b, hits in _side_by_side(simulated, real, job):
        again = [o.result for o in real.ask("cuda", [hit.program for hit in hits])]
        shows = [bool(result and result.hits) for result in again]
        if _outcome(a) != _outcome(b) or not all(shows):
            print(name, "|", a.verdict, a.reason, "|", b.verdict, b.reason, shows)
        for hit in hits if not all(shows) else ():
            print(hit.judgement, case_file(hit.program), file=sys.stderr)
        yield _outcome(a), _outcome(b), hits, shows


def agreement(args):
    """`triton-sim:cuda` against `cuda`, on the same programs and cells.

    The simulator's hits are then reduced, and `dtfuzz recheck` replays its findings on the GPU.
    """
    end, rows, cases, reduced = time.monotonic() + args.seconds, [], [], []
    with ExitStack() as stack, ThreadPoolExecutor(args.workers + 1) as threads:
        packs, idle = threads.submit(first_packs, args), SimpleQueue()
        for _ in range(args.workers):
            idle.put(None)
        started = []
        timer = Timer(args.seconds, lambda: [on.stop() for on in started])
        stack.callback(timer.cancel)
        timer.start()

        def each(work, jobs):
            def in_time(job):
                pair = idle.get()
                try:
                    if time.monotonic() < end:
                        pair = pair or [stack.enter_context(worker(*own)) for own in PAIR]
                        started.extend(pair)
                        work(*pair, job)
                except Stopped:
                    pass
                finally:
                    idle.put(pair)

            list(threads.map(in_time, jobs))

        def reduce(simulated, _, hit):
            known = frozenset(name for case, _ in cases for name in case.signatures)
            triggers = tuple((t, case.signatures[0]) for case, found in cases for t in found)
            job = ReduceJob(((0, hit),), knowledge=KnownFindings(known, triggers))
            cases.extend(simulated.run(job).resolutions[0].cases)
            reduced.append(simulated.start().environment)

        def jobs():
            yield from range(1000 * args.skip, 1000 * args.skip + args.programs)
            yield from packs.result()

        each(lambda *given: rows.extend(list(_compared(*given))), jobs())
        hits = [hit for _, _, own, _ in rows for hit in own]
        groups = list({hit.group or id(hit): hit for hit in hits}.values())
        print(Counter(row[:2] for row in rows), f"\n{end - time.monotonic():.0f} s left")
        each(reduce, groups)
    changes = _rechecked(cases, reduced[0], args) if cases else []
    shows = [shown for *_, own in rows for shown in own]
    return {
        "cells and programs": len(rows),
        "% with the same verdict": 100 * sum(a == b for a, b, *_ in rows) / len(rows),
        "hits": len(shows),
        "% of hits that the GPU shows": 100 * sum(shows) / max(1, len(shows)),
        "groups of hits that were not reduced in time": len(groups) - len(reduced),
        "findings": len(changes),
        "% of findings that the GPU confirms": 100 * sum(changes) / max(1, len(changes)),
    }


def _rechecked(cases, environment, args):
    """Whether each finding is confirmed."""
    db = args.out / "simulated.db"
    db.unlink(missing_ok=True)
    with CampaignWriter(db) as writer:
        writer.begin(0, {}, environment)
        ids = sorted({writer.record_case(*case).finding_id for case in cases})
        writer.end()
    shares = filter(None, (ids[n :: args.workers] for n in range(args.workers)))
    running = [Popen(command("recheck", *own, "--db", db, "--json"), stdout=PIPE) for own in shares]
    rows = [row for process in running for row in json.loads(process.communicate()[0])]
    for row in rows:
        print(row["id"], row["change"], row["title"], sep="  ")
    return [row["change"] == Trend.CONFIRMED for row in rows]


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
            one.add_argument("--packs", type=int, default=32 if measure is cost else 120)
            one.add_argument("--skip", type=int, default=0, help="packs, for another sample")
        if measure is not agreement:
            one.add_argument("--targets", nargs="+", default=[*generators.FAULTS, "cpu"])
    measures.choices["agreement"].add_argument("--programs", type=int, default=150)
    measures.choices["agreement"].add_argument("--workers", type=int, default=8)
    measures.choices["agreement"].add_argument("--seconds", type=float, default=1800)
    args = parser.parse_args()
    return report(args.measure(args))


if __name__ == "__main__":
    sys.exit(main())
