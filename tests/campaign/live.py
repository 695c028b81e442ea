"""Run `dtfuzz run` as a process of its own, and watch it through its store."""

import contextlib
import subprocess
import sys
import time

import psutil

from dtfuzz.errors import UserError
from dtfuzz.store import progress
from dtfuzz.store.connection import reading

PATIENCE = 600  # seconds; only a hang should reach it, even on a busy machine
# Graphs that compile quickly, and in which torch has few bugs to reduce.
CHEAP = (
    "--no-seeds",
    "--programs",
    "ops",
    "--default-settings",
    "--modes",
    "forward",
    "--dtypes",
    "fp32",
    "--target",
    "cpu",
)


class Campaign:
    def __init__(self, folder, *arguments, env=None):
        self.db, self.scratch = folder / "dtfuzz.db", folder / "scratch"
        self._out, self._err = folder / "stdout", folder / "stderr"
        flags = ["--db", self.db, "--scratch", self.scratch, "--seed", 1, *arguments]
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dtfuzz", "run", *map(str, flags)],
                stdout=out,
                stderr=err,
                env=env,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def until(self, condition):
        """The condition's first true value, which must come while the campaign runs."""
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert self.process.poll() is None, self.err
            assert time.monotonic() < deadline, self.err
            time.sleep(0.2)
        return value

    def workers(self):
        try:
            with reading(self.db) as db:
                return progress.workers(db)
        except UserError:  # the store is still being made
            return []

    def graphs(self):
        return sum(worker.graphs for worker in self.workers())


def descendants(pid, name=""):
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [process] * process.name().startswith(name)
    return found


def survivors(processes, seconds=10):
    def is_alive(process):
        with contextlib.suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    deadline = time.monotonic() + seconds
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.2)
    return left
