"""Add to findings/upstream.json the signatures that the reports' own cases have on this torch.

Each case in seeds/ whose docstring names a report is run on its own values and filed as a hit is.
A bug that tracing a file would lose is kept as a stored program, NUMBER.json.
Signatures from other versions and devices stay, so run it on each after adding a case, and on all
of them with an empty file after a change to how cases are signed.
It also notes which reports pass, for which the oldest torch must go first.
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from pathlib import Path

from packaging.version import Version

from dtfuzz.campaign.importing import Imported, import_cases
from dtfuzz.program import codec
from dtfuzz.results.verdict import Verdict
from dtfuzz.workers.jobs import ReduceJob

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import worker

ROOT = Path(__file__).parents[1]
TABLE = ROOT / "src/dtfuzz/findings/upstream.json"
_MAY_FAIL = (Verdict.BUG, Verdict.UNJUDGED)


def signed(target, signs, cases):
    """Pairs of a case and a signature of it; the reports that do not pass; and torch's version."""
    with worker(target=target) as on:
        results = [outcome.result for outcome in on.ask(target, [c.program for c in cases])]
        hits = {n: r.hits[0] for n, r in enumerate(results) if signs and r and r.hits}
        resolutions = on.run(ReduceJob(tuple(hits.items()), frozenset(hits))).resolutions
    found = {resolution.hit_id: [c for c, _ in resolution.cases] for resolution in resolutions}
    verdicts = [result.verdict if result else Verdict.UNJUDGED for result in results]
    for n, case in enumerate(cases):
        titles = "; ".join(c.title[:110] for c in found.get(n, ()))
        print(f"{case.path.stem:28}", titles or verdicts[n], flush=True)
    pairs = [(cases[n], s) for n, own in found.items() for c in own[-1:] for s in c.signatures]
    alive = {c.report for c, v in zip(cases, verdicts, strict=True) if v in _MAY_FAIL}
    return pairs, alive, on.torch_version


def note_version(passes_from, target, version, is_alive):
    """A failure on a later torch withdraws the note."""
    is_covered = target in passes_from and Version(passes_from[target]) <= Version(version)
    if is_alive and is_covered:
        del passes_from[target]
    elif not (is_alive or is_covered):
        passes_from[target] = Version(version).public


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help="default: all")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--no-signing", action="store_true", help="only note which reports pass")
    args = parser.parse_args()
    paths = args.cases or sorted((ROOT / "seeds").rglob("*.*"))
    imported = import_cases([path for path in paths if path.suffix == ".py"])
    cases = [case for case in imported if case.program and case.report]
    for path in (path for path in paths if path.suffix == ".json"):
        report = f"pytorch/pytorch#{path.stem.partition('_')[0]}"
        cases.append(Imported(path, codec.loads(path.read_text()), report))
    table = json.loads(TABLE.read_text())
    taken = {signature for entry in table.values() for signature in entry["signatures"]}
    with ThreadPoolExecutor(args.workers) as pool:
        shares = (cases[n :: args.workers] for n in range(args.workers))
        work = partial(signed, args.target, not args.no_signing)
        pairs, alive, versions = zip(*pool.map(work, shares), strict=True)
    # A report with a case of its own comes before a seed, which may only be a sibling of its bug.
    for case, signature in sorted(chain(*pairs), key=lambda p: p[0].path.parts[-2:]):
        if signature not in taken:
            taken.add(signature)
            entry = table.setdefault(case.report, {"passes_from": {}, "signatures": []})
            entry["signatures"] = sorted([*entry["signatures"], signature])
    for report in table.keys() & {case.report for case in cases}:
        is_alive = report in chain(*alive)
        note_version(table[report]["passes_from"], args.target, versions[0], is_alive)
    lines = (f" {json.dumps(r)}: {json.dumps(entry)}" for r, entry in sorted(table.items()))
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
