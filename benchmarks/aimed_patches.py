"""Ten patches to torch 2.13, each breaking a rarely taken branch, and `run --aim` on each diff.

A patch is caught once the run has filed a case that passes on the unpatched torch, and the run is
then stopped. `--unaimed` applies them all together, and gives one plain run the same time.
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
from dtfuzz.findings.confirm import replay_of
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Replay
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.stores import cases_by_finding

TARGET = 8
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


def regressions(folder, healthy, seconds, *flags):
    """Yields each as it is filed, with the seconds since the run began."""
    (db := folder / "store.db").unlink(missing_ok=True)
    command = [sys.executable, "-m", "dtfuzz", "run", "--target", "cpu", "--workers", "2"]
    command += ["--time", f"{seconds}s", "--db", db, *flags]
    paths = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    with (folder / "run.log").open("a") as log:
        environ = os.environ | {"PYTHONPATH": paths}
        run = subprocess.Popen(command, env=environ, stdout=log, stderr=log)
    start, seen, is_over = time.monotonic(), set(), False
    try:
        while not is_over:
            time.sleep(POLL_SECONDS)
            is_over, now = run.poll() is not None, time.monotonic() - start
            try:
                cases = {case for all_ in cases_by_finding(db).values() for case in all_} - seen
            except UserError:  # the store is not there yet
                continue
            seen |= cases
            outcomes = healthy.ask("cpu", [case.program for case in cases])
            pairs = zip(cases, outcomes, strict=True)
            yield from ((c, now) for c, at in pairs if replay_of(c, at) is Replay.PASSES)
    finally:
        run.send_signal(signal.SIGINT)
        run.wait()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PATCHES))
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--unaimed", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("results"))
    args = parser.parse_args()
    folder, caught = (args.out / "aimed_patches").absolute(), 0
    with closing(Worker(WorkerConfig(("cpu",), make_scope(), coverage=False), 0)) as healthy:
        healthy.start()
        if args.unaimed:
            patch_torch(folder, args.names)
            for case, seconds in regressions(folder, healthy, args.seconds, "--seed", args.seed):
                print(f"{seconds:4.0f} s  {case.title}", flush=True)
            return False
        for name in args.names:
            (diff := folder.with_suffix(".diff")).write_text(patch_torch(folder, [name]))
            flags = "--seed", args.seed, "--aim", diff
            with closing(regressions(folder, healthy, args.seconds, *flags)) as found:
                case, seconds = next(found, (None, args.seconds))
            print(f"{name:24} {seconds:4.0f} s  {case.title if case else 'MISSED'}", flush=True)
            caught += case is not None
    print(f"{caught} of {len(args.names)} patches caught")
    return caught < min(TARGET, len(args.names))


if __name__ == "__main__":
    sys.exit(main())
