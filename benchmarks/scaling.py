"""With warm caches: the time to a first finding, a worker's memory, and 2 workers against 1."""

import argparse
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

MAX_FIRST_FINDING = 60
MAX_MEMORY = 1.5 * 2**30
MIN_SPEED_UP = 1.7


def campaign(*flags):
    """Its JSON, its wall time, when its first finding showed, and the peak of its processes."""
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "dtfuzz",
            "run",
            "--json",
            "--seed",
            "1",
            "--target",
            "cpu",
        ]
        command += ["--db", str(Path(folder, "scaling.db")), *map(str, flags)]
        started, found, peak = time.monotonic(), [], 0
        run = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        news = (time.monotonic() - started for line in run.stderr if line.startswith("new "))
        threading.Thread(target=lambda: found.extend(news), daemon=True).start()
        while run.poll() is None:
            time.sleep(1)
            try:
                peak = max(
                    peak, sum(p.memory_full_info().pss for p in run.children(recursive=True))
                )
            except psutil.Error:
                continue
        return (
            json.load(run.stdout),
            time.monotonic() - started,
            min(found, default=float("inf")),
            peak,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=192, help="per worker")
    args = parser.parse_args()
    campaign("--graphs", 1, "--workers", 1, "--no-seeds")
    _, _, first, peak = campaign("--time", "70s", "--workers", 1)
    print(f"first finding after {first:.0f} s; one worker peaks at {peak / 2**30:.2f} GB (PSS)")
    rates = []
    for workers in (1, 2):
        flags = ["--graphs", args.graphs * workers, "--workers", workers]
        run, seconds, _, _ = campaign("--blind", "--no-seeds", "--no-reduce", *flags)
        rates.append(run["graphs"] / seconds)
    print(f"{rates[0]:.2f} graphs/s with one worker, {rates[1] / rates[0]:.2f}x that with two")
    return first > MAX_FIRST_FINDING or peak > MAX_MEMORY or rates[1] < MIN_SPEED_UP * rates[0]


if __name__ == "__main__":
    sys.exit(main())
