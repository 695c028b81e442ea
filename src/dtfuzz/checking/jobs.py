"""Run any command, and gather what dtfuzz says in each Python process that the command starts."""

from __future__ import annotations

import contextlib
import os
import pickle
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from dtfuzz.checking.filing import Filer
from dtfuzz.checking.result import REQUEST_FILE, CheckResult, Harvest, JobRequest, Leads, Phase
from dtfuzz.checking.supervisor import Transcript, filed, survey
from dtfuzz.errors import UserError
from dtfuzz.results.finding import Setup
from dtfuzz.results.verdict import Judgement, Kind, bug, unjudged
from dtfuzz.sandbox.child import Supervisor, describe_exit, is_fault

_PACKAGE = Path(__file__).parents[1]
_STARTER = _PACKAGE / "targets" / "private" / "sitecustomize.py"
_GRACE_SECONDS = 5  # between asking a job's processes to end and killing them
_NOTHING_RAN = "no compiled graph ran in any Python process that it started"


@dataclass
class _Process:
    """What one process of the job has left."""

    messages: list[object]
    crashed: bool
    error: str | None  # why it could not be watched


def check_command(
    command: Sequence[str],
    setup: Setup | None,
    timeout: float | None,
    filer: Filer | None,
    keeps_stdout: bool,
) -> list[CheckResult]:
    """The verdict on each judged call, then one for each thing that went wrong with the command."""
    if setup:
        survey(Supervisor(), setup, None)
    request = JobRequest(setup, reduces=filer is not None)
    processes, problems = _run(command, request, timeout, keeps_stdout)
    results: list[CheckResult] = []
    leads: dict[int | None, Leads] = {}
    graphs: dict[tuple[int, str], str] = {}
    for n, story in enumerate(sorted(map(_story, processes), key=_first_rank)):
        # Each process has numbered its own calls and graphs.
        for result in story.results.values():
            if result.graph and (n, result.graph) not in graphs:
                graphs[n, result.graph] = f"{len(graphs) + 1}, {result.graph.partition(', ')[2]}"
            if result.call in story.leads:
                leads[len(results) + 1] = story.leads[result.call]
            graph = graphs.get((n, result.graph or ""))
            results.append(replace(result, call=len(results) + 1, graph=graph))
    problems = problems or ([] if results else [_NOTHING_RAN])
    results += (CheckResult.of(unjudged(problem), None, None) for problem in problems)
    results = [replace(result, file=shlex.join(command)) for result in results]
    return list(map(_from_here, filed(results, leads, filer) if filer else results))


def harvest_command(
    command: Sequence[str], timeout: float | None, keeps_stdout: bool
) -> tuple[list[Harvest], list[str]]:
    """The pieces of each graph, and what went wrong with the command. Nothing is compiled."""
    processes, problems = _run(command, JobRequest(None, harvests=True), timeout, keeps_stdout)
    found = [m for p in processes for m in p.messages if isinstance(m, Harvest)]
    return found, problems or ([] if found else [_NOTHING_RAN])


def _from_here(result: CheckResult) -> CheckResult:
    """With the files that are below the working folder named from there."""
    here = os.path.join(os.getcwd(), "")
    graph = result.graph and result.graph.replace(f" at {here}", " at ", 1)
    return replace(result, graph=graph, source=result.source and result.source.removeprefix(here))


def _first_rank(story: Transcript) -> int:
    return next((result.rank or 0 for result in story.results.values()), 0)


def _story(process: _Process) -> Transcript:
    """Its verdicts, with one for the call in which it ended, if it did."""
    story = Transcript()
    for message in process.messages:
        story.hear(message)
    last = story.progress
    earlier = story.results.get(last.call)
    if last.call is not None and not (earlier and earlier.is_bug):
        ending: Judgement = unjudged(f"the process ended {last.stage.value}")
        if process.crashed and last.stage in (Phase.COMPILING, Phase.RUNNING):
            ending = bug(Kind.CRASH, f"the process crashed {last.stage.value}")
        story.results[last.call] = last.result(ending)
    return story


def _run(
    command: Sequence[str], request: JobRequest, timeout: float | None, keeps_stdout: bool
) -> tuple[list[_Process], list[str]]:
    """With what went wrong. If dtfuzz `keeps_stdout` for itself, the command's goes to stderr."""
    with tempfile.TemporaryDirectory(prefix="dtfuzz-job-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        shutil.copy(_STARTER, folder)
        (folder / REQUEST_FILE).write_bytes(pickle.dumps(request))
        path = os.pathsep.join(filter(None, [name, os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path, "DTFUZZ_IMPORT_PATH": str(_PACKAGE.parent)}
        environment.pop("PYTEST_CURRENT_TEST", None)  # only the job's own tests name its calls
        sys.stdout.flush()
        try:
            job = subprocess.Popen(command, env=environment, stdout=2 if keeps_stdout else None)
        except OSError as error:
            raise UserError(f"cannot run {command[0]}: {error.strerror}") from error
        failure = _wait(job, timeout)
        found = (file for kind in ("log", "error") for file in folder.glob(f"*.{kind}"))
        numbers = sorted({int(file.stem) for file in found})
        processes = {number: _read(folder / str(number)) for number in numbers}
    if job.pid in processes:
        processes[job.pid].crashed |= is_fault(job.returncode)
    errors = dict.fromkeys(process.error for process in processes.values() if process.error)
    unwatched = [f"one of its processes could not be watched: {error}" for error in errors]
    return list(processes.values()), [*unwatched, *filter(None, [failure])]


def _wait(job: subprocess.Popen[bytes], timeout: float | None) -> str | None:
    """How the command failed, if it did. Ctrl-C ends the command, and leaves its verdicts."""
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        code = job.wait(timeout)
    except subprocess.TimeoutExpired:
        return f"the --timeout of {timeout:g} s ran out"
    except KeyboardInterrupt:
        return "the command was interrupted"
    finally:
        signal.signal(signal.SIGTERM, usual)
        if job.poll() is None:
            _end(job)
    if code < 0:
        return f"the command was ended by {describe_exit(code)}"
    return f"the command exited with status {code}" if code else None


def _end(job: subprocess.Popen[bytes]) -> None:
    """A launcher puts its ranks in groups of their own, so each process is told by itself."""
    with contextlib.suppress(psutil.Error):
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        for number in (signal.SIGTERM, signal.SIGKILL):
            for process in family:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(number)
            family = psutil.wait_procs(family, _GRACE_SECONDS)[1]
    job.wait()


def _read(stem: Path) -> _Process:
    log, fault, error = (stem.with_suffix(suffix) for suffix in (".log", ".fault", ".error"))
    return _Process(
        list(_messages(log)) if log.exists() else [],
        crashed=fault.exists() and fault.stat().st_size > 0,
        error=error.read_text(encoding="utf-8") if error.exists() else None,
    )


def _messages(log: Path) -> Iterator[object]:
    """The last may be cut short, if its process was killed."""
    with log.open("rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)
