"""CPU-seconds a graph: a plain warm torch.compile loop against dtfuzz, on the same graphs.

Child processes are counted. Start-up and reduction are left out on both sides.
"""

import argparse
import contextlib
import json
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

TARGETS = {"forward ops": 6, "default mix": 3}
GPU_TARGET = 2
FLAGS = {"forward ops": ["--programs", "ops", "--modes", "forward"], "default mix": []}


def dtfuzz(*args):
    command = [sys.executable, "-m", "dtfuzz", *map(str, args), "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def plain_loop(files, device):
    """What one would write without dtfuzz: compile, run one input set, assert_close."""
    import torch

    from dtfuzz.capture.observe import observe

    def check(path):
        case = runpy.run_path(path)
        settings = {"dynamic": case.get("DYNAMIC", False), "options": case.get("OPTIONS")}
        with contextlib.suppress(Exception):
            compiled = torch.compile(case["fn"], **settings)
            earlier = case.get("make_earlier_calls", lambda _: [])(device)
            if "make_earlier_inputs" in case:
                earlier = [case["make_earlier_inputs"](device)]
            with getattr(torch, case.get("GRAD_MODE", "enable_grad"))():
                for args in earlier:
                    observe(compiled, args, False)
                expected = observe(case["fn"], case["make_inputs"](device), False)
                actual = observe(compiled, case["make_inputs"](device), False)
            torch.testing.assert_close(actual, expected, equal_nan=True)

    torch.set_num_threads(1)
    torch.compile(lambda x: x + 1)(torch.ones(32, device=device))
    before = sum(os.times()[:4])
    for path in files:
        check(path)
    print(sum(os.times()[:4]) - before)


def measure(name, count, seed, device, folder):
    flags = ["--seed", seed, *FLAGS[name]]
    files = dtfuzz("generate", folder / "graphs", "--count", count, *flags)["files"]
    # Builds stay in this process's children, where they are counted, and no kernel is cached.
    environ = {
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),
    }
    command = [sys.executable, __file__, "--device", device, "--plain", *files]
    done = subprocess.run(command, env=os.environ | environ, capture_output=True, check=True)
    plain = float(done.stdout.splitlines()[-1]) / len(files)
    campaign = ["--graphs", count, "--workers", 1, "--target", device, "--db", folder / "bench.db"]
    warm = ["--graphs", 9, "--workers", 1, "--target", device, "--db", folder / "warm.db"]
    dtfuzz("run", "--no-seeds", "--skip-ops", "division", "--seed", seed + 1, *warm)  # C++ headers
    run = dtfuzz("run", "--blind", "--no-seeds", "--no-reduce", *campaign, *flags)
    ours = (run["cpu_seconds"]["fuzz"] + run["cpu_seconds"]["coordinate"]) / run["graphs"]
    target = TARGETS[name] if device == "cpu" else GPU_TARGET
    print(
        f"{name}, {len(files)} graphs: plain {plain:.2f} CPU-s a graph (1 input set), "
        f"dtfuzz {ours:.2f} ({run['input_sets'] / run['graphs']:.0f} input sets): "
        f"{plain / ours:.2f}x, target {target}x",
        flush=True,
    )
    return plain / ours >= target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=128)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=TARGETS)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plain", nargs="+", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.plain:
        return plain_loop(args.plain, args.device)
    met = []
    for name in [args.only] if args.only else TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            met.append(measure(name, args.count, args.seed, args.device, Path(folder)))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
