"""A worker: it takes jobs as plain data and answers in plain data, wherever it runs.

It never imports torch. That happens in its sandboxes, which it outlives.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from dtfuzz.errors import UserError, first_line
from dtfuzz.findings import culprit, signing
from dtfuzz.findings.attempts import carried_out
from dtfuzz.findings.confirm import Confirmer
from dtfuzz.findings.outcome import Outcome, Patience
from dtfuzz.findings.recognise import is_recognisable, recognise
from dtfuzz.findings.resolve import Candidate, Resolver, Resolving
from dtfuzz.generate.request import ProgramRequest
from dtfuzz.program import codec
from dtfuzz.program.graph import Program, Setting
from dtfuzz.reduce.failure import Failure
from dtfuzz.reduce.search import run_together
from dtfuzz.results.finding import Hit
from dtfuzz.results.outcome import GraphResult, Resolution
from dtfuzz.results.switch import UNOPTIMISED, Switch
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.handle import Sandbox, Stopped
from dtfuzz.sandbox.protocol import Greeting, Request, Task, Want, WorkerConfig
from dtfuzz.workers.baseline import Baseline
from dtfuzz.workers.jobs import FuzzJob, Job, JobResult, ReduceJob, SweepJob, Swept
from dtfuzz.workers.sweeping import sweep

_AT_O0 = "it fails only at -O0, and the sanitiser finds nothing"
_INHERITED = "the baseline has it too"


def _contained(hit_id: int, search: Resolving[Resolution]) -> Resolving[Resolution]:
    """Drop a hit whose reduction raises. It would stay in the store, and end later runs too."""
    try:
        return (yield from search)
    except (Stopped, UserError):
        raise
    except Exception as error:
        return Resolution(hit_id, dropped=f"dtfuzz could not reduce it: {first_line(error)}")


def _split(candidate: Candidate) -> tuple[str | None, Program]:
    return candidate if isinstance(candidate, tuple) else (None, candidate)


def _key(candidate: Candidate) -> object:
    backend, program = _split(candidate)
    return backend, codec.digest(program)


class Worker:
    def __init__(self, config: WorkerConfig, worker_index: int) -> None:
        self._config, self._worker_index = config, worker_index
        self._targets: dict[str, str] = {}  # the one this worker uses, for each kind of target
        self._sandboxes: dict[tuple[str, bool, bool], Sandbox] = {}
        self._setup_digest: str | None = None
        self.torch_version = ""
        self._spent = 0.0
        self._cpu: defaultdict[str, float] = defaultdict(float)
        self._stopped = False
        self._baseline = Baseline(config.baseline, config) if config.baseline else None

    @property
    def tried(self) -> int:
        """The programs of the job in hand that have run. Safe to read from another thread."""
        return sum(sandbox.answered for sandbox in list(self._sandboxes.values()))

    def start(self) -> Greeting:
        names = self._config.targets
        if not names:
            names = self._sandbox("", patches_compiler=False).start().targets
            self._sandboxes.pop(("", False, False)).close()
        by_kind = defaultdict(list)
        for name in names:
            by_kind[str(TargetName.parse(name).kind)].append(name)
        self._targets = {
            kind: cards[self._worker_index % len(cards)] for kind, cards in by_kind.items()
        }
        answers = [self._sandbox(kind).start() for kind in self._targets]
        devices = tuple(dict.fromkeys(d for ready in answers for d in ready.environment.devices))
        environment = replace(answers[0].environment, devices=devices)
        self._setup_digest, self.torch_version = environment.setup_digest, environment.torch_version
        self._charge("start")
        batch_size = max(ready.batch_size for ready in answers)
        kinds = tuple(self._targets)
        return replace(answers[0], environment=environment, targets=kinds, batch_size=batch_size)

    def run(self, job: Job) -> JobResult:
        """Raises Stopped after `stop`, and UserError if the machine cannot go on."""
        graphs = self._fuzz(job) if isinstance(job, FuzzJob) else ()
        resolutions = self._reduce(job) if isinstance(job, ReduceJob) else ()
        sweeps = self._sweep(job) if isinstance(job, SweepJob) else ()
        sandboxes = list(self._sandboxes.values())
        result = JobResult(
            graphs,
            resolutions,
            dict(self._cpu),
            sum(sandbox.memory for sandbox in sandboxes),
            sum(sandbox.restarts for sandbox in sandboxes),
            tuple(notice for sandbox in sandboxes for notice in sandbox.notices),
            dict(sum((sandbox.swallowed for sandbox in sandboxes), Counter[str]())),
            sweeps,
        )
        self._cpu.clear()
        for sandbox in sandboxes:
            sandbox.answered = 0
            sandbox.notices.clear()
            sandbox.swallowed.clear()
            sandbox.recycle_if_due()
        return result

    def stop(self) -> None:
        """Interrupt the job in hand. Safe to call from another thread."""
        self._stopped = True
        for sandbox in list(self._sandboxes.values()):
            sandbox.stop()

    def close(self) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.close()
        if self._baseline:
            self._baseline.close()

    def _sandbox(self, kind: str, patches_compiler: bool = True, is_stock: bool = False) -> Sandbox:
        if (key := (kind, patches_compiler, is_stock)) not in self._sandboxes:
            config = replace(self._config, targets=(self._targets[kind],) if kind else ())
            config = replace(config, setup=None) if is_stock else config
            self._sandboxes[key] = Sandbox(
                config, self._worker_index, patches_compiler=patches_compiler
            )
        if self._stopped:
            raise Stopped
        return self._sandboxes[key]

    def _charge(self, phase: str) -> None:
        total = sum(sandbox.cpu_seconds for sandbox in self._sandboxes.values())
        self._cpu[phase] += total - self._spent
        self._spent = total

    def _fuzz(self, job: FuzzJob) -> tuple[GraphResult, ...]:
        trials = tuple(Task(number, order) for number, order in enumerate(job.orders))
        results: list[GraphResult] = []
        for kind, name in self._targets.items():
            # All are steered alike, so that they get the same graphs and the same inputs.
            request = Request(
                name, trials, True, job.knowledge, steering=tuple(self._targets), cautious=False
            )
            outcomes = self._sandbox(kind).ask(request)
            results += (outcome.result for _, outcome in sorted(outcomes.items()) if outcome.result)
        self._charge("fuzz")
        return tuple(results)

    def _sweep(self, job: SweepJob) -> tuple[Swept, ...]:
        swept = tuple(sweep(job, kind, partial(self._run, kind)) for kind in self._targets)
        self._charge("sweep")
        return swept

    def _run(self, kind: str, requests: Sequence[ProgramRequest], want: Want) -> list[Outcome]:
        tasks = tuple(Task(number, request) for number, request in enumerate(requests))
        outcomes = self._sandbox(kind).ask(Request(self._targets[kind], tasks, want=want))
        return [outcomes[task.number] for task in tasks]

    def _reduce(self, job: ReduceJob) -> tuple[Resolution, ...]:
        resolutions: list[Resolution] = []
        for kind in self._targets:
            own = {hit_id: hit for hit_id, hit in job.hits if hit.target == kind}
            for n in [n for n, hit in own.items() if self._baseline and self._baseline.has(hit)]:
                resolutions.append(Resolution(n, excused=_INHERITED))
                del own[n]
            known = self._recognised({n: own[n] for n in own.keys() - job.thorough}, job)
            resolutions += (Resolution(n, attributed=(known[n],)) for n in known)
            hits = [(hit_id, hit) for hit_id, hit in own.items() if hit_id not in known]
            resolved = self._resolved(kind, hits, job)
            resolved = [
                self._at_o0(hit, resolution, job) if resolution.dropped else resolution
                for (_, hit), resolution in zip(hits, resolved, strict=True)
            ]
            self._charge("reduce")
            others = [other for other in self._targets if other != kind]
            confirmer = Confirmer(kind, others, self.ask, self._setup_digest, self.torch_version)
            resolutions += confirmer.confirmed(resolved, job.knowledge.signatures)
            if not TargetName.parse(kind).runs_on_cpu:
                # It cannot fork, so it is clean only once.
                self._sandbox(kind, patches_compiler=False).close()
            self._sandbox(kind, patches_compiler=False, is_stock=True).close()  # seldom needed
            self._charge("confirm")
        return tuple(resolutions)

    def _recognised(self, hits: dict[int, Hit], job: ReduceJob) -> dict[int, str]:
        known = job.knowledge.signatures
        hits = {n: hit for n, hit in hits.items() if known and is_recognisable(hit)}
        searches = [(hit, recognise(hit, known, self._setup_digest)) for hit in hits.values()]
        found = zip(hits, carried_out(searches, self.ask), strict=True)
        return {n: signature for n, signature in found if signature}

    def _resolved(self, kind: str, hits: list[tuple[int, Hit]], job: ReduceJob) -> list[Resolution]:
        resolver = Resolver(kind, job.knowledge, self._setup_digest, partial(self._parts, kind))
        described = self.ask(kind, [hit.program for _, hit in hits], want=Want.TENSORS)
        costs: dict[object, float] = {}

        def is_spent(tried: list[Candidate]) -> bool:
            is_possible = sum(costs.values()) > job.seconds  # and keys take time to make
            return is_possible and sum(costs.get(k, 0) for k in set(map(_key, tried))) > job.seconds

        searches = []
        for (n, hit), outcome in zip(hits, described, strict=True):
            failure = outcome.failure(hit.program, hit.judgement)
            search = resolver.resolve(n, failure, n in job.thorough)
            searches.append(_contained(n, resolver.rationed(n, failure, search, is_spent)))
        return run_together(searches, partial(self._failures, kind, costs), _key)

    def _at_o0(self, hit: Hit, dropped: Resolution, job: ReduceJob) -> Resolution:
        """Settle a hit that fails only at -O0. It is a bug if its code has undefined behaviour."""

        def under(*settings: Setting) -> Program:
            return replace(hit.program, settings=(*hit.program.settings, *settings))

        def fails(want: Want, *settings: Setting) -> bool:
            result = self.ask(hit.target, [under(*settings)], want=want)[0].result
            return bool(result and result.hits)

        if fails(Want.VERDICT) or not fails(Want.UNOPTIMISED_VERDICT):
            return dropped
        if not fails(Want.SANITISED_VERDICT):
            return Resolution(dropped.hit_id, excused=_AT_O0)
        cure = culprit.undefined(not fails(Want.UNOPTIMISED_VERDICT, culprit.NO_VECTORS))
        signature = signing.cure_signature(hit.target, hit.judgement, cure, self._setup_digest)
        if signature in job.knowledge.signatures and dropped.hit_id not in job.thorough:
            return Resolution(dropped.hit_id, attributed=(signature,))
        at_o0 = replace(hit, program=under(UNOPTIMISED))
        return self._resolved(hit.target, [(dropped.hit_id, at_o0)], job)[0]

    def ask(
        self,
        kind: str,
        programs: Sequence[Program],
        *,
        patches_compiler: bool = True,
        is_stock: bool = False,
        backend: str | None = None,
        want: Want = Want.VERDICT,
        off: Sequence[frozenset[Switch] | None] = (),
        patience: Patience = Patience.USUAL,
    ) -> list[Outcome]:
        """Run programs, on their own values, on one of this worker's targets.

        `off` gives, for each program, the parts of the compiler to do without.
        """
        name = TargetName.parse(self._targets[kind])
        target = str(name.under(backend) if backend else name)
        trials = tuple(
            Task(n, ProgramRequest(0, program, verbatim=True), off=off[n] if off else None)
            for n, program in enumerate(programs)
        )
        outcomes = self._sandbox(kind, patches_compiler, is_stock).ask(
            Request(target, trials, want=want, patience=patience)
        )
        return [outcomes[n] for n in range(len(programs))]

    def _parts(self, kind: str, program: Program) -> tuple[Program, ...]:
        return self.ask(kind, [program], want=Want.PARTS)[0].parts

    def _failures(
        self, kind: str, costs: dict[object, float], candidates: list[Candidate]
    ) -> list[Failure | None]:
        """Notes in `costs` how long each took to compile."""
        asked, failures = list(map(_split, candidates)), {}
        for backend in dict.fromkeys(backend for backend, _ in asked):
            own = {n: program for n, (to, program) in enumerate(asked) if to == backend}
            for n, o in zip(own, self.ask(kind, list(own.values()), backend=backend), strict=True):
                costs[_key(candidates[n])] = o.result.seconds if o.result else 0
                if o.result and o.result.hits:
                    failures[n] = o.failure(own[n], o.result.hits[0].judgement)
        return list(map(failures.get, range(len(asked))))
