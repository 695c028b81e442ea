"""Where workers run. The coordinator sees only this interface and the events it produces."""

from __future__ import annotations

import os
import queue
import threading
from abc import ABC, abstractmethod
from dataclasses import dataclass

from dtfuzz.sandbox.handle import Stopped
from dtfuzz.sandbox.protocol import Greeting, WorkerConfig
from dtfuzz.workers.jobs import Job, JobResult
from dtfuzz.workers.worker import Worker

_STOP_SECONDS = 5


@dataclass(frozen=True)
class Joined:
    """A worker has started and waits for a job."""

    worker: str
    greeting: Greeting


@dataclass(frozen=True)
class Finished:
    """A worker has done its job and waits for the next."""

    worker: str
    result: JobResult


@dataclass(frozen=True)
class Left:
    """A worker is gone for good, and its job with it."""

    worker: str
    notice: str | None = None


Event = Joined | Finished | Left


class Pool(ABC):
    @abstractmethod
    def submit(self, worker: str, job: Job) -> None: ...

    @abstractmethod
    def poll(self, timeout: float) -> list[Event]:
        """What has happened. Raises UserError when the campaign cannot go on."""

    @abstractmethod
    def dismiss(self, worker: str) -> None:
        """Send away an idle worker, and start no other in its place."""

    @abstractmethod
    def close(self) -> None:
        """End all workers promptly, giving up the jobs in hand."""

    @property
    @abstractmethod
    def size(self) -> int:
        """How many workers there are, or are meant to be."""

    def tried(self, worker: str) -> int:
        """The programs that it has run for the job in hand; 0 if that cannot be seen from here."""
        return 0


class LocalPool(Pool):
    """A thread for each worker: it only waits on the worker's sandbox processes."""

    def __init__(self, config: WorkerConfig, size: int) -> None:
        self._events: queue.SimpleQueue[Event | BaseException] = queue.SimpleQueue()
        self._workers = {f"{os.uname().nodename}/{n}": Worker(config, n) for n in range(size)}
        self._jobs = {name: queue.SimpleQueue[Job | None]() for name in self._workers}
        self._threads = [
            threading.Thread(target=self._serve, args=(name,), daemon=True)
            for name in self._workers
        ]
        for thread in self._threads:
            thread.start()

    @property
    def size(self) -> int:
        return len(self._workers)

    def tried(self, worker: str) -> int:
        return self._workers[worker].tried

    def submit(self, worker: str, job: Job) -> None:
        self._jobs[worker].put(job)

    def poll(self, timeout: float) -> list[Event]:
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return []
        if isinstance(event, BaseException):
            raise event
        return [event]

    def dismiss(self, worker: str) -> None:
        self._jobs[worker].put(None)

    def close(self) -> None:
        for name, worker in self._workers.items():
            worker.stop()
            self.dismiss(name)
        for thread in self._threads:
            thread.join(_STOP_SECONDS / len(self._threads) + 1)

    def _serve(self, name: str) -> None:
        worker = self._workers[name]
        try:
            self._events.put(Joined(name, worker.start()))
            while (job := self._jobs[name].get()) is not None:
                self._events.put(Finished(name, worker.run(job)))
        except Stopped:
            pass
        except Exception as error:
            self._events.put(error)
        finally:
            worker.close()
