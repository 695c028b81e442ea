"""How fast a campaign judges programs: against a plain loop, in all, and as workers are added."""

import argparse
import contextlib
import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import psutil

from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import case_file
from dtfuzz.results.cell import Table

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command, cpu_seconds, dtfuzz
from benchmarks.figures import report

NARROWINGS = {"forward": {"programs": ["ops"], "modes": ["forward"]}, "mix": {}}


def plain_loop(files, device):
    """What one would write without dtfuzz: compile, run one input set, assert_close."""
    import torch

    def tensors(values):
        values = values if isinstance(values, tuple | list) else [values]
        return [value for value in values if isinstance(value, torch.Tensor)]

    def observe(fn, args):
        leaves = [tensor for tensor in tensors(args) if tensor.requires_grad]
        outputs = fn(*args)
        roots = [tensor for tensor in tensors(outputs) if tensor.requires_grad]
        if not (leaves and roots):
            return outputs, args
        ones = [torch.ones_like(root) for root in roots]
        return outputs, args, torch.autograd.grad(roots, leaves, ones, materialize_grads=True)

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
                    observe(compiled, args)
                expected = observe(case["fn"], case["make_inputs"](device))
                taken.append(path)
                actual = observe(compiled, case["make_inputs"](device))
            torch.testing.assert_close(actual, expected, equal_nan=True)

    torch.set_num_threads(1)
    torch.compile(lambda x: x + 1)(torch.ones(32, device=device))
    before, taken = cpu_seconds(), []
    for path in files:
        check(path)
    # A campaign draws again where a GPU's eager refuses, and replaces a context that is poisoned.
    print(len(files if device == "cpu" else taken), cpu_seconds() - before, sep="\n")


def programs(count, seed, device, **narrowing):
    """Those of a blind campaign. Their sizes and settings depend on the device."""
    import torch

    from dtfuzz.generate.orders import blind_case

    torch.set_num_threads(1)
    scope = replace(make_scope(**narrowing), devices=(device,))
    return list(filter(None, (blind_case(seed, index, scope) for index in range(count))))


def cells(count, device):
    """An even sample of the sweep's first level."""
    from dtfuzz.generate.sweep import listing
    from dtfuzz.sandbox.member import Member

    packs = listing.packs(tuple(Table), 1, make_scope(), for_gpu=device != "cpu")
    every = [cell for pack in packs for cell in pack]
    return [Member.of(every[n * len(every) // count], False).program for n in range(count)]


def plain_seconds(some, device, folder):
    """What the loop takes for one of these programs."""
    folder.mkdir()
    files = []
    for n, program in enumerate(some):
        files.append(folder / f"case_{n}.py")
        files[-1].write_text(case_file(program))
    # Builds stay in this process's children, where they are counted, and no kernel is cached.
    environ = {"TORCHINDUCTOR_COMPILE_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": str(folder / "c")}
    words = [sys.executable, __file__, "plain", device, *files]
    done = subprocess.run(words, env=os.environ | environ, capture_output=True, check=True)
    count, seconds = map(float, done.stdout.splitlines()[-2:])
    print(f"the loop took {count:.0f} of {len(files)} in {seconds:.1f} CPU-s", flush=True)
    return seconds / count


def times_a_plain_loop(name, count, seed, device, folder):
    plain = plain_seconds(programs(count, seed, device, **NARROWINGS[name]), device, folder)
    flags = ["--seed", seed, *(f"--{key}={word}" for key, (word,) in NARROWINGS[name].items())]
    campaign = ["--graphs", count, "--workers", 1, "--target", device, "--db", folder / "bench.db"]
    warm = ["--graphs", 9, "--workers", 1, "--target", device, "--db", folder / "warm.db"]
    dtfuzz("run", "--no-seeds", "--skip-ops", "division", "--seed", seed + 1, *warm)  # C++ headers
    run = dtfuzz("run", "--blind", "--no-seeds", "--no-reduce", *campaign, *flags)
    ours = (run["cpu_seconds"]["fuzz"] + run["cpu_seconds"]["coordinate"]) / run["graphs"]
    print(
        f"{name}, {count} graphs: plain {plain:.2f} CPU-s a graph (1 input set), "
        f"dtfuzz {ours:.2f} ({run['input_sets'] / run['graphs']:.0f} input sets)",
        flush=True,
    )
    return plain / ours


def loop(args, folder):
    """CPU-seconds a graph, against a warm torch.compile loop on the same graphs.

    Child processes are counted. Start-up and reduction are left out on both sides.
    """
    return {
        f"times a plain loop, {name}": times_a_plain_loop(
            name, args.count, args.seed, args.device, folder / name
        )
        for name in ([args.only] if args.only else NARROWINGS)
    }


def campaign(args, folder):
    """A default campaign, beside a plain loop on a sample of its cells and one on its programs.

    Cells and programs are each charged for their own judging. The last figure is what the loops
    would take for all of both, against all the campaign's CPU time, start-up and filing included.
    """
    flags = ["--target", args.device, "--seed", args.seed, "--db", args.db or folder / "store.db"]
    flags += ["--time", args.time, "--workers", args.workers]
    with ThreadPoolExecutor() as threads:
        running = threads.submit(dtfuzz, "run", "--no-seeds", *flags)
        samples = {
            "cells": cells(4 * args.count, args.device),
            "graphs": programs(args.count, args.seed, args.device),
        }
        loops = {
            name: threads.submit(plain_seconds, some, args.device, folder / name)
            for name, some in samples.items()
        }
        print("the campaign:", run := running.result(), flush=True)
    plain, spent = {name: loop.result() for name, loop in loops.items()}, run["cpu_seconds"]
    whole = sum(plain[name] * run[name] for name in plain)
    return {
        "times a plain loop, cells": plain["cells"] * run["cells"] / spent["sweep"],
        "times a plain loop, programs": plain["graphs"] * run["graphs"] / spent["fuzz"],
        "times a plain loop, with filing": whole / sum(spent.values()),
    }


def rate(args, folder):
    """Forward graphs judged each second on all the machine's cores, start-up included."""
    db, started = folder / "rate.db", time.monotonic()
    flags = ["--target", args.device, "--modes", "forward", "--seed", args.seed, "--db", db]
    run = dtfuzz("run", "--no-reduce", "--no-sweep", "--time", args.time, *flags)
    seconds = time.monotonic() - started
    unjudged = dtfuzz("status", "--db", db)["verdicts"].get("unjudged", 0)
    return {
        "programs judged a second": (run["graphs"] - unjudged) / seconds,
        "CPU-seconds a program": run["cpu_seconds"]["fuzz"] / run["graphs"],
    }


def watched_campaign(db, *flags):
    """Its graphs a second, when its first finding showed, and the peak of its processes' memory."""
    words = command("run", "--json", "--db", db, *flags)
    started, found, peak = time.monotonic(), [], 0
    run = psutil.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    news = (time.monotonic() - started for line in run.stderr if line.startswith("new "))
    threading.Thread(target=lambda: found.extend(news), daemon=True).start()
    while run.poll() is None:
        time.sleep(1)
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(p.memory_full_info().pss for p in run.children(recursive=True)))
    graphs = json.load(run.stdout)["graphs"]
    return graphs / (time.monotonic() - started), min(found, default=math.inf), peak


def scaling(args, folder):
    """With warm caches: the time to a first finding, a worker's memory, and 2 workers against 1."""

    def watched(name, workers, *flags):
        common = "--workers", workers, "--seed", args.seed, "--target", args.device
        return watched_campaign(folder / f"{name}.db", *common, *flags)

    watched("warm", 1, "--graphs", 1, "--no-seeds")
    _, first, peak = watched("default", 1, "--time", "70s")
    fuzzing = "--blind", "--no-seeds", "--no-reduce"
    one, two = (watched(n, n, "--graphs", args.count * n, *fuzzing)[0] for n in (1, 2))
    return {
        "seconds to a first finding": first,
        "GB a worker": peak / 2**30,
        "graphs a second, one worker": one,
        "two workers against one": two / one,
    }


def main():
    if sys.argv[1:2] == ["plain"]:  # the child process of `loop`
        return plain_loop(sys.argv[3:], sys.argv[2])
    parser = argparse.ArgumentParser(description=__doc__)
    measures = parser.add_subparsers(required=True)
    for measure in (loop, campaign, rate, scaling):
        one = measures.add_parser(measure.__name__, help=measure.__doc__.splitlines()[0])
        one.set_defaults(measure=measure)
        one.add_argument("--seed", type=int, default=1)
        one.add_argument("--device", default="cpu")
    measures.choices["loop"].add_argument("--count", type=int, default=128)
    measures.choices["loop"].add_argument("--only", choices=NARROWINGS)
    measures.choices["campaign"].add_argument("--time", default="8m")
    measures.choices["campaign"].add_argument("--workers", type=int, default=os.cpu_count() - 2)
    measures.choices["campaign"].add_argument("--count", type=int, default=120, help="programs")
    measures.choices["campaign"].add_argument("--db", type=Path, help="keep the store here")
    measures.choices["rate"].add_argument("--time", default="3m")
    measures.choices["scaling"].add_argument("--count", type=int, default=192, help="a worker")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        return report(args.measure(args, Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
