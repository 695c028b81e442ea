"""A worker's handle on its sandbox: start it, watch it, and replace it when it dies or bloats."""

from __future__ import annotations

import signal
import time
from collections import Counter
from dataclasses import replace

from dtfuzz.errors import UserError
from dtfuzz.findings.outcome import Outcome
from dtfuzz.results.target import TargetName
from dtfuzz.sandbox.child import CONTEXT, POLL_SECONDS, Child, Gone, Stopped, Supervisor, is_fault
from dtfuzz.sandbox.protocol import (
    Death,
    Done,
    Greeting,
    Marker,
    Position,
    Refusal,
    Request,
    Stage,
    WorkerConfig,
)
from dtfuzz.sandbox.scratch import Folder

__all__ = ["MAX_SETBACKS", "Sandbox", "Stopped"]
MEMORY_GROWTH_CAP = 700 * 2**20  # bytes; a sandbox on the CPU starts at about 350 MB
GPU_MEMORY_GROWTH_CAP = 2000 * 2**20  # a GPU's libraries are unpacked as ops first need them
MAX_TRIALS = 1500  # per sandbox, which bounds its cache folder at a few hundred MB
MAX_SETBACKS = 5  # machine faults in a row, before the campaign stops
# Wall-clock backstops for what the CPU timer cannot see: a deadlock, or a hung C++ compiler.
_PATIENCE = {Stage.IDLE: 900, Stage.LINK: 900, Stage.LOWER: 900}
_DEFAULT_PATIENCE = 120
_KILLED = (-signal.SIGKILL, 255)  # the second if its template was


class _TransientError(Exception):
    """Trouble that is not the graph's fault."""


class _OwnFault(_TransientError):
    """An error in dtfuzz. One in a rare path must not end a campaign of days."""


def _cause(trouble: Exception) -> str:
    if isinstance(trouble, Gone) and trouble.code in _KILLED:
        return "killed from outside, perhaps for lack of memory"
    return str(trouble) or "it hangs"


class Sandbox:
    def __init__(self, config: WorkerConfig, worker_index: int, *, patches_compiler: bool) -> None:
        self._config, self._worker_index = config, worker_index
        self._patches_compiler = patches_compiler
        self._cells = CONTEXT.RawArray("q", Marker.SLOTS)
        self._marker = Marker(self._cells)
        self._child: Child | None = None
        self._folder: Folder | None = None
        self._supervisor = Supervisor()
        self._trials = self._first_memory = 0
        self._cpu_before = self._cpu_now = 0.0
        self.restarts = self.answered = 0
        self.notices: list[str] = []
        self.swallowed = Counter[str]()

    @property
    def cpu_seconds(self) -> float:
        return self._cpu_before + self._cpu_now

    @property
    def memory(self) -> int:
        return child.memory() if (child := self._child) else 0

    def start(self) -> Greeting:
        for attempt in range(MAX_SETBACKS, 0, -1):
            try:
                return self._start()
            except (_TransientError, Gone, TimeoutError) as trouble:
                self.close()
                if attempt == 1:
                    raise UserError(f"a worker cannot start: {_cause(trouble)}") from trouble
        raise AssertionError

    def ask(self, request: Request) -> dict[int, Outcome]:
        """An outcome for every trial. A child that dies is replaced, and the rest go on."""
        outcomes: dict[int, Outcome] = {}
        trials, retries = {trial.number: trial for trial in request.trials}, 0
        troubled = None  # the program at hand when the last sandbox ended
        while waiting := tuple(t for number, t in trials.items() if number not in outcomes):
            if self._child is None:
                self.start()
            # All are compiled before any is answered, so fewer get through where many did not.
            answered, asked = self.answered, waiting[: max(1, len(waiting) >> retries)]
            try:
                self._exchange(replace(request, trials=asked), outcomes)
                # Trials are left only if one broke the device, at a call that is not known yet.
                is_broken = any(trial.number not in outcomes for trial in asked)
                request = replace(request, cautious=request.cautious or is_broken)
                retries, troubled = 0, None
                continue
            except (_TransientError, Gone, TimeoutError) as error:
                trouble = error
            retries = retries if self.answered == answered else 0
            code = trouble.code if isinstance(trouble, Gone) else None
            is_deleted = self._folder and not self._folder.is_whole()
            position = Position(0, Stage.IDLE, 0) if is_deleted else self._marker.read()
            self.close()
            self.restarts += 1
            hung = isinstance(trouble, TimeoutError) or code == -signal.SIGPROF
            if (hung or is_fault(code or 0)) and position.stage not in (Stage.IDLE, Stage.LINK):
                trial = trials[position.trial]
                if trial.death or position.stage is Stage.GENERATE:
                    outcomes[trial.number] = Outcome(trial.number)
                    stage, how = position.stage.name.lower(), str(trouble) or "a hang"
                    self.notices.append(f"a program was lost in the {stage} stage, to {how}")
                trials[trial.number] = replace(trial, death=Death(position, code))
            elif (retries := retries + 1) == MAX_SETBACKS:
                raise UserError(
                    f"workers keep failing, through no fault of torch: {_cause(trouble)}"
                )
            elif position.stage not in (Stage.IDLE, Stage.LINK):
                if isinstance(trouble, _OwnFault) or position.trial == troubled:
                    outcomes.setdefault(position.trial, Outcome(position.trial))
                    self.notices.append(f"a program was lost to {trouble}")
                troubled = position.trial
        self._trials += len(trials)
        return outcomes

    def recycle_if_due(self) -> None:
        memory = self.memory
        self._first_memory = self._first_memory or memory
        on_cpu = all(TargetName.parse(name).runs_on_cpu for name in self._config.targets)
        cap = MEMORY_GROWTH_CAP if on_cpu else GPU_MEMORY_GROWTH_CAP
        if self._trials >= MAX_TRIALS or memory > self._first_memory + cap:
            self.close()

    def stop(self) -> None:
        """Interrupt the job in hand. Safe to call from another thread."""
        self._supervisor.stop()

    def close(self) -> None:
        child, folder, self._child, self._folder = self._child, self._folder, None, None
        if child:
            child.close()
        if folder:
            folder.remove()
        self._cpu_before, self._cpu_now = self.cpu_seconds, 0.0
        self._trials = self._first_memory = 0

    def _start(self) -> Greeting:
        self._folder = Folder(self._config.scratch)
        self._folder.require_space()
        self._marker.move(0, Stage.IDLE)
        arguments = (
            self._config,
            self._cells,
            self._folder.path,
            self._worker_index,
            self._patches_compiler,
        )
        try:
            self._child = self._supervisor.start("dtfuzz.sandbox.executor:serve", *arguments)
        except (EOFError, OSError) as error:
            raise _TransientError(f"the template process ended: {error}") from error
        ready = self._receive()
        assert isinstance(ready, Greeting)
        self._cpu_now = ready.cpu_seconds
        return ready

    def _exchange(self, request: Request, outcomes: dict[int, Outcome]) -> None:
        assert self._child
        self._require_folder()
        self._child.send(request)
        while isinstance(message := self._receive(), Outcome):
            self._require_folder()  # without it, a sound program seems not to compile
            outcomes[message.number] = message
            self.answered += 1
            self.swallowed.update(message.swallowed)
        assert isinstance(message, Done)
        self._cpu_now = message.cpu_seconds
        self.notices += message.notices
        if message.spoilt:
            self.close()
            self.restarts += 1

    def _require_folder(self) -> None:
        assert self._folder
        if not self._folder.is_whole():
            raise _TransientError(f"{self._folder.path} was deleted")
        self._folder.require_space()

    def _receive(self) -> object:
        assert self._child
        position, polls = self._marker.read(), 0

        def is_stuck() -> bool:
            """Counted in polls, not by the clock, so that a suspended machine is not a hang."""
            nonlocal position, polls
            now = self._marker.read()
            position, polls = now, polls + 1 if now == position else 0
            return polls * POLL_SECONDS > _PATIENCE.get(position.stage, _DEFAULT_PATIENCE)

        message = self._supervisor.receive(self._child, is_stuck)
        if not isinstance(message, Refusal):
            return message
        if not message.transient:
            raise UserError(message.message)
        time.sleep(POLL_SECONDS)
        raise (_OwnFault if message.is_own else _TransientError)(message.message)
