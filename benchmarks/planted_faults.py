"""Plant one set of the faults in tests/faults together, fuzz, and count those that are found.

A fault is found once a reduced case fails with that fault alone, and passes with none.
"""

import argparse
import sys
from collections import Counter
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from dtfuzz.generate.request import ProgramRequest, graph_seed
from dtfuzz.program import source
from dtfuzz.results.finding import Replay
from dtfuzz.results.triggers import plain_op
from dtfuzz.workers.jobs import FuzzJob, ReduceJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import BATCH, cases_by_finding, dtfuzz, replays, worker
from benchmarks.figures import report
from benchmarks.witnesses import differs
from tests.faults import blocks, planted, slips, structural


def fresh(args, folder, setup):
    """The flags for a new store in `folder`, with these faults planted."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "store.db").unlink(missing_ok=True)
    (folder / "faults.py").write_text(setup)
    flags = ("--setup", folder / "faults.py", "--db", folder / "store.db", "--target", args.target)
    return (*flags, "--workers", args.workers)


def campaign(args, folder, setup, *flags):
    """Fuzz into a new store in `folder`, and return the flags that resume it."""
    flags += (*fresh(args, folder, setup), "--seed", args.seed)
    limit = ("--graphs", args.graphs) if args.graphs else ("--time", args.time)
    run = dtfuzz("run", *limit, *flags)
    print(f"{run['graphs']} graphs, {run['backlog']} hits left, CPU-s: {run['cpu_seconds']}")
    return flags


def filed(folder):
    """Each stored case, after the id of its finding."""
    stored = cases_by_finding(folder / "store.db")
    return [(finding, case) for finding, cases in stored.items() for case in cases]


def failing(on, items, **options):
    results = replays(on, [case for _, case in items], **options)
    return [item for item, result in zip(items, results, strict=True) if result is Replay.FAILS]


def score(owners, shows_titles=True):
    """`owners` gives each fault's items, as `filed` lists them."""
    ids = {name: {finding for finding, _ in items} for name, items in owners.items()}
    for name, items in owners.items() if shows_titles else ():
        titles = {finding: case.title for finding, case in reversed(items)}
        print(f"{name:30} {len(ids[name])}  {'; '.join(titles.values())[:160]}")
    found, total = sum(map(bool, ids.values())), sum(map(len, ids.values()))
    return {
        "faults planted": len(owners),
        "faults found": found,
        "findings a fault": total / max(found, 1),
        "findings shared by faults": total - len(set().union(*ids.values())),
    }


def in_ops(args, names):
    """Faults in one op, under a campaign on those ops. Each has a side that must be blamed."""
    faults, folder = {n: planted.FAULTS[n] for n in names}, args.out / f"planted_ops_{args.seed}"
    ops = ",".join(fault.op for fault in faults.values())
    if args.sweep:
        folder = args.out / "planted_sweep"
    if args.sweep and not args.score_only:
        flags = fresh(args, folder, planted.setup_text(*names))
        print(dtfuzz("sweep", "--ops", ops, *flags, "--out", folder / "cells.csv"))
    elif not args.score_only:
        narrowing = "--no-seeds", "--programs", "ops", "--ops", ops
        flags = campaign(args, folder, planted.setup_text(*names), *narrowing)
        # Among so many faults most graphs hold one that is known, and such hits wait longest.
        dtfuzz("run", "--graphs", 0, *flags)

    items, owners, unplaced = filed(folder), {name: [] for name in names}, []
    with worker() as healthy:
        real = failing(healthy, items)
    for item in (item for item in items if item not in real):
        program = item[1].program
        held = [name for name, fault in faults.items() if fault.op in map(plain_op, program.nodes)]
        (owners[held[0]] if len(held) == 1 and not program.backward else unplaced).append(item)
    for name in names:  # a composite op, a gradient or two faulty ops: plant one fault at a time
        if unplaced:
            with worker(planted.setup_text(name)) as alone:
                owners[name] += failing(alone, unplaced)
            unplaced = [item for item in unplaced if item not in owners[name]]
    print(f"{len(unplaced)} cases need more than one fault: {[case.title for _, case in unplaced]}")
    blames = {name: {case.judgement.blame for _, case in owners[name]} for name in names}
    return score(owners) | {"right blames": sum(blames[n] == {faults[n].blame} for n in names)}


def switched_campaign(args, folder, names, setup, *flags):
    """A campaign under faults that `only.txt` switches on, and that note in `acted.txt`."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {"only": " ".join(names), "acted": "", "reach": ""}.items():
        (folder / f"{name}.txt").write_text(text)
    campaign(args, folder, setup, "--no-sweep", *flags)


def switched_owners(args, folder, names, faults):
    """Each fault's items, and those that fail with no fault. `faults` is their module."""
    (switches := folder / "replays").mkdir(exist_ok=True)
    (switches / "only.txt").write_text("")
    with worker(faults.setup_text(switches), args.target) as switched:

        def failing_with(only, items):
            """The items that fail with only these faults, and the faults that changed a graph."""
            (switches / "only.txt").write_text(" ".join(only))
            (switches / "acted.txt").write_text("")
            afresh = [frozenset()] * len(items)
            failed = failing(switched, items, target=args.target, off=afresh)
            return failed, set((switches / "acted.txt").read_text().split())

        items, owners = filed(folder), {name: [] for name in names}
        real, _ = failing_with([], items)
        for _, group in groupby((item for item in items if item not in real), itemgetter(0)):
            failed, acted = failing_with(names, list(group))
            for name in acted:
                owners[name] += failed if len(acted) == 1 else failing_with([name], failed)[0]
    return owners, real


def in_blocks(args, names):
    """Faults that each need a structure of a model, under a default campaign."""
    from benchmarks import pattern_reach  # it imports torch

    folder = args.out / f"planted_blocks_{args.seed}"
    if not args.score_only:
        watch = pattern_reach.setup_text(folder / "reach.txt")
        switched_campaign(args, folder, names, blocks.setup_text(folder) + watch)
    owners, _ = switched_owners(args, folder, names, blocks)
    met = (folder / "acted.txt").read_text().split()
    print("changed no graph:", ", ".join(name for name in names if name not in met))
    return score(owners) | pattern_reach.reached(folder / "reach.txt", "cpu")


def planted_places(folder):
    """The file, first line and last line of each slip that this torch let be planted."""
    rows = map(str.split, (folder / "planted.txt").read_text().splitlines())
    return {name: (path, int(first), int(last)) for name, path, first, last in rows}


def is_right_culprit(diagnosis, slip, place):
    if diagnosis is None:
        return False
    (path, first, last), (file, _, line) = place, (diagnosis.source or "").rpartition(":")
    is_within = file == path and first <= int(line) <= last
    return is_within or diagnosis.culprit.name in slip.culprits.split(", ")


def slip_witnesses(args, names, folder):
    folder.mkdir(parents=True, exist_ok=True)
    slips.plant(folder)
    names, shown = [name for name in names if name in planted_places(folder)], 0
    for name in names:
        seen = []
        for only in ("", name):
            (folder / "only.txt").write_text(only)
            seen.append(differs(slips.SLIPS[name].witness, args.target))
        shown += seen == [False, True]
        print(f"{label(name, args):30} differs without it, and with it: {seen}", flush=True)
    return {"faults planted": len(names), "faults that their witness shows": shown}


def label(name, args):
    kind, table = (
        ("single", slips.SINGLE) if name in slips.SINGLE else ("structural", slips.STRUCTURAL)
    )
    return name if args.reveal else f"{kind} {list(table).index(name) + 1}"


def in_slips(args, names):
    """Small edits of torch that nothing was tuned on, under a default campaign.

    A fault acts when it takes its wrong branch, which need not change a result. Its culprit is
    right if each of its findings names the planted part, or a line of the edited function.
    """
    folder = args.out / f"planted_slips_{args.target}_{args.seed}"
    if args.witnesses:
        return slip_witnesses(args, names, folder / "witnesses")
    if not args.score_only:
        switched_campaign(args, folder, names, slips.setup_text(folder), "--no-seeds")
    places, acted = planted_places(folder), Counter((folder / "acted.txt").read_text().split())
    left_out, names = len(set(names) - set(places)), [name for name in names if name in places]
    owners, real = switched_owners(args, folder, names, slips)
    diagnoses = {f: case.diagnosis for f, case in reversed(filed(folder)) if case.diagnosis}
    ids, right = {name: {finding for finding, _ in owners[name]} for name in names}, 0
    for name in names:
        found = [diagnoses.get(finding) for finding in sorted(ids[name])]
        rights = sum(is_right_culprit(one, slips.SLIPS[name], places[name]) for one in found)
        right += 0 < rights == len(found)
        counts = f"acted {acted[name]:4} times, {len(found)} findings, {rights} rightly blamed"
        print(f"{label(name, args):30} {counts}", *(found if args.reveal else ()), sep="\n    ")
    return score(owners, args.reveal) | {
        "faults that cannot be planted": left_out,
        "faults that acted": sum(name in acted for name in names),
        "findings shared with a real bug": len(set().union(*ids.values()) & {f for f, _ in real}),
        "right culprits": right,
    }


def fails(on, program):
    return bool(on.ask("cpu", [program])[0].result.hits)


class StructuralHunt:
    """Draws `memory` programs, and keeps its place when the planted faults change."""

    def __init__(self, healthy, seed, most):
        self.healthy, self.seed, self.most = healthy, seed, most
        self.drawn, self.leads = 0, []  # leads fail with faults planted, and pass without

    def next_case(self, names):
        """One of these faults and its case, or None once the programs have run out."""
        with worker(structural.setup_text(*names), programs=["memory"]) as faulty:
            while self.leads or self.drawn < self.most:
                if not self.leads:
                    self._draw(faulty)
                    continue
                hits = faulty.ask("cpu", [self.leads.pop()])[0].result.hits
                job = ReduceJob(((0, hits[0]),)) if hits else None
                for case, _ in faulty.run(job).resolutions[0].cases if job else ():
                    is_planted = not fails(self.healthy, case.program)
                    if is_planted and (name := self._owner(case.program, names)):
                        return name, case
        return None

    def _draw(self, faulty):
        seeds = (graph_seed(self.seed, self.drawn + n) for n in range(BATCH))
        graphs = faulty.run(FuzzJob(tuple(map(ProgramRequest, seeds)))).graphs
        self.drawn += BATCH
        found = [hit.program for graph in graphs for hit in graph.hits]
        outcomes = zip(found, self.healthy.ask("cpu", found), strict=True)
        leads = (program for program, outcome in outcomes if not outcome.result.hits)
        self.leads = sorted(leads, key=lambda program: -len(program.nodes))

    def _owner(self, program, names):
        for name in names:
            with worker(structural.setup_text(name)) as alone:
                if fails(alone, program):
                    return name
        return None


def in_structure(args, names):
    """Faults in passes, the scheduler and buffer reuse, under `memory` programs.

    A fault is taken out once it is found, so that it cannot hide a rarer one.
    """
    left = list(names)
    with worker() as healthy:
        hunt = StructuralHunt(healthy, args.seed, args.graphs)
        while left and (found := hunt.next_case(left)):
            name, case = found
            left.remove(name)
            print(f"{name}, within {hunt.drawn} programs: {case.title}")
            print(source.function(case.program), flush=True)
    print("not found:", ", ".join(left))
    return {"faults planted": len(names), "faults found": len(names) - len(left)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    sets = parser.add_subparsers(required=True)
    for name, measure, faults, time in (
        ("ops", in_ops, planted.FAULTS, "12m"),
        ("blocks", in_blocks, blocks.NEEDS, "30m"),
        ("slips", in_slips, slips.SLIPS, "30m"),
        ("structural", in_structure, structural.FAULTS, None),
    ):
        one = sets.add_parser(name, help=measure.__doc__.splitlines()[0])
        one.set_defaults(measure=measure, faults=list(faults), target="cpu")
        one.add_argument("--every", type=int, default=1, metavar="N", help="plant every Nth fault")
        one.add_argument("--seed", type=int, default=1)
        one.add_argument("--graphs", type=int, default=None if time else 3000, help="the limit")
        if time:
            one.add_argument("--time", default=time, help="the limit, without --graphs")
            one.add_argument("--workers", type=int, default=2)
            one.add_argument("--out", type=Path, default=Path("results"))
            one.add_argument("--score-only", action="store_true", help="score the last campaign")
    sets.choices["ops"].add_argument("--sweep", action="store_true", help="in place of a campaign")
    one = sets.choices["slips"]
    one.add_argument("--target", choices=("cpu", "cuda"), default="cpu")
    one.add_argument("--witnesses", action="store_true", help="try each fault's own program")
    one.add_argument("--reveal", action="store_true", help="print names, titles and culprits")
    args = parser.parse_args()
    return report(args.measure(args, args.faults[:: args.every]))


if __name__ == "__main__":
    sys.exit(main())
