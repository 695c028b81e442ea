"""How many workers this process may run: by its CPU set, its cgroup and its batch job."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

import psutil

WORKER_MEMORY = 1500 * 2**20  # a sandbox at its cap, with a C++ compiler running
_CGROUP = Path("/sys/fs/cgroup")


def default_workers() -> int:
    return max(1, min(_cpus(), _memory() // WORKER_MEMORY))


def _cpus() -> int:
    limits = [
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    ]
    for quota, period in (
        _numbers("cpu.max"),
        _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"),
    ):
        if quota > 0 and period > 0:
            limits.append(math.ceil(quota / period))
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limits)


def _memory() -> int:
    limits = [_numbers(name)[0] for name in ("memory.max", "memory/memory.limit_in_bytes")]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * 2**20)
    return min([psutil.virtual_memory().available, *(limit for limit in limits if limit > 0)])


def _numbers(*names: str) -> tuple[int, int]:
    """The first two numbers in these cgroup files; 0 for "max" or a file that is not there."""
    words: list[str] = []
    for name in names:
        with contextlib.suppress(OSError):
            words += (_CGROUP / name).read_text().split()
    first, second, *_ = [int(word) if word.isdigit() else 0 for word in words] + [0, 0]
    return first, second
