"""A Worker inside a Ray actor: the part of RayPool that runs on the nodes."""

from __future__ import annotations

import hashlib
import pickle
import sys
import threading
from pathlib import Path
from typing import Any

import dtfuzz
from dtfuzz.errors import UserError
from dtfuzz.sandbox.protocol import Greeting
from dtfuzz.workers.jobs import Job, JobResult
from dtfuzz.workers.worker import Worker

_COORDINATOR_ONLY = ("cli", "seeds", "web")
_SOURCES = ("py", "json", "jsonl", "h", "cpp")


def code_digest() -> str:
    """Of the code that workers run. A version number would not tell two checkouts apart."""
    root, digest = Path(dtfuzz.__file__).parent, hashlib.sha256()
    for path in sorted(path for suffix in _SOURCES for path in root.rglob(f"*.{suffix}")):
        if path.relative_to(root).parts[0] not in _COORDINATOR_ONLY:
            digest.update(path.read_bytes())
    return digest.hexdigest()


class Host:
    """`stop` is called from another thread than `start` and `run`."""

    def __init__(self, digest: str, packed: bytes) -> None:
        if digest != code_digest():
            raise UserError("its dtfuzz is not the same code as the coordinator's")
        # Every sandbox would otherwise run Ray's worker script again, and import all of Ray.
        vars(sys.modules["__main__"]).pop("__file__", None)
        self._worker = Worker(*pickle.loads(packed))
        self._busy = threading.Lock()

    def start(self) -> Greeting:
        with self._busy:
            return self._worker.start()

    def run(self, job: Job) -> JobResult:
        with self._busy:
            return self._worker.run(job)

    def stop(self) -> None:
        self._worker.stop()
        with self._busy:
            self._worker.close()


def actor_class() -> type:
    """A local class travels by value, so that even a node without dtfuzz can say what it lacks."""

    class DtfuzzWorker:
        host: Any = None

        def start(self, digest: str, packed: bytes) -> Any:
            # A global would be pickled by name, and looked up before this could catch anything.
            from dtfuzz.workers.ray_actor import Host

            self.host = Host(digest, packed)
            return self.host.start()

        def run(self, job: Any) -> Any:
            return self.host.run(job)

        def stop(self) -> None:
            if self.host:
                self.host.stop()

    return DtfuzzWorker
