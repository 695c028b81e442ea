"""Plant every fault at once, fuzz their ops, and see that each is found, blamed and told apart."""

import argparse
import subprocess
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from dtfuzz.findings.confirm import replay_of
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay, Setup
from dtfuzz.results.triggers import plain_op
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.stores import cases_by_finding
from tests.faults.planted import FAULTS, setup_text

MAX_FINDINGS_PER_FAULT = 1.5


def failing(cases, *faults):
    """The cases that fail with only these faults planted."""
    setup = Setup("faults.py", setup_text(*faults))
    with closing(
        Worker(WorkerConfig(("cpu",), make_scope(), setup=setup, coverage=False), 0)
    ) as worker:
        worker.start()
        outcomes = worker.ask("cpu", [case.program for _, case in cases])
    pairs = zip(cases, outcomes, strict=True)
    return [item for item, outcome in pairs if replay_of(item[1], outcome) is Replay.FAILS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="12m")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--score-only", action="store_true", help="score the last campaign again")
    args = parser.parse_args()
    db, setup = args.out / f"planted_{args.seed}.db", args.out / "planted.py"
    if not args.score_only:
        args.out.mkdir(exist_ok=True)
        db.unlink(missing_ok=True)
        setup.write_text(setup_text(*FAULTS))
        flags = {
            "--ops": ",".join(fault.op for fault in FAULTS.values()),
            "--programs": "ops",
            "--setup": setup,
            "--db": db,
        }
        flags |= {"--workers": args.workers, "--seed": args.seed, "--target": "cpu"}
        words = [str(word) for pair in flags.items() for word in pair]
        command = [sys.executable, "-m", "dtfuzz", "run", "--no-seeds", *words]
        subprocess.run([*command, "--time", args.time], check=False)
        # Among so many faults most graphs hold one that is known, and such hits wait longest.
        subprocess.run([*command, "--graphs", "0"], check=False)

    cases = [(finding, case) for finding, cases in cases_by_finding(db).items() for case in cases]
    real = failing(cases)
    planted = [item for item in cases if item not in real]
    owners, unplaced = defaultdict(list), []
    for item in planted:
        names = [n for n, f in FAULTS.items() if f.op in map(plain_op, item[1].program.nodes)]
        (owners[names[0]] if len(names) == 1 and not item[1].program.backward else unplaced).append(
            item
        )
    for name in FAULTS:  # a composite op, a gradient or two faulty ops: plant one fault at a time
        found = failing(unplaced, name) if unplaced else []
        owners[name] += found
        unplaced = [item for item in unplaced if item not in found]

    ids = {name: {finding for finding, _ in owners[name]} for name in FAULTS}
    blamed = {
        n: {case.judgement.blame for _, case in owners[n]} == {f.blame} for n, f in FAULTS.items()
    }
    for name in FAULTS:
        titles = {finding: case.title for finding, case in reversed(owners[name])}
        print(f"{name:30}{len(ids[name])}  {'; '.join(titles.values())[:160]}")
    total, distinct = sum(map(len, ids.values())), len(set().union(*ids.values()))
    found = sum(map(bool, ids.values()))
    print(f"{found} of {len(FAULTS)} faults found, {sum(blamed.values())} with the right blame")
    print(
        f"{total / max(found, 1):.2f} findings per fault; {total - distinct} shared by two faults"
    )
    print(f"{len(unplaced)} cases need more than one fault: {[case.title for _, case in unplaced]}")
    return not all(blamed.values()) or total > MAX_FINDINGS_PER_FAULT * found or total != distinct


if __name__ == "__main__":
    sys.exit(main())
