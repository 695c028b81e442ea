"""Pairs of campaigns, guided against --blind: compiler decisions and findings.

Both sides of a pair run together for the same time. Read the stores to count the real causes.
"""

import argparse
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dtfuzz.workers.allotment import default_workers

TARGETS = {"decisions": 1.5, "findings": 1.3}
FEWEST_PROGRAMS = 3000  # on each side, over all its seeds


def campaign(seed, blind, args):
    db = args.out / f"{'blind' if blind else 'guided'}_{seed}.db"
    db.unlink(missing_ok=True)
    command = [sys.executable, "-m", "dtfuzz", "run", "--no-seeds", "--json", "--db", str(db)]
    command += ["--time", args.time, "--seed", str(seed), "--workers", str(args.workers)]
    command += ["--target", args.target, *["--blind"] * blind]
    with db.with_suffix(".log").open("w") as log:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=log)
    run = json.loads(done.stdout)
    print(
        f"{db.stem}: {run['graphs']} programs, {run['cpu_seconds']}, {run['coverage']}, "
        f"{run['findings']} findings, {run['backlog']} hits left",
        flush=True,
    )
    return run | run["coverage"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="40m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--workers", type=int, default=1, help="of each campaign")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    runs = [(seed, blind) for seed in args.seeds for blind in (False, True)]
    pairs = math.ceil(default_workers([args.target]) / (2 * args.workers))
    with ThreadPoolExecutor(2 * pairs) as pool:
        results = list(pool.map(lambda run: campaign(*run, args), runs))

    def totals(name):
        return [sum(run[name] for run in results[side::2]) for side in (0, 1)]

    falls_short = min(totals("graphs")) < FEWEST_PROGRAMS
    print("programs: guided {}, blind {}".format(*totals("graphs")))
    for name, target in TARGETS.items():
        guided, blind = totals(name)
        print(f"{name}: guided {guided}, blind {blind}: {guided / blind:.2f}x, target {target}x")
        falls_short |= guided < target * blind
    return falls_short


if __name__ == "__main__":
    sys.exit(main())
