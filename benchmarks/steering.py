"""How soon a campaign that is steered towards a planted fault files it.

A fault is found once the run has filed a case that passes on the healthy torch, and the run is
then stopped. `aim` gives `run --aim` the diff of each of ten patches to torch 2.13, which break
rarely taken branches. `like` gives `run --like` a small transformer, with a fault in one op.
"""

import argparse
import difflib
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from dtfuzz.errors import UserError
from dtfuzz.results.finding import Replay

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import cases_by_finding, command, replays, worker
from benchmarks.figures import report
from benchmarks.model_faults import FAULTS

TRANSFORMER = Path(__file__).parents[1] / "tests/generate/small_transformer.py"
IN_THE_TRANSFORMER = ("rsqrt", "silu-gradient", "embedding-row", "silu")
POLL_SECONDS = 3
TORCH = Path(importlib.util.find_spec("torch").origin).parent
LOWERING, PASSES = "_inductor/lowering.py", "_inductor/fx_passes"
PATCHES = {  # a file, text that it holds once, and what that becomes
    "negative-power": (LOWERING, "ops.reciprocal(x), -y, dtype)", "ops.reciprocal(x), 1, dtype)"),
    "lower-diagonal": (LOWERING, "base_idx = (-offset, 0)", "base_idx = (0, 0)"),
    "stepped-slice-scatter": (
        LOWERING,
        "ModularIndexing(idx[dim] - start, 1, step), torch.int64",
        "ModularIndexing(idx[dim], 1, step), torch.int64",
    ),
    "average-without-padding": (
        LOWERING,
        "Max(hstart, 0)\n                    hend = Min(hend, h[i])",
        "Max(hstart, 0)",
    ),
    "dilated-max-pool": (
        LOWERING,
        "dilation[i]) - padding[i]\n            for i in range(n_dim)\n        ]\n        return x",
        "1) - padding[i]\n            for i in range(n_dim)\n        ]\n        return x",
    ),
    "long-slice-of-a-cat": (
        f"{PASSES}/post_grad.py",
        "L[aten.slice](tmp, dim, 0, size),",
        "L[aten.slice](tmp, dim, -size, 2**62),",
    ),
    "negative-softmax-scale": (
        f"{PASSES}/joint_graph.py",
        "(inp - max_) * (sign * other)",
        "(inp - max_) * other",
    ),
    "two-scattered-columns": (
        f"{PASSES}/joint_graph.py",
        "return selector_ft.size(dim) == 1",
        "return selector_ft.size(dim) <= 2",
    ),
    "unscaled-attention": (
        f"{PASSES}/fuse_attention.py",
        "dropout_p=dropout_p,\n        scale=1.0,\n    ).squeeze(0)",
        "dropout_p=dropout_p,\n    ).squeeze(0)",
    ),
    "fusion-past-a-write": (
        "_inductor/scheduler.py",
        "and read.index == write.index\n                and read.size == write.size\n",
        "and read.size == write.size\n",
    ),
}


def patch_torch(folder, names):
    """Make `folder` hold torch, as links, with these patches applied. Gives their diff."""
    if not (root := folder / "torch").exists():
        shutil.copytree(TORCH, root, copy_function=os.symlink)
    diff = []
    for path in dict.fromkeys(path for path, _, _ in PATCHES.values()):
        sound = text = (TORCH / path).read_text()
        for old, new in (PATCHES[name][1:] for name in names if PATCHES[name][0] == path):
            if text.count(old) != 1:
                sys.exit(f"torch/{path} does not hold this once: {old}")
            text = text.replace(old, new)
        (root / path).unlink()
        (root / path).write_text(text)
        sides = sound.splitlines(True), text.splitlines(True)
        diff += difflib.unified_diff(*sides, f"a/torch/{path}", f"b/torch/{path}")
    return "".join(diff)


def planted_cases(folder, healthy, args, *flags):
    """Yields each case that `healthy` passes as it is filed, with the seconds since the start.

    `folder` holds the store and the log, and a torch in it takes the place of the installed one.
    """
    (db := folder / "store.db").unlink(missing_ok=True)
    flags += ("--target", "cpu", "--workers", args.workers, "--seed", args.seed, "--db", db)
    paths = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    with (folder / "run.log").open("a") as log:
        words, environ = command("run", "--time", args.time, *flags), {"PYTHONPATH": paths}
        run = subprocess.Popen(words, env=os.environ | environ, stdout=log, stderr=log)
    start, seen, is_over = time.monotonic(), set(), False
    try:
        while not is_over:
            time.sleep(POLL_SECONDS)
            is_over, now = run.poll() is not None, time.monotonic() - start
            try:
                cases = list({c for all_ in cases_by_finding(db).values() for c in all_} - seen)
            except UserError:  # the store is not there yet
                continue
            seen.update(cases)
            pairs = zip(cases, replays(healthy, cases), strict=True)
            yield from ((case, now) for case, replay in pairs if replay is Replay.PASSES)
    finally:
        run.send_signal(signal.SIGINT)
        run.wait()


def aim_flags(name, folder):
    (diff := folder / "patch.diff").write_text(patch_torch(folder, [name]))
    return "--aim", diff


def like_flags(name, folder):
    (setup := folder / "fault.py").write_text(FAULTS[name].setup)
    return "--like", TRANSFORMER, "--setup", setup


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    ways = parser.add_subparsers(dest="way", required=True)
    for way, flags, names, limit in (
        ("aim", aim_flags, list(PATCHES), "5m"),
        ("like", like_flags, IN_THE_TRANSFORMER, "3m"),
    ):
        one = ways.add_parser(way)
        one.set_defaults(flags=flags, unaimed=False)
        one.add_argument("names", nargs="*", default=names, help=f"of {', '.join(names)}")
        one.add_argument("--time", default=limit, help="for each fault")
        one.add_argument("--workers", type=int, default=2)
        one.add_argument("--seed", type=int, default=1)
        one.add_argument("--out", type=Path, default=Path("results"))
    ways.choices["aim"].add_argument(
        "--unaimed", action="store_true", help="list what one plain run finds of all the patches"
    )
    args = parser.parse_args()
    folder, waits = (args.out / f"steering_{args.way}").absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    with worker() as healthy:
        if args.unaimed:
            patch_torch(folder, args.names)
            for case, seconds in planted_cases(folder, healthy, args):
                print(f"{seconds:4.0f} s  {case.title}", flush=True)
            return 0
        for name in args.names:
            with closing(planted_cases(folder, healthy, args, *args.flags(name, folder))) as found:
                case, seconds = next(found, (None, None))
            print(f"{name:24}", f"{seconds:4.0f} s  {case.title}" if case else "MISSED", flush=True)
            waits += [seconds] if case else []
    return report({"faults found": len(waits), "longest wait in seconds": max(waits, default=0)})


if __name__ == "__main__":
    sys.exit(main())
