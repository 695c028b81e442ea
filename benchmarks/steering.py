"""How soon a campaign that is steered towards a planted fault files it.

A fault is found once the run has filed a case that passes on the healthy torch, and the run is
then stopped. `aim` gives `run --aim` the diff of each of ten patches to torch 2.13, which break
rarely taken branches. `like` gives `run --like` a small transformer, with a fault in one op.

The other two sets are numbered unless `--reveal` is given, so that new ones stay unseen. `patches`
is `aim` on ten more patches. `siblings` gives `run --like` the reproducer of a real bug, under a
fix for that spelling alone; a sibling is a filed case that the fix of the whole cause cures.
"""

import argparse
import difflib
import importlib.util
import json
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
from benchmarks import witnesses
from benchmarks.campaigns import cases_by_finding, command, replays, worker
from benchmarks.figures import report
from benchmarks.model_faults import FAULTS
from tests.faults import narrow_fixes, patches
from tests.faults.narrow_fixes import FIXES, NARROW, WHOLE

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
ALL_PATCHES = PATCHES | {name: patch[:3] for name, patch in patches.PATCHES.items()}


def patch_torch(folder, names):
    """Make `folder` hold torch, as links, with these patches applied. Gives their diff."""
    if not (root := folder / "torch").exists():
        shutil.copytree(TORCH, root, copy_function=os.symlink)
    diff = []
    for path in dict.fromkeys(path for path, _, _ in ALL_PATCHES.values()):
        sound = text = (TORCH / path).read_text()
        for old, new in (ALL_PATCHES[n][1:] for n in names if ALL_PATCHES[n][0] == path):
            if text.count(old) != 1:
                sys.exit(f"torch/{path} does not hold this once: {old}")
            text = text.replace(old, new)
        (root / path).unlink()
        (root / path).write_text(text)
        sides = sound.splitlines(True), text.splitlines(True)
        diff += difflib.unified_diff(*sides, f"a/torch/{path}", f"b/torch/{path}")
    return "".join(diff)


def with_torch_of(folder):
    paths = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    return os.environ | {"PYTHONPATH": paths}


def planted_cases(folder, healthy, args, *flags):
    """Yields each case that `healthy` passes as it is filed, with the seconds since the start.

    `folder` holds the store and the log, and a torch in it takes the place of the installed one.
    """
    (db := folder / "store.db").unlink(missing_ok=True)
    flags += ("--target", "cpu", "--workers", args.workers, "--seed", args.seed, "--db", db)
    with (folder / "run.log").open("a") as log:
        words = command("run", "--time", args.time, *flags)
        run = subprocess.Popen(words, env=with_torch_of(folder), stdout=log, stderr=log)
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
    # Under another name, this interpreter is not given the module path that holds the patch.
    (healthy := folder / "python").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    healthy.chmod(0o755)
    return "--aim", diff, "--baseline", healthy, "--no-seeds"


def like_flags(name, folder):
    (setup := folder / "fault.py").write_text(FAULTS[name].setup)
    return "--like", TRANSFORMER, "--setup", setup


def sibling_flags(name, folder):
    (setup := folder / "fix.py").write_text(narrow_fixes.setup_text(name, NARROW))
    (reproducer := folder / "reproducer.py").write_text(witnesses.case_text(FIXES[name].reproducer))
    return "--like", reproducer, "--setup", setup, "--no-seeds"


def patch_witnesses(names, folder):
    """Whether each witness is right on this torch, and wrong with all the patches."""
    patch_torch(folder, names)
    words = [sys.executable, witnesses.__file__, *(patches.PATCHES[name][3] for name in names)]
    runs = (subprocess.check_output(words, env=env) for env in (None, with_torch_of(folder)))
    return [seen == (False, True) for seen in zip(*map(json.loads, runs), strict=True)]


def sibling_witnesses(names, folder):
    """Whether the narrow fix cures only the reproducer, and the whole fix the sibling too."""
    import torch

    def seen(name, extent):
        narrow_fixes.EXTENTS = {name: extent}
        return [witnesses.differs(text) for text in (FIXES[name].reproducer, FIXES[name].sibling)]

    torch.set_num_threads(1)  # as in a campaign
    expected = {None: [True, True], NARROW: [False, True], WHOLE: [False, False]}
    for name in names:
        narrow_fixes.install(name)
    return [{extent: seen(name, extent) for extent in expected} == expected for name in names]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    ways = parser.add_subparsers(dest="way", required=True)
    for way, flags, names, limit, witness in (
        ("aim", aim_flags, list(PATCHES), "5m", None),
        ("like", like_flags, IN_THE_TRANSFORMER, "3m", None),
        ("patches", aim_flags, list(patches.PATCHES), "5m", patch_witnesses),
        ("siblings", sibling_flags, list(FIXES), "5m", sibling_witnesses),
    ):
        one = ways.add_parser(way)
        labels = {str(n) if witness else name: name for n, name in enumerate(names, 1)}
        one.set_defaults(flags=flags, labels=labels, unaimed=False, witness=None)
        one.add_argument("names", nargs="*", default=list(labels), help=f"of {', '.join(labels)}")
        one.add_argument("--time", default=limit, help="for each fault")
        one.add_argument("--workers", type=int, default=2)
        one.add_argument("--seed", type=int, default=1)
        one.add_argument("--out", type=Path, default=Path("results"))
        if witness:
            told = "try each one's own programs, and run no campaign"
            one.add_argument(
                "--witnesses", dest="witness", action="store_const", const=witness, help=told
            )
            one.add_argument("--reveal", action="store_true", help="print names and titles")
        else:
            one.set_defaults(reveal=True)
    ways.choices["aim"].add_argument(
        "--unaimed", action="store_true", help="list what one plain run finds of all the patches"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(args.labels):
        parser.error(f"there is no {', '.join(sorted(unknown))}")
    names = [args.labels[label] for label in args.names]
    folder, waits = (args.out / f"steering_{args.way}").absolute(), []
    folder.mkdir(parents=True, exist_ok=True)
    if args.witness:
        shown = args.witness(names, folder)
        print("not shown:", *(n for n, holds in zip(args.names, shown, strict=True) if not holds))
        return report({"faults that their witnesses show": sum(shown)})
    if args.unaimed:
        patch_torch(folder, names)
        with worker() as healthy:
            for case, seconds in planted_cases(folder, healthy, args):
                print(f"{seconds:4.0f} s  {case.title}", flush=True)
        return 0
    for label, name in zip(args.names, names, strict=True):
        cure = narrow_fixes.setup_text(name, WHOLE) if args.way == "siblings" else None
        with (
            worker(cure) as healthy,
            closing(planted_cases(folder, healthy, args, *args.flags(name, folder))) as found,
        ):
            case, seconds = next(found, (None, None))
        outcome = f"{seconds:4.0f} s  {case.title if args.reveal else ''}" if case else "MISSED"
        print(f"{name if args.reveal else label:24} {outcome}", flush=True)
        waits += [seconds] if case else []
    return report({"faults found": len(waits), "longest wait in seconds": max(waits, default=0)})


if __name__ == "__main__":
    sys.exit(main())
