"""Campaigns that are killed, interrupted or run on a faulty machine."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from dtfuzz.store.connection import reading
from tests.campaign.live import CHEAP, PATIENCE, Campaign, descendants, survivors
from tests.cli.invoke import dtfuzz

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"
STOP_SECONDS = 10


def test_the_soak_in_short():
    """A worker and the coordinator are killed; the next run resumes and stops on SIGTERM."""
    flags = ["--time", "1s", "--kill-every", "1s", "--restarts", "1", "--workers", "1"]
    unbuilt = [flag.replace("cpu", "aot_eager:cpu") for flag in CHEAP]  # the next test kills g++
    done = subprocess.run(
        [sys.executable, SOAK, *flags, "--", *unbuilt], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 campaigns, 2 worker processes killed" in done.stdout


def test_a_killed_compiler_a_second_run_and_ctrl_c(tmp_path):
    def kill_the_compiler():
        for compiler in descendants(run.process.pid, "cc1plus"):
            with contextlib.suppress(psutil.Error):
                compiler.kill()
                return True
        return False

    with Campaign(tmp_path, *CHEAP, "--workers", 1, "--json") as run:
        run.until(run.workers)
        assert dtfuzz("run", "--db", run.db).refused("in use by another dtfuzz process")
        run.until(kill_the_compiler)
        run.until(lambda: any(worker.restarts for worker in run.workers()))
        started = descendants(run.process.pid)
        os.killpg(run.process.pid, signal.SIGINT)  # as a terminal sends it
        assert run.process.wait(STOP_SECONDS) == 0, run.err
    assert "Traceback" not in run.err
    assert json.loads(run.out)["graphs"] > 0
    assert not survivors(started)
    assert not list(run.scratch.iterdir())
    with reading(run.db) as db:
        filed = db.execute("SELECT hit FROM backlog UNION ALL SELECT details FROM cases").fetchall()
    assert "cc1plus" not in str(filed)


def test_a_broken_compiler_is_named_and_nothing_is_filed(tmp_path):
    compiler = tmp_path / "g++"
    compiler.write_text(
        '#!/bin/sh\ncase "$1" in --version|-v|-dump*) exec g++ "$@";; esac\n'
        'echo "a.cpp:1:1: error: this compiler is broken"; exit 1\n'
    )
    compiler.chmod(0o755)
    with Campaign(tmp_path, *CHEAP, "--workers", 1, env=os.environ | {"CXX": str(compiler)}) as run:
        assert run.process.wait(PATIENCE) == 2
    assert "is the C++ compiler working" in run.err.splitlines()[-1]
    assert "Traceback" not in run.err
    assert dtfuzz("status", "--db", run.db, "--json").json["backlog"] == 0
