"""Judge files, each in a child process of its own, and rule on the ones that die or hang."""

from __future__ import annotations

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dtfuzz.capture import files
from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.checking.filing import Filer
from dtfuzz.checking.result import Activity, CheckRequest, CheckResult, Leads, Phase, Suspect
from dtfuzz.errors import UserError
from dtfuzz.results.finding import Setup
from dtfuzz.results.verdict import Judgement, Kind, bug, unjudged
from dtfuzz.sandbox.child import FAULTS, START_TIMEOUT, Child, Gone

# Compiled code that is running when time is up has hung only if it has had this long.
HANG_SECONDS = 3.0
HANG_FACTOR = 20  # times what eager took
PROGRESS_EVERY = 10.0  # seconds
_LeadsByCall = dict[int | None, Leads]


def check_files(
    paths: Sequence[Path],
    targets: Sequence[str],
    setup: Setup | None,
    timeout: float,
    workers: int,
    show_progress: Callable[[str], None] = lambda line: None,
    filer: Filer | None = None,
) -> Generator[list[CheckResult], None, None]:
    """The verdicts by file and target, in order. Raises UserError for a bad target or setup."""
    sources = [_read(path) for path in paths]
    needs_targets = bool(targets) or any(isinstance(s, UserFile) and s.is_case for s in sources)
    supervisor = _Supervisor(timeout, show_progress)
    if setup or needs_targets:
        targets = supervisor.survey(setup, tuple(targets) if needs_targets else None)
    jobs = [
        (path, source, CheckRequest(setup, target, reduces=filer is not None))
        for path, source in zip(paths, sources, strict=True)
        for target in (targets if isinstance(source, UserFile) and source.is_case else [None])
    ]
    pool = ThreadPoolExecutor(workers)
    try:
        for results, leads in pool.map(lambda job: supervisor.check(*job), jobs):
            yield list(map(_as_named, _filed(results, leads, filer))) if filer else results
    finally:
        supervisor.stop()
        pool.shutdown(cancel_futures=True)


def _filed(results: list[CheckResult], leads: _LeadsByCall, filer: Filer) -> list[CheckResult]:
    """A bug that several calls show is reduced once."""
    done: dict[object, CheckResult] = {}

    def filed(result: CheckResult) -> CheckResult:
        key = result.target, result.kind, result.op, result.source
        if result.is_bug and key not in done and result.call in leads:
            done[key] = filer.file(result, leads[result.call])
        if not result.is_bug or key not in done:
            return result
        own = {name: getattr(result, name) for name in ("call", "reason", "where", "evidence")}
        return replace(done[key], **own)

    return list(map(filed, results))


def _read(path: Path) -> UserFile | BadFile:
    try:
        return files.read(path)
    except BadFile as error:
        return error


@dataclass
class _Transcript:
    """What one child has said."""

    results: dict[int | None, CheckResult] = field(default_factory=dict)
    leads: _LeadsByCall = field(default_factory=dict)
    suspect: Suspect = field(default_factory=Suspect)
    progress: Activity = field(default_factory=lambda: Activity(Phase.FILE))
    since: float = field(default_factory=time.monotonic)
    eager_seconds: float = 0.0

    def hear(self, message: object) -> None:
        if isinstance(message, CheckResult):
            self.results[message.call] = message
        elif isinstance(message, Leads):
            self.leads[self.progress.call] = message
        elif isinstance(message, Suspect):
            self.suspect = message
        elif isinstance(message, Activity):
            now = time.monotonic()
            if self.progress.stage is Phase.EAGER:
                self.eager_seconds = max(self.eager_seconds, now - self.since)
            self.progress, self.since = message, now

    @property
    def doing(self) -> str:
        return " ".join(filter(None, [self.progress.stage.value, self.progress.detail]))

    @property
    def hung_at(self) -> float:
        if self.progress.stage is not Phase.RUNNING:
            return float("inf")
        return self.since + max(HANG_SECONDS, HANG_FACTOR * self.eager_seconds)


class _Supervisor:
    def __init__(self, timeout: float, show_progress: Callable[[str], None]) -> None:
        self._timeout, self._show_progress = timeout, show_progress
        self._children: set[Child] = set()
        self._stopped = threading.Event()

    def stop(self) -> None:
        self._stopped.set()
        for child in list(self._children):
            child.kill()

    def survey(self, setup: Setup | None, targets: tuple[str, ...] | None) -> tuple[str, ...]:
        with self._child("survey", setup, targets) as child:
            culprit = f"--setup {setup.name}" if setup else "starting torch"
            try:
                answer: tuple[str, ...] | UserError = child.receive(START_TIMEOUT)
            except Gone as gone:
                raise UserError(f"{culprit} ended the process: {gone}") from gone
            except TimeoutError as error:
                raise UserError(f"{culprit} took over {START_TIMEOUT:g} s") from error
        if isinstance(answer, UserError):
            raise answer
        return answer

    def check(
        self, path: Path, source: UserFile | BadFile, request: CheckRequest
    ) -> tuple[list[CheckResult], _LeadsByCall]:
        if isinstance(source, BadFile):
            return [replace(CheckResult.of(unjudged(str(source)), None, None), file=str(path))], {}
        story, ending = self._follow(source, request)
        results, progress = story.results, story.progress
        if ending is not None:
            earlier = results.get(progress.call)
            if ending.is_bug and not (earlier and earlier.is_bug):
                locate_crash, again = self._follow(source, replace(request, locate_crash=progress))
                story.leads |= locate_crash.leads
                if again is None or again.kind is ending.kind:
                    ending = replace(
                        ending, op=locate_crash.suspect.op, source=locate_crash.suspect.source
                    )
                results[progress.call] = CheckResult.of(ending, progress.target, progress.call)
            elif earlier is None:
                target = progress.target or request.target
                results[progress.call] = CheckResult.of(ending, target, progress.call)
            elif not source.is_case:
                cut_short = unjudged(
                    f"the script stops after call {progress.call}: {ending.reason}"
                )
                results.setdefault(None, CheckResult.of(cut_short, None, None))
        return [_as_named(replace(r, file=str(path))) for r in results.values()], story.leads

    def _follow(
        self, source: UserFile, request: CheckRequest
    ) -> tuple[_Transcript, Judgement | None]:
        """What a child said, and the verdict on its end unless that was the proper one."""
        with (
            tempfile.TemporaryDirectory(
                prefix="dtfuzz-check-", ignore_cleanup_errors=True
            ) as scratch,
            self._child("check", source, request, scratch) as child,
        ):
            story, start = _Transcript(), time.monotonic()
            deadline, next_line = start + self._timeout, start + PROGRESS_EVERY
            try:
                while True:
                    limit = min(deadline, story.hung_at) if request.locate_crash else deadline
                    if (now := time.monotonic()) >= limit:
                        raise TimeoutError
                    if now >= next_line:
                        call = f", call {story.progress.call}" if story.progress.call else ""
                        name = Path(source.path).name
                        self._show_progress(f"{name}{call}: {now - start:.0f} s, {story.doing}")
                        next_line = now + PROGRESS_EVERY
                    with contextlib.suppress(TimeoutError):
                        if (message := child.receive(min(limit, next_line) - now)) is None:
                            return story, None
                        story.hear(message)
            except Gone as gone:
                reason = f"{gone} {story.progress.stage.value}"
                is_compilers = story.progress.stage in (Phase.COMPILING, Phase.RUNNING)
                if is_compilers and -gone.code in FAULTS:
                    return story, bug(Kind.CRASH, reason)
                return story, unjudged(f"the process ended: {reason}")
            except TimeoutError:
                if (now := time.monotonic()) >= story.hung_at:
                    reason = f"compiled code was still running after {now - story.since:.0f} s"
                    return story, bug(Kind.TIMEOUT, reason)
                reason = f"the --timeout of {self._timeout:g} s ran out {story.doing}"
                so_far = "; everything before that was right" if story.progress.detail else ""
                return story, unjudged(reason + so_far)

    @contextlib.contextmanager
    def _child(self, entry: str, *args: Any) -> Iterator[Child]:
        with contextlib.closing(Child(f"dtfuzz.checking.runner:{entry}", *args)) as child:
            self._children.add(child)
            try:
                if self._stopped.is_set():
                    child.kill()
                yield child
            finally:
                self._children.discard(child)


def _as_named(result: CheckResult) -> CheckResult:
    """With the file called what the user called it."""
    file, colon, line = (result.source or "").rpartition(":")
    is_own = result.file is not None and file == os.path.abspath(result.file)
    return replace(result, source=f"{result.file}{colon}{line}") if is_own else result
