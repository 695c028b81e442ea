"""What the benchmarks share: running campaigns, reading their stores, and replaying their cases."""

import json
import os
import subprocess
import sys
from contextlib import closing, contextmanager

from dtfuzz.findings.attempts import replay_of
from dtfuzz.program.scope import make_scope
from dtfuzz.results.finding import Setup
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store import connection, findings
from dtfuzz.workers.worker import Worker

BATCH = 32  # programs in a job


def command(*arguments):
    return [sys.executable, "-m", "dtfuzz", *map(str, arguments)]


def dtfuzz(*arguments):
    """The JSON that a command prints. Its progress and errors go to stderr."""
    return json.loads(subprocess.check_output(command(*arguments, "--json")))


def cpu_seconds():
    """Of this process, and of its children that have ended."""
    return sum(os.times()[:4])


@contextmanager
def worker(setup=None, target="cpu", programs=()):
    """A started worker. `setup` is the text of a --setup file."""
    planted = Setup("faults.py", setup) if setup else None
    config = WorkerConfig((target,), make_scope(programs=programs), setup=planted, coverage=False)
    with closing(Worker(config, 0)) as started:
        started.start()
        yield started


def replays(on, cases, target="cpu", **options):
    """Whether each case fails or passes on a worker. `options` are those of `Worker.ask`."""
    outcomes = on.ask(target, [case.program for case in cases], **options) if cases else []
    return [replay_of(case, outcome) for case, outcome in zip(cases, outcomes, strict=True)]


def cases_by_finding(path):
    with connection.reading(path) as db:
        loaded = (findings.load_finding(db, summary.id) for summary in findings.list_findings(db))
        return {f.summary.id: [variant.case for variant in f.variants] for f in loaded}
