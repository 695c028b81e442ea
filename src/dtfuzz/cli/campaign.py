"""What `run` and `sweep` share: their flags, and running a coordinator until it ends."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dtfuzz.errors import UserError
from dtfuzz.program.graph import Setting
from dtfuzz.sandbox.protocol import WorkerConfig

if TYPE_CHECKING:
    from dtfuzz.campaign.coordinator import Coordinator
    from dtfuzz.campaign.progress import Progress
    from dtfuzz.workers.pool import Pool

Time = Annotated[
    str | None, typer.Option("--time", metavar="T", help="Stop after this long, such as 10m.")
]
Scratch = Annotated[
    Path | None, typer.Option("--scratch", metavar="DIR", help="Where compile caches go.")
]
Ray = Annotated[
    str | None, typer.Option("--ray", metavar="ADDRESS", help="Run workers on this Ray cluster.")
]
NoReduce = Annotated[
    bool, typer.Option("--no-reduce", help="Leave divergences for a later run to reduce.")
]
FailOnNew = Annotated[
    bool, typer.Option("--fail-on-new", help="Exit 1 while a finding is open; see `triage accept`.")
]


def promises_bits(settings: tuple[Setting, ...]) -> bool:
    """Whether torch promises eager's every bit under these Inductor settings."""
    return ("numerics", "strict") in settings


def pool(config: WorkerConfig, workers: int | None, ray: str | None) -> Pool:
    from dtfuzz.workers.allotment import default_workers
    from dtfuzz.workers.pool import LocalPool

    if ray is None:
        return LocalPool(config, workers or default_workers(config.targets))
    if find_spec("ray") is None:
        raise UserError("--ray needs Ray: in dtfuzz's folder, pip install '.[ray]'")
    from dtfuzz.workers.ray_pool import RayPool

    return RayPool(config, ray, workers)


def run_until_stopped(coordinator: Coordinator) -> Progress:
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signals.append(signal.SIGHUP)
    with contextlib.ExitStack() as stack:
        for number in signals:
            before = signal.signal(number, lambda *_: coordinator.stop())
            stack.callback(signal.signal, number, before)
        return coordinator.run()


def fails_gate(is_asked: bool, findings: list[str], notice: Callable[[str], None]) -> bool:
    if is_asked and findings:
        notice(f"still open: {' '.join(findings):.220}; `dtfuzz triage accept` accepts all")
    return is_asked and bool(findings)


def summary(progress: Progress) -> dict[str, object]:
    return {
        "cells": progress.cells,
        "remaining": progress.remaining,
        "findings": len(progress.hit),
        "known": progress.known,
        "backlog": progress.backlog,
        "dropped": progress.dropped,
        "cpu_seconds": {phase: round(seconds, 2) for phase, seconds in progress.cpu.items()},
    }
