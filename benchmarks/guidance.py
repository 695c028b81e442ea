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

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command
from benchmarks.figures import report


def campaign(side, args):
    db = args.out / f"{side}.db"
    db.unlink(missing_ok=True)
    flags = [
        "--no-seeds",
        "--no-sweep",
        "--json",
        "--db",
        db,
        "--time",
        args.time,
        "--workers",
        args.workers,
    ]
    flags += ["--target", args.target, *["--blind"] * (side == "blind")]
    runs = []
    with db.with_suffix(".log").open("w") as log:
        for seed in args.seeds:
            words = command("run", *flags, "--seed", seed)
            done = subprocess.run(words, stdout=subprocess.PIPE, stderr=log)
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
    print(f"guided: {guided}\nblind: {blind}")
    figures = {f"{name}, guided over blind": guided[name] / max(blind[name], 1) for name in guided}
    if later := sides[0][1:]:  # the first seed meets every common bug, and so reduces most
        fuzzing = sum(run["cpu_seconds"]["fuzz"] for run in later)
        figures["cost over fuzzing alone"] = totals(later)["CPU-seconds"] / fuzzing
    return report(figures)


if __name__ == "__main__":
    sys.exit(main())
