"""How many workers this process may run: by its CPU set, cgroup, batch job and GPUs."""

from __future__ import annotations

import contextlib
import math
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import psutil

from dtfuzz.results.target import TargetName

WORKER_MEMORY = 1500 * 2**20  # a sandbox at its cap, with a C++ compiler running
GPU_WORKER_MEMORY = 3000 * 2**20  # likewise, with a GPU's libraries unpacked
CARD_MEMORY = 2000 * 2**20  # on the GPU: two contexts, one to fuzz and one to confirm
_CGROUP = Path("/sys/fs/cgroup")
_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits")
_QUERY_SECONDS = 10


def default_workers(targets: Sequence[str] = ()) -> int:
    """A worker has a sandbox for each kind of target. No targets means every device present."""
    names = [TargetName.parse(name) for name in targets]
    kinds = {name.kind for name in names}
    wanted = {name.index for name in names if name.device_type == "cuda"} if names else {None}
    free = _free_card_memory() if wanted else []
    cards = [memory for n, memory in enumerate(free) if n in wanted or None in wanted]
    on_gpu = [not kind.runs_on_cpu for kind in kinds] or [False, *[True] * bool(cards)]
    limits = [_cpus(), _memory() // sum(GPU_WORKER_MEMORY if g else WORKER_MEMORY for g in on_gpu)]
    if cards:
        # Workers are dealt out evenly, so the fullest card sets the number on each.
        limits.append(len(cards) * (min(cards) // (CARD_MEMORY * sum(on_gpu))))
    return max(1, min(limits))


def _free_card_memory() -> list[int]:
    """In bytes, for each NVIDIA card that this process may use and that says."""
    try:
        table = subprocess.run(_QUERY, capture_output=True, text=True, timeout=_QUERY_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = [row for line in table.stdout.splitlines() if len(row := line.split(", ")) == 3]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = filter(None, map(str.strip, visible.split(",")))
        rows = [row for name in names for row in rows if row[0] == name or row[1].startswith(name)]
    return [int(free) * 2**20 for _, _, free in rows if free.isdigit()]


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
