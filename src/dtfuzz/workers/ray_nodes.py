"""Which nodes of a Ray cluster suit a campaign, and how many workers each has room for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dtfuzz.errors import UserError
from dtfuzz.results.target import TargetName
from dtfuzz.workers.allotment import GPU_WORKER_MEMORY, WORKER_MEMORY

MAX_WORKERS_PER_GPU = 8  # each holds a context or two, of about 800 MB
_GPU_TYPES = ("cuda", "xpu")  # the devices that Ray hands out as "GPU"
_RESOURCE_STEPS = 10_000  # Ray counts resources in these fractions


@dataclass(frozen=True)
class Machine:
    id: str
    name: str
    cpus: int
    gpus: int
    memory: float  # bytes

    def room(self, needs_gpu: bool) -> int:
        each = GPU_WORKER_MEMORY if needs_gpu else WORKER_MEMORY
        room = min(self.cpus, max(1, int(self.memory // each)))
        return min(room, self.gpus * MAX_WORKERS_PER_GPU) if needs_gpu else room

    def gpu_share(self) -> float:
        """Ray never splits a request over two cards, so whole workers must fill each."""
        return _RESOURCE_STEPS // math.ceil(self.room(True) / self.gpus) / _RESOURCE_STEPS


def alive(table: Sequence[Mapping[str, Any]]) -> list[Machine]:
    """From `ray.nodes()`. Nodes can share a host, so a name ends in a part of the id."""
    return [
        Machine(
            row["NodeID"],
            f"{row['NodeManagerHostname']}-{row['NodeID']:.6}",
            int(row["Resources"].get("CPU", 0)),
            int(row["Resources"].get("GPU", 0)),
            row["Resources"].get("memory", 0),
        )
        for row in table
        if row["Alive"]
    ]


def refuse_indices(targets: tuple[str, ...]) -> None:
    for target in targets:
        if TargetName.parse(target).index is not None:
            raise UserError(f"Ray chooses each worker's card: drop the index from {target}")


def common_targets(targets: tuple[str, ...], nodes: Sequence[Machine]) -> tuple[str, ...]:
    """Any worker may be given any hit, so by default only what every node has is tested."""
    working = [node for node in nodes if node.cpus]
    return targets or (() if working and all(node.gpus for node in working) else ("cpu",))


def needs_gpu(targets: tuple[str, ...]) -> bool:
    names = map(TargetName.parse, targets)
    return not targets or any(n.device_type in _GPU_TYPES and not n.runs_on_cpu for n in names)
