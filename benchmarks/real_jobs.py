"""`dtfuzz check -- COMMAND` on real jobs, healthy and with a 2% fault in `tanh`.

It uses a GPU, with one rank, if there is one. It also times a long job with and without `check`.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.campaigns import command
from benchmarks.figures import report
from benchmarks.model_faults import FAULTS

FOLDER = Path(__file__).parent / "jobs"
PYTHON = sys.executable
RANKS = 1 if torch.cuda.is_available() else 2
TORCHRUN = [PYTHON, "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
TORCHRUN += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
TRAINER = "--torch_compile --max_steps 4 --learning_rate 3e-4 --save_strategy no --report_to none"
JOBS = {
    "trainer": [PYTHON, "fine_tune.py", *TRAINER.split(), "--output_dir", "{scratch}"],
    "lightning": [PYTHON, "lightning_fit.py"],
    "ddp": [*TORCHRUN, "ranks.py", "ddp"],
    "fsdp2": [*TORCHRUN, "ranks.py", "fsdp2"],
    "dtensor": [*TORCHRUN, "ranks.py", "tp"],
    "module": [PYTHON, "-m", "compiled_optimizer"],
    "xdist": [PYTHON, "-m", "pytest", "-n2", "-c", os.devnull, "--rootdir=.", "suite.py"],
    "fp8": [PYTHON, "fp8.py"],
    "jagged": [PYTHON, "jagged.py"],
    "flex": [PYTHON, "flex.py"],
}
if torch.cuda.is_available():
    JOBS |= {name: [PYTHON, "gpu_only.py", name] for name in ("cuda-graphs", "full-gpu")}
LONG = "long"


def is_right(name, is_faulty):
    """Healthy, it must exit 0. With the fault it must exit 1, and name the op."""
    with tempfile.TemporaryDirectory() as scratch:
        setup = Path(scratch, "fault.py")
        setup.write_text(FAULTS["tanh"].setup)
        flags = ["--setup", setup] if is_faulty else []
        job = [word.format(scratch=scratch) for word in JOBS[name]]
        started = time.monotonic()
        done = subprocess.run(
            command("check", "--no-reduce", "--json", *flags, "--", *job),
            cwd=FOLDER,
            env=os.environ | {"PYTEST_ADDOPTS": "-p no:cacheprovider"},
            capture_output=True,
            text=True,
        )
    results = json.loads(done.stdout or "[]")
    ops = {result["op"] for result in results if result["verdict"] == "bug"}
    right = (done.returncode, ops) == ((1, {"tanh"}) if is_faulty else (0, set()))
    graphs = len({result["graph"] for result in results if result["graph"]})
    print(
        f"{name:10} {'faulty ' if is_faulty else 'healthy'} {'right' if right else 'WRONG'}  "
        f"exit {done.returncode}, {graphs} graphs, {len(results)} calls, "
        f"ops {sorted(map(str, ops))}, {time.monotonic() - started:.0f} s",
        flush=True,
    )
    if not right:
        failed = (r for r in results if r["verdict"] in ("bug", "unjudged"))
        print(*{f"  {r['graph']}: {r['op']}: {r['reason']}" for r in failed}, sep="\n")
        print(done.stderr[-5000:], flush=True)
    return right


def long_run(prefix):
    """The digest of its weights, and its wall and CPU seconds. It compiles with empty caches."""
    with tempfile.TemporaryDirectory() as scratch:
        digest = Path(scratch, "digest")
        started, before = time.monotonic(), resource.getrusage(resource.RUSAGE_CHILDREN)
        caches = {"TORCHINDUCTOR_CACHE_DIR": scratch, "TRITON_CACHE_DIR": f"{scratch}/triton"}
        job = [*prefix, PYTHON, "long_run.py", digest]
        subprocess.run(job, cwd=FOLDER, env=os.environ | caches, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        print(f"{time.monotonic() - started:.0f} s, {cpu:.0f} CPU-seconds", flush=True)
        return digest.read_text(), time.monotonic() - started, cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS, LONG], help="only these")
    parser.add_argument("--workers", type=int, default=1, help="jobs to run at once")
    args = parser.parse_args()
    runs = [(name, faulty) for name in args.jobs if name != LONG for faulty in (False, True)]
    with ThreadPoolExecutor(args.workers) as pool:
        right = list(pool.map(lambda run: is_right(*run), runs))
    figures = {"healthy jobs passed": sum(right[::2]), "faults named": sum(right[1::2])}
    if LONG in args.jobs:
        plain, checked = long_run([]), long_run(command("check", "--"))
        figures["weights equal"] = int(plain[0] == checked[0])
        figures["time against plain"] = checked[1] / plain[1]
        figures["CPU time against plain"] = checked[2] / plain[2]
    return report(figures)


if __name__ == "__main__":
    sys.exit(main())
