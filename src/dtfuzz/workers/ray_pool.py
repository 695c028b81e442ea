"""Workers as actors on a Ray cluster, whose nodes may come and go."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import logging
import os
import pickle
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlsplit

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dtfuzz.errors import UserError
from dtfuzz.sandbox.handle import MAX_SETBACKS
from dtfuzz.sandbox.protocol import WorkerConfig
from dtfuzz.workers import ray_actor, ray_nodes
from dtfuzz.workers.jobs import Job
from dtfuzz.workers.pool import Event, Finished, Joined, Left, Pool
from dtfuzz.workers.ray_nodes import Machine

_SURVEY_SECONDS = 2.0
_CONNECT_SECONDS = 10
_STOP_SECONDS = 3
_HOLD_SECONDS = 120  # for a node with our own torch to answer, before another's is accepted
_NOBODY = ""  # the worker of a notice that is about the cluster


@dataclass(frozen=True)
class _Seat:
    node: Machine
    actor: Any


class RayPool(Pool):
    def __init__(self, config: WorkerConfig, address: str, limit: int | None) -> None:
        ray_nodes.refuse_indices(config.targets)
        self._connection = _connect(address)
        self._nodes = _living_nodes()
        self._config = replace(
            config, targets=ray_nodes.common_targets(config.targets, self._nodes)
        )
        self._limit, self._needs_gpu = limit, ray_nodes.needs_gpu(self._config.targets)
        self._class: Any = ray.remote(ray_actor.actor_class())
        self._digest, self._torch = ray_actor.code_digest(), _own_torch()
        self._numbers = itertools.count()
        self._seats: dict[str, _Seat] = {}
        self._calls: dict[Any, str] = {}  # the worker that each unanswered call went to
        self._starting: set[str] = set()
        self._events: list[Event] = []
        self._held: list[Joined] = []
        self._hold_until = time.monotonic() + _HOLD_SECONDS
        self._deaths: Counter[str] = Counter()  # of actors in a row, by node
        self._tried: set[str] = set()
        self._refused: set[str] = set()
        self._staffed: list[Machine] | None = None
        self._closed = threading.Event()
        # Asking can block for as long as the head is away, and signals must still be heeded.
        self._surveyor = threading.Thread(target=self._survey, daemon=True)
        self._surveyor.start()

    @property
    def size(self) -> int:
        return max(1, len(self._seats))

    def submit(self, worker: str, job: Job) -> None:
        if seat := self._seats.get(worker):  # if not, its Left is on the way
            self._calls[seat.actor.run.remote(job)] = worker

    def poll(self, timeout: float) -> list[Event]:
        if self._staffed is not self._nodes:
            self._staffed = self._nodes
            self._staff(self._staffed)
        for call in self._answered(timeout):
            if (worker := self._calls.pop(call)) in self._seats:
                self._receive(worker, call)
        if self._held:
            self._release_greetings()
        events, self._events = self._events, []
        return events

    def dismiss(self, worker: str) -> None:
        """The whole node goes, since its other workers have the same torch."""
        if seat := self._seats.get(worker):
            self._refused.add(seat.node.id)
            self._clear(seat.node)

    def close(self) -> None:
        self._closed.set()
        # An actor that is only killed leaves its cache folder for the next run to sweep.
        if stops := [seat.actor.stop.remote() for seat in self._seats.values()]:
            ray.wait(stops, num_returns=len(stops), timeout=_STOP_SECONDS)
        self._surveyor.join(_STOP_SECONDS)
        self._connection.close()

    def _survey(self) -> None:
        while not self._closed.wait(_SURVEY_SECONDS):
            with contextlib.suppress(RayError):
                self._nodes = _living_nodes()

    def _staff(self, nodes: list[Machine]) -> None:
        """Fill the free places, the emptiest node first."""
        taken = Counter(seat.node.id for seat in self._seats.values())
        places = [
            (place, node)
            for node in nodes
            if node.id not in self._refused
            for place in range(taken[node.id], node.room(self._needs_gpu))
        ]
        places.sort(key=lambda pair: pair[0])
        for _, node in places[: self._limit and self._limit - len(self._seats)]:
            self._hire(node)
        if not self._seats:
            lacking = "a CPU and a GPU" if self._needs_gpu else "a CPU"
            self._events.append(Left(_NOBODY, f"waiting for a Ray node with {lacking} to join"))

    def _hire(self, node: Machine) -> None:
        number = next(self._numbers)
        actor = self._class.options(
            num_cpus=1,
            num_gpus=node.gpu_share() if self._needs_gpu else 0,
            max_concurrency=2,  # a job, and the call that stops it
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        ).remote()
        worker = f"{node.name}/{number}"
        self._seats[worker] = _Seat(node, actor)
        self._starting.add(worker)
        self._tried.add(node.id)
        # Ray would unpack the configuration before the actor has checked that it can.
        self._calls[actor.start.remote(self._digest, pickle.dumps((self._config, number)))] = worker

    def _answered(self, timeout: float) -> list[Any]:
        calls = list(self._calls)
        if not calls:
            time.sleep(timeout)
        elif ray.wait(calls, timeout=timeout)[0]:
            return list(ray.wait(calls, num_returns=len(calls), timeout=0)[0])
        return []

    def _receive(self, worker: str, call: Any) -> None:
        node = self._seats[worker].node
        try:
            answer = ray.get(call)
        except RayTaskError as error:
            self._refuse(node, _explained(error.cause))
        except RayError as error:
            self._drop(worker, f"lost a worker on {node.name}, and the job that it had in hand")
            # When a node dies, all its workers do; only those that cannot start count against it.
            self._deaths[node.id] += worker in self._starting
            self._starting.discard(worker)
            if self._deaths[node.id] >= MAX_SETBACKS * node.room(self._needs_gpu):
                self._refuse(node, f"its workers keep dying: {error!s:.200}")
        else:
            self._deaths.pop(node.id, None)
            if worker in self._starting:
                self._starting.remove(worker)
                self._held.append(Joined(worker, answer))
            else:
                self._events.append(Finished(worker, answer))

    def _release_greetings(self) -> None:
        """The first greeting decides the campaign's torch: a stray node must not win that race."""

        def is_foreign(joined: Joined) -> bool:
            return joined.greeting.environment.torch_version != self._torch

        held = sorted((j for j in self._held if j.worker in self._seats), key=is_foreign)
        may_come = not self._starting.isdisjoint(self._seats)
        if not held or (is_foreign(held[0]) and may_come and time.monotonic() < self._hold_until):
            return
        self._events += held
        self._held, self._hold_until = [], 0

    def _refuse(self, node: Machine, why: str) -> None:
        self._refused.add(node.id)
        notice = f"the Ray node {node.name} is refused: {why}"
        if self._tried <= self._refused:
            raise UserError(notice)
        self._events.append(Left(_NOBODY, notice))
        self._clear(node)

    def _clear(self, node: Machine) -> None:
        for worker in [name for name, seat in self._seats.items() if seat.node.id == node.id]:
            self._drop(worker)

    def _drop(self, worker: str, notice: str | None = None) -> None:
        # Ray ends an actor once its last handle has gone and its calls are answered.
        self._seats.pop(worker).actor.stop.remote()
        self._events.append(Left(worker, notice))


def _connect(address: str) -> contextlib.ExitStack:
    if address != "auto":
        _require_listener(address)
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    with contextlib.ExitStack() as stack:
        # Ray prints the cluster's troubles to stdout, which may be a JSON document.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, RayError) as error:
            raise UserError(f"cannot join the Ray cluster at {address}: {error!s:.400}") from error
        stack.callback(ray.shutdown)
        return stack.pop_all()


def _require_listener(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or not parts.port or parts.netloc != address:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError as error:
        raise UserError(
            f"--ray takes the HOST:PORT of a running cluster's head, or auto, not {address!r:.80}"
        ) from error
    except OSError as error:
        raise UserError(
            f"no Ray cluster answers at {address}: {error.strerror or error}"
        ) from error


def _living_nodes() -> list[Machine]:
    table: Callable[[], Any] = ray.nodes
    return ray_nodes.alive(table())


def _own_torch() -> str | None:
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return None


def _explained(error: BaseException) -> str:
    if isinstance(error, ImportError):
        return f"dtfuzz cannot be imported there ({error}); install it in the Python that runs Ray"
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
