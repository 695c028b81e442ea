"""Forward graphs judged each second on an NVIDIA GPU, from the command's start to its end."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dtfuzz.store import progress
from dtfuzz.store.connection import reading

MIN_RATE = 15  # with 16 cores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="3m")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--keep", type=Path, help="copy the store here, with its unreduced hits")
    args = parser.parse_args()
    if not shutil.which("nvidia-smi"):
        print("cuda_rate is skipped: it needs an NVIDIA GPU")
        return 0
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "rate.db")
        command = [sys.executable, "-m", "dtfuzz", "run", "--target", "cuda", "--modes", "forward"]
        command += ["--no-reduce", "--json", "--time", args.time, "--seed", args.seed, "--db", db]
        started = time.monotonic()
        run = json.loads(subprocess.check_output(command))
        seconds = time.monotonic() - started
        with reading(db) as store:
            unjudged = int(sum(progress.tallies(store, progress.Topic.UNJUDGED).values()))
        if args.keep:
            shutil.copy(db, args.keep)
    rate = (run["graphs"] - unjudged) / seconds
    print(f"{rate:.1f} graphs/s: {run['graphs']} less {unjudged} unjudged, in {seconds:.0f} s")
    print(f"{run['cpu_seconds']['fuzz'] / run['graphs']:.2f} CPU-seconds a graph")
    return rate < MIN_RATE


if __name__ == "__main__":
    sys.exit(main())
