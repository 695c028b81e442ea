"""`dtfuzz check` on bf16 models under a compiler with one planted fault, for twelve faults.

Each must be a bug, with the right op and a short reproducer that fails only under the fault.
`--minifier` gives the same models to torch's own accuracy minifier instead.

python benchmarks/faulty_models.py [--device cuda] [--jobs N] [--minifier] [FAULT ...]
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from model_faults import FAULTS

NEEDED, MOST_OPS = 11, 5
SCRIPT = """\
import sys

import torch

sys.path.insert(0, {folder!r})
from architectures import build

model, inputs = build({fault.model!r}, 2, {device!r}, torch.bfloat16)
with torch.set_grad_enabled({fault.trains}):
    loss = torch.compile(model.train({fault.trains}))(**inputs)["loss"]
    if {fault.trains}:
        loss.backward()
"""


def python(*arguments, folder, limit=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    settings = {"cwd": folder, "env": os.environ | variables, "timeout": limit}
    return subprocess.run(command, capture_output=True, text=True, **settings)


def with_fault(fault, path, folder):
    planted = folder / f"planted_{path.name}"
    planted.write_text(
        f"{fault.setup}\nimport runpy\nrunpy.run_path({str(path)!r}, {{}}, '__main__')"
    )
    return planted


def ops_in(reproducer):
    body = reproducer.read_text().partition("def make_inputs")[0].rpartition("def f")[2]
    return len(re.findall(r"^ +[\w(][\w, )]* = ", body, re.M))


def by_dtfuzz(fault, folder, limit):
    (folder / "fault.py").write_text(fault.setup)
    flags = ["--setup", "fault.py", "--out", "out", "--json", "--timeout", f"{limit}s"]
    start = time.monotonic()
    done = python("-m", "dtfuzz", "check", "model.py", *flags, folder=folder)
    seconds, result = time.monotonic() - start, json.loads(done.stdout)[0]
    said = f"{result['verdict']}, {result['op']} in {result['module']}, {result['culprit']}"
    if result["op"] not in fault.ops or not result["reproducer"]:
        return (
            False,
            seconds,
            f"{said}: {result['reason']} {result['remarks']} {done.stderr[-2000:]}",
        )
    path = folder / result["reproducer"]
    ops = ops_in(path)
    codes = [
        python(file, folder=folder, TORCHINDUCTOR_FX_GRAPH_CACHE="0").returncode
        for file in (with_fault(fault, path, folder), path)
    ]
    return ops <= MOST_OPS and codes == [1, 0], seconds, f"{said}; {ops} ops, exits {codes}"


def by_minifier(fault, folder, limit):
    """It succeeds if it ends in a graph that is as short, whether or not the op is in it."""
    uncached = {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    wanted = {"TORCHDYNAMO_REPRO_AFTER": "aot", "TORCHDYNAMO_REPRO_LEVEL": "4"}
    start = time.monotonic()
    try:
        script = with_fault(fault, folder / "model.py", folder)
        done = python(script, folder=folder, limit=limit, **uncached, **wanted)
        launchers = list(folder.glob("torch_compile_debug/**/minifier_launcher.py"))
        if not launchers:
            said = "saw no fault" if done.returncode == 0 else done.stderr.splitlines()[-1]
            return False, time.monotonic() - start, said
        left = limit - (time.monotonic() - start)
        # In one process, since those that it would start for each try lack the planted fault.
        command = with_fault(fault, launchers[0], folder), "minify", "--no-isolate"
        python(*command, folder=folder, limit=left, **uncached)
    except subprocess.TimeoutExpired:
        return False, limit, "ran out of time"
    seconds, found = time.monotonic() - start, folder / "repro.py"
    if not found.exists():
        return False, seconds, "saw the fault, but wrote no reproducer"
    ops = re.findall(r"= torch\.ops\.\w+\.(\w+)", found.read_text())
    return len(ops) <= MOST_OPS, seconds, f"{len(ops)} ops: {' '.join(ops[:8])}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(FAULTS))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=int, default=600, help="seconds for each fault")
    parser.add_argument("--minifier", action="store_true")
    options = parser.parse_args()

    def attempt(name):
        fault, here = FAULTS[name], str(Path(__file__).resolve().parent)
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            script = SCRIPT.format(folder=here, fault=fault, device=options.device)
            (folder / "model.py").write_text(script)
            tool = by_minifier if options.minifier else by_dtfuzz
            is_found, seconds, said = tool(fault, folder, options.limit)
        print(
            f"{name:20} {'found' if is_found else 'MISSED':6} {seconds:4.0f} s  {said}", flush=True
        )
        return is_found

    with ThreadPoolExecutor(options.jobs) as pool:
        found = sum(pool.map(attempt, options.names))
    print(f"{found} of {len(options.names)} faults came back as a reproducer")
    return 0 if options.minifier or found >= min(NEEDED, len(options.names)) else 1


if __name__ == "__main__":
    sys.exit(main())
