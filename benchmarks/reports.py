"""Does everything that is handed out for a finding show its bug, on one thread and on many?

For each CPU finding of a store that needs no --setup, it runs the draft's script, `ID.py`, the
Inductor test and the pytest test. A script that fails before it reaches the bug does not count.
"""

import argparse
import os
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
import unittest
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # no pool survives a fork
import torch

from dtfuzz.recheck.drafts import tried
from dtfuzz.report import reproducer, suites, witness
from dtfuzz.report.draft import draft
from dtfuzz.report.harness import needs
from dtfuzz.report.runner import PRESENT, TIMEOUT
from dtfuzz.results.verdict import Kind
from dtfuzz.sandbox.replay import Replayer
from dtfuzz.store import findings
from dtfuzz.store.connection import reading

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.figures import report

SHOWN, MISSED = 0, 3


def shows(job, finding, threads, log):
    """Whether `job` returns true in a fork, or dies there as the finding says that it will."""
    if not (child := os.fork()):
        try:
            with log.open("w") as file:
                for stream in (1, 2):
                    os.dup2(file.fileno(), stream)
            signal.alarm(2 * TIMEOUT)
            torch.set_num_threads(threads)
            os._exit(SHOWN if job() else MISSED)
        except BaseException:
            traceback.print_exc()
            os._exit(MISSED)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code == SHOWN or (code < 0 and finding.summary.kind in (Kind.CRASH, Kind.TIMEOUT))


def draft_fails(path, clean_lines):
    try:
        runpy.run_path(str(path), run_name="__main__")
    except Exception as error:
        traceback.print_exc()
        frames = traceback.extract_tb(error.__traceback__)
        return next(f.lineno for f in frames if f.filename == str(path)) > clean_lines
    return False


def script_fails(path):
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        return stop.code == PRESENT
    return False


def method_fails(path, finding):
    tests, result = runpy.run_path(str(path))["DtfuzzFindingTests"], unittest.TestResult()
    tests(next(name for name in vars(tests) if name.endswith(finding.summary.id))).run(result)
    print(*(text for _, text in result.failures + result.errors), flush=True)
    return result.failures or (result.errors and finding.summary.kind in witness.RAISES)


def failed_under_pytest(path, threads):
    command = [sys.executable, "-m", "pytest", "-v", "--tb=no", "-p", "no:cacheprovider", path.name]
    environ = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=path.parent, env=environ, capture_output=True, text=True)
    return set(re.findall(r"test_finding\[(\w+)\] FAILED", done.stdout))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db", type=Path)
    parser.add_argument("--out", type=Path, help="where the files and logs go, to be kept")
    arguments = parser.parse_args()
    with reading(arguments.db) as store:
        listed = [findings.load_finding(store, s.id) for s in findings.list_findings(store)]
    found = [f for f in listed if f.summary.target.endswith("cpu") and not needs(f.environment)]
    with tempfile.TemporaryDirectory() as scratch, Replayer() as replayer:
        folder = (arguments.out or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        missed, with_fp64 = measure(found, folder, replayer)
    print(f"{len(found)} of {len(listed)} findings tried; {with_fp64} drafts assert against fp64")
    return report({"findings not shown": len(missed)}, [sys.argv[0]]) or int(not found)


def measure(found, folder, replayer):
    # Exported as fixed, a test is not skipped, and fails in the open.
    fixed = [replace(f, summary=replace(f.summary, status=findings.Status.FIXED)) for f in found]
    methods, tests = folder / "test_inductor_findings.py", folder / "test_findings.py"
    methods.write_text(suites.inductor_suite(fixed))
    tests.write_text(suites.pytest_suite(fixed))
    for finding in found:
        (folder / f"{finding.summary.id}.py").write_text(reproducer.render_finding(finding))
    counts = sorted({1, max(torch.get_num_threads(), 2)})
    red = {threads: failed_under_pytest(tests, threads) for threads in counts}
    torch.set_num_threads(1)
    torch.compile(lambda x: x.cos())(torch.ones(2))
    torch.compiler.reset()
    missed, with_fp64 = [], 0
    for finding in found:
        name, ran = finding.summary.id, tried(finding, replayer.run)
        (folder / f"{name}.md").write_text(draft(finding, None, ran))
        (path := folder / f"draft_{name}.py").write_text(ran.script.text)
        with_fp64 += "fp64_ref" in ran.script.ending
        jobs = {
            "draft": partial(draft_fails, path, ran.script.start.count("\n")),
            "script": partial(script_fails, folder / f"{name}.py"),
            "inductor": partial(method_fails, methods, finding),
        }
        misses = [f"pytest/{threads}" for threads in counts if name not in red[threads]] + [
            f"{form}/{threads}"
            for form, job in jobs.items()
            for threads in counts
            if not shows(job, finding, threads, folder / f"{name}.{form}.{threads}.log")
        ]
        missed += [name] * bool(misses)
        outcome = f"MISSED by {' '.join(misses)}" if misses else "shown"
        print(f"{name} {finding.summary.kind}: {outcome}  {ran.doubt:.100}", flush=True)
    return missed, with_fp64


if __name__ == "__main__":
    sys.exit(main())
