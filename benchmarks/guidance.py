"""A guided campaign beside a --blind one: compiler decisions, findings and the cost of reducing.

Each side keeps one store and resumes it with each seed in turn, since guidance has nothing to add
while nearly every program is new. Read the stores to count the real causes.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGETS = {"decisions": 1.5, "findings": 1.3}
FEWEST_PROGRAMS = 3000  # on each side, over all its seeds
MOST_COST = 1.4  # of a campaign after its first seed, against its fuzzing alone


def campaign(side, args):
    db = args.out / f"{side}.db"
    db.unlink(missing_ok=True)
    command = [sys.executable, "-m", "dtfuzz", "run", "--no-seeds", "--json", "--db", str(db)]
    command += ["--time", args.time, "--workers", str(args.workers), "--target", args.target]
    command += ["--blind"] * (side == "blind")
    runs = []
    with db.with_suffix(".log").open("w") as log:
        for seed in args.seeds:
            done = subprocess.run([*command, "--seed", seed], stdout=subprocess.PIPE, stderr=log)
            runs.append(run := json.loads(done.stdout))
            print(
                f"{side}, seed {seed}: {run['graphs']} programs, {run['cpu_seconds']}, "
                f"{run['coverage']}, {len(run['new'])} new findings, {run['backlog']} hits left",
                flush=True,
            )
    return runs


def totals(runs):
    return {
        "programs": sum(run["graphs"] for run in runs),
        "CPU-seconds": round(sum(sum(run["cpu_seconds"].values()) for run in runs)),
        "decisions": runs[-1]["coverage"]["decisions"],
        "findings": sum(len(run["new"]) for run in runs),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="42m", help="for each seed")
    parser.add_argument("--seeds", nargs="+", default=["1", "2", "3"])
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--workers", type=int, default=1, help="of each side")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        sides = list(pool.map(lambda side: campaign(side, args), ("guided", "blind")))

    guided, blind = map(totals, sides)
    for name in guided:
        ratio = guided[name] / blind[name]
        print(f"{name}: guided {guided[name]}, blind {blind[name]}: {ratio:.2f}x")
    falls_short = min(guided["programs"], blind["programs"]) < FEWEST_PROGRAMS
    falls_short |= any(guided[name] < target * blind[name] for name, target in TARGETS.items())
    if later := sides[0][1:]:
        cost = totals(later)["CPU-seconds"] / sum(run["cpu_seconds"]["fuzz"] for run in later)
        print(f"after its first seed, the guided campaign cost {cost:.2f}x its fuzzing")
        falls_short |= cost > MOST_COST
    return falls_short


if __name__ == "__main__":
    sys.exit(main())
