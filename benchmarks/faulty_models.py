"""`dtfuzz check` on bf16 models under a compiler with one planted fault, for twelve faults.

Each must be a bug, with the right op and a short reproducer that fails only under the fault.
`buried-division` is a real bug of torch 2.13 inside an AOTInductor model, which must come back as
one op. `--minifier` gives the faulty models to torch's own accuracy minifier instead.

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

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report
from benchmarks.model_faults import FAULTS

MOST_OPS = 5
REAL_BUG = "buried-division"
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
REAL_SCRIPT = """\
import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bucket = torch.tensor(3)
        self.table = nn.Embedding(16, 32)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(32, 4, 64, 0.0, batch_first=True) for _ in range(2))
        )

    def forward(self, offsets):
        rows = torch.floor_divide(offsets - 7, self.bucket) % 16
        return self.layers(self.table(rows)).softmax(-1)


offsets = torch.arange(24).view(2, 12)
exported = torch.export.export(Model().eval(), (offsets,))
torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(exported))(offsets)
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


def real_bug(folder, limit):
    (folder / "model.py").write_text(REAL_SCRIPT)
    flags, start = ["--out", "out", "--json", "--timeout", f"{2 * limit}s"], time.monotonic()
    done = python("-m", "dtfuzz", "check", "model.py", *flags, folder=folder)
    seconds, result = time.monotonic() - start, json.loads(done.stdout)[0]
    said = f"{result['verdict']}, {result['op']}, {result['culprit']}"
    if not result["reproducer"]:
        return False, seconds, f"{said}: {result['reason']} {result['remarks']}"
    path = folder / result["reproducer"]
    ops, code = ops_in(path), python(path, folder=folder).returncode
    return (ops, code) == (1, 1), seconds, f"{said}; {ops} ops, exits {code}"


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
    parser.add_argument("names", nargs="*", default=[*FAULTS, REAL_BUG])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--limit", type=int, default=600, help="seconds for each fault")
    parser.add_argument("--minifier", action="store_true")
    options = parser.parse_args()
    names = [name for name in options.names if name != REAL_BUG or not options.minifier]

    def planted_fault(fault, folder):
        here = str(Path(__file__).resolve().parent)
        script = SCRIPT.format(folder=here, fault=fault, device=options.device)
        (folder / "model.py").write_text(script)
        return (by_minifier if options.minifier else by_dtfuzz)(fault, folder, options.limit)

    def attempt(name):
        with tempfile.TemporaryDirectory() as folder:
            if name == REAL_BUG:
                is_found, seconds, said = real_bug(Path(folder), options.limit)
            else:
                is_found, seconds, said = planted_fault(FAULTS[name], Path(folder))
        print(
            f"{name:20} {'found' if is_found else 'MISSED':6} {seconds:4.0f} s  {said}", flush=True
        )
        return is_found

    with ThreadPoolExecutor(options.jobs) as pool:
        found = sum(pool.map(attempt, names))
    if options.minifier:
        return report({"faults that the minifier found": found})
    return report({"faults found": found, "faults missed": len(names) - found})


if __name__ == "__main__":
    sys.exit(main())
