"""Plant fifteen faults that each need a structure, and run a default campaign.

A fault is found if a finding's reduced case fails with that fault alone, and passes with none.
The campaign also gives the share of the compiler's passes and patterns that it reaches.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dtfuzz.findings.confirm import replay_of
from dtfuzz.program.graph import Genre
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks import pattern_reach
from benchmarks.stores import cases_by_finding
from tests.faults.blocks import NEEDS, setup_text

TARGET = 12


class Bench:
    """One worker, whose faults are switched between compilations."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._only, self._acted = folder / "only.txt", folder / "acted.txt"
        self._only.write_text("")
        setup = Setup("faults.py", setup_text(folder))
        self._worker = Worker(WorkerConfig(("cpu",), make_scope(), setup=setup, coverage=False), 0)
        self._worker.start()
        self.close = self._worker.close

    def ask(self, programs, faults):
        """The outcomes with only these faults, and those of them that changed a graph."""
        self._only.write_text(" ".join(faults))
        self._acted.write_text("")
        afresh = [frozenset()] * len(programs)
        outcomes = self._worker.ask("cpu", programs, off=afresh) if programs else []
        return outcomes, set(self._acted.read_text().split())


def examples():
    """A program for each fault that has what it needs."""
    import torch
    import torch.nn.functional as F
    from torch import nn, randn

    from dtfuzz.capture.program import capture

    def of(fn, *args, trains=False, **fields):
        with torch.set_grad_enabled(trains):
            program = capture(fn, tuple(randn(a) if type(a) is tuple else a for a in args))
        return replace(program, genre=Genre.BLOCKS, **fields)

    torch.manual_seed(0)
    layer, half, frozen = nn.Linear(8, 8), nn.Linear(8, 8).bfloat16(), (("freezing", True),)
    grouped = nn.Conv2d(4, 4, 3, groups=2)
    fixed = nn.Conv2d(4, 4, 3).requires_grad_(False)
    heads, last = [(1, 2, 5, 8)] * 3, randn(2, 6, 6, 4).permute(0, 3, 1, 2)
    recomputed = of(lambda x: layer(x).sin(), (4, 8), trains=True)
    made = [
        of(lambda *a: F.scaled_dot_product_attention(*a, scale=1.0), *heads, (5, 5)),
        of(lambda x: torch.sub(*layer(x).chunk(2, -1)), (4, 8)),
        of(nn.Conv2d(4, 4, 3, 2), (2, 4, 7, 7), trains=True),
        replace(recomputed, nodes=tuple(replace(n, checkpoint=True) for n in recomputed.nodes)),
        of(lambda x: fixed(x).relu(), (2, 4, 6, 6), settings=frozen),
        of(half.requires_grad_(False), randn(4, 8).bfloat16(), settings=frozen),
        of(torch.sum, (20000,), settings=(("cpp.threads", 2),)),
        of(lambda x: x.softmax(-1), (4, 32), settings=(("cpp.simdlen", 256),)),
        of(nn.Linear(768, 8), (4, 768)),
        of(lambda x: x.softmax(-1), (2, 1000)),
        of(grouped, last),
        of(lambda x: F.layer_norm(x, (8,)), randn(8, 4).t()),
        of(layer, (4, 8), dynamic=True),
        of(lambda x, y: layer(x) * layer(y), (4, 8), (4, 8)),
        of(nn.BatchNorm1d(8), (4, 8), trains=True),
    ]
    return dict(zip(NEEDS, made, strict=True))


def try_examples(bench, names):
    programs = {name: each for name, each in examples().items() if name in (names or NEEDS)}
    sound, _ = bench.ask(list(programs.values()), [])
    faulty, acted = bench.ask(list(programs.values()), NEEDS)
    shown = 0
    for name, before, after in zip(programs, sound, faulty, strict=True):
        shown += name in acted and not before.result.hits and bool(after.result.hits)
        verdicts = f"{before.result.verdict}, then {after.result.verdict}: {after.result.reason}"
        print(f"{name} {'acts' if name in acted else 'DOES NOT ACT'}: {verdicts}")
    print(f"{shown} of {len(programs)} faults show in their examples")
    return shown < len(programs)


def findings_by_fault(bench, db):
    def failing(items, faults):
        outcomes, acted = bench.ask([case.program for _, case in items], faults)
        pairs = zip(items, outcomes, strict=True)
        return [item for item, at in pairs if replay_of(item[1], at) is Replay.FAILS], acted

    cases = [(finding, case) for finding, all_ in cases_by_finding(db).items() for case in all_]
    real, _ = failing(cases, [])
    owners = defaultdict(dict)
    for item in (item for item in cases if item not in real):
        _, acted = failing([item], NEEDS)
        for name in (name for name in acted if len(acted) == 1 or failing([item], [name])[0]):
            owners[name][item[0]] = item[1].title
    return owners


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="30m")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--examples", nargs="*", help="only see that these faults, or all, show")
    parser.add_argument("--score-only", action="store_true", help="score the last campaign again")
    args = parser.parse_args()
    folder = args.out / f"blocks_faults_{args.seed}"
    db, acted, reach = folder / "store.db", folder / "acted.txt", folder / "reach.txt"
    if args.examples is None and not args.score_only:
        folder.mkdir(parents=True, exist_ok=True)
        for path in (db, acted, reach):
            path.unlink(missing_ok=True)
        (setup := folder / "faults.py").write_text(
            setup_text(folder) + pattern_reach.setup_text(reach)
        )
        flags = ["--time", args.time, "--workers", args.workers, "--seed", args.seed]
        flags += ["--target", "cpu", "--setup", str(setup), "--db", str(db), "--json"]
        with (folder / "run.json").open("w") as summary:
            subprocess.run([sys.executable, "-m", "dtfuzz", "run", *flags], stdout=summary)
    with closing(Bench(folder / "replays")) as bench:
        if args.examples is not None:
            return try_examples(bench, args.examples)
        owners = findings_by_fault(bench, db)
    acts = Counter(acted.read_text().split())
    for name, what in NEEDS.items():
        titles = "; ".join(owners[name].values())[:120] or ("not filed" if acts[name] else "unmet")
        print(f"{name} ({what}): {len(owners[name])}, {titles}")
    run, found = json.loads((folder / "run.json").read_text()), sum(map(bool, owners.values()))
    print(f"{run['graphs']} graphs, {run['backlog']} hits left, CPU-s: {run['cpu_seconds']}")
    print(f"{found} of {len(NEEDS)} faults found, and {len(acts)} met")
    falls_short = pattern_reach.report(reach, "cpu")
    return found < TARGET or falls_short


if __name__ == "__main__":
    sys.exit(main())
