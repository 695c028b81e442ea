"""Plant a fault in one op of a small transformer, and time `run --like` until it is filed."""

import argparse
import re
import signal
import sys
import time
from pathlib import Path

import psutil

from dtfuzz.errors import UserError

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.model_faults import FAULTS
from benchmarks.stores import cases_by_finding

LIMIT = 180  # seconds
SCRIPT = Path(__file__).parents[1] / "tests/generate/small_transformer.py"
IN_THE_MODEL = ("rsqrt", "silu-gradient", "embedding-row", "silu")


def filed(db, op):
    """The title of a finding that has been reduced to the op."""
    try:
        cases = [case for cases in cases_by_finding(db).values() for case in cases]
    except UserError:  # there is no store yet
        return None
    short = (case for case in cases if len(case.program.nodes) <= 2)
    return next((c.title for c in short if re.search(rf"\b{op}\b", " ".join(c.program.ops))), None)


def hunt(name, args):
    db, setup = args.out / f"like_{name}.db", args.out / f"like_{name}.py"
    db.unlink(missing_ok=True)
    setup.write_text(FAULTS[name].setup)
    flags = ["--like", SCRIPT, "--setup", setup, "--db", db, "--time", args.time]
    flags += ["--workers", args.workers, "--seed", args.seed, "--target", "cpu"]
    op, started, title = FAULTS[name].ops[0].removesuffix("_backward"), time.monotonic(), None
    with psutil.Popen([sys.executable, "-m", "dtfuzz", "run", *map(str, flags)]) as run:
        while not title and run.poll() is None:
            time.sleep(2)
            title = filed(db, op)
        seconds = time.monotonic() - started
        if run.poll() is None:
            cpu = sum(sum(p.cpu_times()[:4]) for p in (run, *run.children(recursive=True)))
            print(f"{name}: {seconds:.0f} s, {cpu:.0f} CPU-s: {title}", flush=True)
            run.send_signal(signal.SIGINT)
        else:
            print(f"{name}: {title or 'NOT FOUND'} when the campaign ended", flush=True)
    return bool(title) and seconds <= LIMIT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=IN_THE_MODEL)
    parser.add_argument("--time", default="3m")
    parser.add_argument("--workers", default="2")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    args.out.mkdir(exist_ok=True)
    found = sum(hunt(name, args) for name in args.faults)
    print(f"{found} of {len(args.faults)} faults filed within {LIMIT} s")
    return found < len(args.faults)


if __name__ == "__main__":
    sys.exit(main())
