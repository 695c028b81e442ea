"""Reduce a bug, confirm it, find its culprit and file it, with the worker that campaigns use."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from dtfuzz.checking.result import CheckResult, Leads, is_like
from dtfuzz.errors import UserError
from dtfuzz.findings import naming
from dtfuzz.findings.resolve import Filed
from dtfuzz.program.scope import make_scope
from dtfuzz.program.source import MARKER
from dtfuzz.reduce.failure import Failure
from dtfuzz.report import reproducer
from dtfuzz.results.finding import Case, Environment, Hit, Setup
from dtfuzz.results.target import INDUCTOR
from dtfuzz.sandbox.handle import Stopped
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.store.filing import id_of
from dtfuzz.store.writer import CampaignWriter
from dtfuzz.workers.jobs import ReduceJob
from dtfuzz.workers.worker import Worker

_HAVE_SWITCHES = (INDUCTOR, "aoti")  # of other back ends, no culprit can be found
_REFUTED = "it does not reproduce through the public API"
_NEEDS_CONTEXT = "its ops are right in a fresh process, without the Python around them"


@dataclass
class Filer:
    """One worker serves all bugs that need the same target and the same definitions."""

    setup: Setup | None
    timeout: float  # seconds for each bug
    out: Path | None = None
    db: Path | None = None
    show_progress: Callable[[str], None] = lambda line: None
    _worker: tuple[WorkerConfig, Worker, Environment] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        """A folder or a store that cannot be used is refused before anything is judged."""
        if self.out:
            with _writing(self.out):
                self.out.mkdir(parents=True, exist_ok=True)
        if self.db:
            CampaignWriter(self.db).close()

    def close(self) -> None:
        if self._worker:
            self._worker[1].close()
        self._worker = None

    def file(self, result: CheckResult, leads: Leads) -> CheckResult:
        """The result with what reducing has shown, or with a remark on why that failed."""
        if not (self.out or self.db or leads.target.real.backend in _HAVE_SWITCHES):
            return result
        if not leads.programs:
            return _remarked(result, f"not reduced: {leads.obstacle}")
        self.show_progress(f"{result.file}: reducing the bug, and looking for its culprit")
        try:
            worker, environment = self._started(str(leads.target), leads.prelude, result.file)
            filed, remark = self._reduced(worker, environment, result, leads)
        except UserError as error:
            self.close()
            return _remarked(result, f"not reduced: {error}")
        result = _remarked(result, remark) if remark else result
        if not filed:
            return result
        cases = [case for case, _ in filed]
        case = next((c for c in cases if is_like(c.judgement.kind, result.kind)), cases[0])
        result = replace(result, op=result.op or case.judgement.op, upstream=case.upstream)
        result = _with_lone_op(result, case, leads)
        if found := case.diagnosis:
            result = replace(result, culprit=found.culprit, culprit_source=found.source)
            result = replace(result, workaround=found.workaround)
        if self.db:
            result = self._stored(result, case, filed, environment)
        if self.out:
            path = self.out / f"{result.finding or id_of(case.signatures[0])}.py"
            with _writing(path):
                if path.exists() and not path.read_bytes().startswith(MARKER.encode()):
                    raise UserError(
                        f"{path} was not written by dtfuzz; move it, or use another --out"
                    )
                path.write_text(self._script(result, case, leads, environment), encoding="utf-8")
            result = replace(result, reproducer=str(path))
        return result

    def _started(self, target: str, prelude: str, file: str | None) -> tuple[Worker, Environment]:
        setup = self.setup
        if prelude:
            name = setup.name if setup else Path(file or "definitions.py").name
            setup = Setup(name, f"{setup.source if setup else ''}\n{prelude}\n")
        config = WorkerConfig((target,), make_scope(), setup=setup, coverage=False)
        if self._worker is None or self._worker[0] != config:
            self.close()
            worker = Worker(config, 0)
            with contextlib.ExitStack() as on_error:
                on_error.callback(worker.close)
                self._worker = config, worker, worker.start().environment
                on_error.pop_all()
        return self._worker[1:]

    def _reduced(
        self, worker: Worker, environment: Environment, result: CheckResult, leads: Leads
    ) -> tuple[tuple[Filed, ...], str | None]:
        kind, failure = str(leads.target.kind), None
        deadline = time.monotonic() + self.timeout
        timer = threading.Timer(self.timeout, worker.stop)
        timer.start()
        try:
            if (failure := _first_failure(worker, kind, result, leads)) is None:
                return (), f"not reduced: {leads.obstacle or _NEEDS_CONTEXT}"
            hit = Hit(kind, failure.program, failure.judgement)
            job = ReduceJob(((0, hit),), frozenset({0}), seconds=self.timeout)
            (resolution,) = worker.run(job).resolutions
            why = _REFUTED if resolution.refuted else resolution.dropped
            return resolution.cases, why and f"not reduced: {why}"
        except Stopped:
            late = f"the --timeout of {self.timeout:g} s ran out"
            if failure is None:
                return (), f"not reduced: {late}"
            case = naming.make_case(kind, failure, environment.setup_digest)
            return ((case, ()),), f"only partly reduced: {late}"
        finally:
            timer.cancel()
            if time.monotonic() >= deadline:
                self.close()  # a worker that was stopped stays so

    def _stored(
        self, result: CheckResult, case: Case, filed: tuple[Filed, ...], environment: Environment
    ) -> CheckResult:
        assert self.db
        with CampaignWriter(self.db) as writer, writer.transaction():
            writer.begin(0, {"check": result.file}, environment)
            for other, triggers in filed:
                finding = writer.record_case(other, triggers).finding_id
                if other is case:
                    result = replace(result, finding=finding, upstream=writer.upstream(finding))
            writer.end()
        return result

    def _script(
        self, result: CheckResult, case: Case, leads: Leads, environment: Environment
    ) -> str:
        origin = result.source or result.file or "a call of dtfuzz.check"
        notes = [f"Reduced from {origin}, on {case.target} with torch {environment.torch_version}."]
        if result.upstream:
            notes.append(f"Same cause as {result.upstream}")
        if self.setup:
            notes.append(f"It was found under --setup {self.setup.name}, which it does not apply.")
        return reproducer.render(case, notes=notes, prelude=leads.prelude)


def _first_failure(worker: Worker, kind: str, result: CheckResult, leads: Leads) -> Failure | None:
    for program in leads.programs:
        (outcome,) = worker.ask(kind, [program])
        for hit in outcome.result.hits if outcome.result else ():
            if is_like(hit.judgement.kind, result.kind):
                return outcome.failure(hit.program, hit.judgement)
    return None


def _with_lone_op(result: CheckResult, case: Case, leads: Leads) -> CheckResult:
    """Where the op was only a guess and the bug reduced to one op near it, name that op."""
    names = [op.split(".")[-2] if "." in op else op for op in case.program.ops]
    if len(names) != 1 or names[0] == result.op or names[0] not in leads.neighbours:
        return result
    source, module = leads.neighbours[names[0]]
    return replace(result, op=names[0], source=source, module=module)


def _remarked(result: CheckResult, remark: str) -> CheckResult:
    return replace(result, remarks=(*result.remarks, remark))


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error
