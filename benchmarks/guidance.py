"""Pairs of one-worker campaigns, guided against --blind: kernel features and findings."""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dtfuzz.workers.allotment import default_workers

TARGET = 1.25


def campaign(seed, blind, time, out):
    db = out / f"{'blind' if blind else 'guided'}_{seed}.db"
    db.unlink(missing_ok=True)
    flags = [
        "--time",
        time,
        "--seed",
        str(seed),
        "--db",
        str(db),
        "--target",
        "cpu",
        *["--blind"] * blind,
    ]
    command = [
        sys.executable,
        "-m",
        "dtfuzz",
        "run",
        "--workers",
        "1",
        "--no-seeds",
        "--json",
        *flags,
    ]
    run = json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout
    )
    print(
        f"{db.stem}: {run['graphs']} graphs in {sum(run['cpu_seconds'].values()):.0f} CPU-s, "
        f"{run['coverage']}, {run['findings']} findings",
        flush=True,
    )
    return run["coverage"]["kernel"], run["findings"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="10m")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    runs = [(seed, blind) for seed in range(1, args.pairs + 1) for blind in (False, True)]
    with ThreadPoolExecutor(default_workers()) as pool:
        results = list(pool.map(lambda run: campaign(*run, args.time, args.out), runs))
    guided, blind = ([sum(column) for column in zip(*results[n::2], strict=True)] for n in (0, 1))
    print(f"kernel features: guided {guided[0] / blind[0]:.2f}x blind, target {TARGET}x")
    print(f"findings, summed over the pairs: guided {guided[1]}, blind {blind[1]}")
    return guided[0] < TARGET * blind[0] or guided[1] < blind[1]


if __name__ == "__main__":
    sys.exit(main())
