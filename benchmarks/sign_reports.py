"""Add to findings/upstream.json the signatures that the reports' own cases have on this torch.

Each case in seeds/ whose docstring names a report is run on its own values and filed as a hit is.
A bug that tracing a file would lose is kept as a stored program, NUMBER.json.
Signatures from other versions and devices stay, so run it on each after adding a case, and on all
of them with an empty file after a change to how cases are signed.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dtfuzz.campaign.importing import Imported, import_cases
from dtfuzz.program import codec
from dtfuzz.workers.jobs import ReduceJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import worker

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "src/dtfuzz/findings/upstream.json"


def signed(target, cases):
    """Pairs of an imported case and a signature of it."""
    with worker(target=target) as on:
        results = (outcome.result for outcome in on.ask(target, [c.program for c in cases]))
        hits = {n: result.hits[0] for n, result in enumerate(results) if result and result.hits}
        resolutions = on.run(ReduceJob(tuple(hits.items()), frozenset(hits))).resolutions
    found = {resolution.hit_id: [c for c, _ in resolution.cases] for resolution in resolutions}
    for n, case in enumerate(cases):
        print(f"{case.path.stem:28}", "; ".join(c.title[:110] for c in found.get(n, ())) or "-")
    return [(cases[n], s) for n, own in found.items() for c in own[-1:] for s in c.signatures]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help="default: all")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    paths = args.cases or sorted((ROOT / "seeds").rglob("*.*"))
    imported = import_cases([path for path in paths if path.suffix == ".py"])
    cases = [case for case in imported if case.program and case.report]
    for path in (path for path in paths if path.suffix == ".json"):
        report = f"pytorch/pytorch#{path.stem.partition('_')[0]}"
        cases.append(Imported(path, codec.loads(path.read_text()), report))
    table = json.loads(TABLE.read_text())
    taken = {signature for own in table.values() for signature in own}
    with ThreadPoolExecutor(args.workers) as pool:
        shares = (cases[n :: args.workers] for n in range(args.workers))
        pairs = [pair for share in pool.map(partial(signed, args.target), shares) for pair in share]
    # A report with a case of its own comes before a seed, which may only be a sibling of its bug.
    for case, signature in sorted(pairs, key=lambda p: (p[0].path.parent.name, p[0].path.name)):
        if signature not in taken:
            taken.add(signature)
            table.setdefault(case.report, []).append(signature)
    lines = (f" {json.dumps(r)}: {json.dumps(sorted(own))}" for r, own in sorted(table.items()))
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
