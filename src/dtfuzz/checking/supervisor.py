"""Judge files, each in a child process of its own, and rule on the ones that die or hang."""

from __future__ import annotations

import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from dtfuzz.capture import files
from dtfuzz.capture.files import BadFile, UserFile
from dtfuzz.checking.filing import Filer
from dtfuzz.checking.result import Activity, CheckRequest, CheckResult, Leads, Phase, Suspect
from dtfuzz.errors import UserError
from dtfuzz.results.finding import Setup
from dtfuzz.results.verdict import Judgement, Kind, bug, unjudged
from dtfuzz.sandbox.child import START_TIMEOUT, Gone, Supervisor, is_fault

# Compiled code that is running when time is up has hung only if it has had this long.
HANG_SECONDS = 3.0
HANG_FACTOR = 20  # times what eager took
PROGRESS_EVERY = 10.0  # seconds
_RUNNER = "dtfuzz.checking.runner"
_OF_ONE_CALL = ("call", "graph", "rank", "test", "reason", "where", "evidence")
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
    supervisor = Supervisor()
    checker = _FileChecker(supervisor, timeout, show_progress)
    if setup or needs_targets:
        targets = survey(supervisor, setup, tuple(targets) if needs_targets else None)
    jobs = [
        (path, source, CheckRequest(setup, target, reduces=filer is not None))
        for path, source in zip(paths, sources, strict=True)
        for target in (targets if isinstance(source, UserFile) and source.is_case else [None])
    ]
    pool = ThreadPoolExecutor(workers)
    try:
        for results, leads in pool.map(lambda job: checker.check(*job), jobs):
            yield list(map(_as_named, filed(results, leads, filer))) if filer else results
    finally:
        supervisor.stop()
        pool.shutdown(cancel_futures=True)


def survey(
    supervisor: Supervisor, setup: Setup | None, targets: tuple[str, ...] | None
) -> tuple[str, ...]:
    """Try the setup file and the targets in a child, and return the targets' names."""
    culprit = f"--setup {setup.name}" if setup else "starting torch"
    with contextlib.closing(supervisor.start(f"{_RUNNER}:survey", setup, targets)) as child:
        try:
            answer: tuple[str, ...] | UserError = child.receive(START_TIMEOUT)
        except Gone as gone:
            raise UserError(f"{culprit} ended the process: {gone}") from gone
        except TimeoutError as error:
            raise UserError(f"{culprit} took over {START_TIMEOUT:g} s") from error
    if isinstance(answer, UserError):
        raise answer
    return answer


def filed(results: list[CheckResult], leads: _LeadsByCall, filer: Filer) -> list[CheckResult]:
    """The results with their bugs reduced. One that several calls show is reduced once."""
    done: dict[object, CheckResult] = {}

    def reduced(result: CheckResult) -> CheckResult:
        key = result.target, result.kind, result.op, result.source
        if result.is_bug and key not in done and result.call in leads:
            done[key] = filer.file(result, leads[result.call])
        if not result.is_bug or key not in done:
            return result
        return replace(done[key], **{name: getattr(result, name) for name in _OF_ONE_CALL})

    return list(map(reduced, results))


def _read(path: Path) -> UserFile | BadFile:
    try:
        return files.read(path)
    except BadFile as error:
        return error


@dataclass
class Transcript:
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

    def on_death(self, gone: Gone) -> Judgement:
        reason = f"{gone} {self.progress.stage.value}"
        if self.progress.stage in (Phase.COMPILING, Phase.RUNNING) and is_fault(gone.code):
            return bug(Kind.CRASH, reason)
        return unjudged(f"the process ended: {reason}")

    def on_timeout(self, timeout: float) -> Judgement:
        if (now := time.monotonic()) >= self.hung_at:
            reason = f"compiled code was still running after {now - self.since:.0f} s"
            return bug(Kind.TIMEOUT, reason)
        so_far = "; everything before that was right" if self.progress.detail else ""
        return unjudged(f"the --timeout of {timeout:g} s ran out {self.doing}{so_far}")

    @property
    def doing(self) -> str:
        return " ".join(filter(None, [self.progress.stage.value, self.progress.detail]))

    @property
    def hung_at(self) -> float:
        if self.progress.stage is not Phase.RUNNING:
            return float("inf")
        return self.since + max(HANG_SECONDS, HANG_FACTOR * self.eager_seconds)


@dataclass(frozen=True)
class _FileChecker:
    supervisor: Supervisor
    timeout: float
    show_progress: Callable[[str], None]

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
                search, again = self._follow(source, replace(request, locate_crash=progress))
                story.leads |= search.leads
                if again is None or again.kind is ending.kind:
                    ending = replace(ending, op=search.suspect.op, source=search.suspect.source)
                results[progress.call] = progress.result(ending)
            elif earlier is None:
                target = progress.target or request.target
                results[progress.call] = replace(progress, target=target).result(ending)
            elif not source.is_case:
                cut_short = unjudged(
                    f"the script stops after call {progress.call}: {ending.reason}"
                )
                results.setdefault(None, CheckResult.of(cut_short, None, None))
        return [_as_named(replace(r, file=str(path))) for r in results.values()], story.leads

    def _follow(
        self, source: UserFile, request: CheckRequest
    ) -> tuple[Transcript, Judgement | None]:
        """What a child said and, if it died or ran out of time, the verdict on that."""
        story, start, lines = Transcript(), 0.0, 0

        def is_overdue() -> bool:
            nonlocal lines
            now = time.monotonic()
            if now >= start + self.timeout or (request.locate_crash and now >= story.hung_at):
                return True
            if (due := int((now - start) / PROGRESS_EVERY)) > lines:
                call = f", call {story.progress.call}" if story.progress.call else ""
                name = Path(source.path).name
                self.show_progress(f"{name}{call}: {now - start:.0f} s, {story.doing}")
                lines = due
            return False

        folder = tempfile.TemporaryDirectory(prefix="dtfuzz-check-", ignore_cleanup_errors=True)
        with folder as scratch:
            child = self.supervisor.start(f"{_RUNNER}:check", source, request, scratch)
            start = time.monotonic()  # the first child also waits for torch to be imported
            try:
                while (message := self.supervisor.receive(child, is_overdue)) is not None:
                    story.hear(message)
                    if is_overdue():
                        raise TimeoutError
            except Gone as gone:
                return story, story.on_death(gone)
            except TimeoutError:
                return story, story.on_timeout(self.timeout)
            finally:
                child.close()
        return story, None


def _as_named(result: CheckResult) -> CheckResult:
    """With the file called what the user called it."""
    file, colon, line = (result.source or "").rpartition(":")
    is_own = result.file is not None and file == os.path.abspath(result.file)
    return replace(result, source=f"{result.file}{colon}{line}") if is_own else result
