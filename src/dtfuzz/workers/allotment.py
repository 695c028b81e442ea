"""How many workers this process may run: by its CPU set, cgroups, batch job and GPUs."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import loky
import psutil
import pynvml

from dtfuzz.results.target import TargetName

WORKER_MEMORY = 1500 * 2**20  # a sandbox at its cap, with a C++ compiler running
GPU_WORKER_MEMORY = 3000 * 2**20  # likewise, with a GPU's libraries unpacked
CARD_MEMORY = 2000 * 2**20  # on the GPU: two contexts, one to fuzz and one to confirm
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def default_workers(targets: Sequence[str] = ()) -> int:
    """A worker has a sandbox for each kind of target. No targets means every device present."""
    names = [TargetName.parse(name) for name in targets]
    kinds = {name.kind for name in names}
    on_cuda = (name for name in names if name.device_type == "cuda" and not name.runs_on_cpu)
    wanted = {name.index for name in on_cuda} if names else {None}
    free = _free_card_memory() if wanted else []
    cards = [memory for n, memory in enumerate(free) if n in wanted or None in wanted]
    on_gpu = [not kind.runs_on_cpu for kind in kinds] or ([False, True] if cards else [False])
    limits = [_cpus(), _memory() // sum(GPU_WORKER_MEMORY if g else WORKER_MEMORY for g in on_gpu)]
    if cards:
        # Workers are dealt out evenly, so the fullest card sets the number on each.
        limits.append(len(cards) * (min(cards) // (CARD_MEMORY * sum(on_gpu))))
    return max(1, min(limits))


def _free_card_memory() -> list[int]:
    """In bytes, for each NVIDIA card, or slice of one under MIG, that this process may use."""
    try:
        pynvml.nvmlInit()
        cards = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        slices = [part for card in cards for part in _slices(card)]
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            cards = [
                card
                for name in filter(None, map(str.strip, visible.split(",")))
                for n, card in (*enumerate(cards), *((None, part) for part in slices))
                if name == str(n) or pynvml.nvmlDeviceGetUUID(card).startswith(name)
            ]
        # CUDA gives a process only the first slice that it may use, and then no whole card.
        parts = [part for card in cards for part in ([card] if card in slices else _slices(card))]
        return [pynvml.nvmlDeviceGetMemoryInfo(card).free for card in parts[:1] or cards]
    except pynvml.NVMLError:  # there is no driver, or it will not say
        return []


def _slices(card: object) -> list[object]:
    found = []
    with suppress(pynvml.NVMLError):  # the card has no MIG
        for n in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            with suppress(pynvml.NVMLError):  # this place is empty
                found.append(pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, n))
    return found


def _cpus() -> int:
    quotas = [*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shares = (math.ceil(quota / period) for quota, period in quotas)
    return min(filter(None, [int(loky.cpu_count()), _job_cpus(), *shares]))


def _memory() -> int:
    files = ("memory.max", "memory.high", "memory.limit_in_bytes")
    limits = [limit for name in files for (limit,) in _limits(name)]
    job = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _job_cpus()
    return min(filter(None, [psutil.virtual_memory().available, job * 2**20, *limits]))


def _job_cpus() -> int:
    return _slurm("CPUS_PER_TASK") or _slurm("CPUS_ON_NODE")


def _slurm(name: str) -> int:
    """0 where it is not set, which is also how Slurm writes "no limit"."""
    value = os.environ.get(f"SLURM_{name}", "")
    return int(value) if value.isdecimal() else 0


def _limits(*files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup from this process's own up to the root.

    Libraries read only the root, which is a container's limit. Slurm and systemd set theirs on a
    cgroup in between.
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (CGROUPS / controllers / group for group in (own, *own.parents)):
            with suppress(OSError):
                words = [word for name in files for word in (folder / name).read_text().split()]
                if words and all(map(str.isdecimal, words)):  # no limit is "max" or -1
                    yield list(map(int, words))
