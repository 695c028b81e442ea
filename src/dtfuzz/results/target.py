"""The name of a target: `[BACKEND:]DEVICE[:INDEX]`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from dtfuzz.errors import UserError

INDUCTOR = "inductor"
REWRITTEN = "inductor-graph"  # Inductor's last graph, run in eager
# Each with the back end that it stands in for.
SIMULATORS = {"triton-sim": INDUCTOR, "metal-sim": INDUCTOR, "helion-sim": "helion"}
# A user's own back end keeps its case.
_BUILT_IN = (INDUCTOR, "aoti", "helion", "metal-lint", *SIMULATORS)
_SYNTAX = re.compile(r"(?:([A-Za-z_][\w-]*):)?([A-Za-z_]\w*)(?::([0-9]{1,3}))?", re.ASCII)


@dataclass(frozen=True)
class TargetName:
    backend: str
    device_type: str
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> TargetName:
        match = _SYNTAX.fullmatch(text.strip())
        if not match:
            raise UserError(
                f"{text!r:.80} is not a target: write [BACKEND:]DEVICE[:INDEX], "
                "such as cpu, cuda:1 or aoti:cpu"
            )
        backend = match[1] or INDUCTOR
        backend = backend.lower() if backend.lower() in _BUILT_IN else backend
        return cls(backend, match[2].lower(), None if match[3] is None else int(match[3]))

    @property
    def device(self) -> str:
        return self.device_type if self.index is None else f"{self.device_type}:{self.index}"

    @property
    def runs_on_cpu(self) -> bool:
        return self.device_type == "cpu" or self.lacks_device

    @property
    def lacks_device(self) -> bool:
        return self.backend == "metal-lint" or self.is_simulated

    @property
    def is_simulated(self) -> bool:
        """The device's generated kernels are executed on the CPU."""
        return self.backend in SIMULATORS

    @property
    def real(self) -> TargetName:
        """The target that a simulator stands in for. Any other is its own."""
        return TargetName(SIMULATORS[self.backend], self.device_type) if self.is_simulated else self

    def under(self, backend: str) -> TargetName:
        """Where another back end runs this target's programs. A simulator has only the CPU."""
        if backend == self.real.backend:
            return self
        return TargetName(backend, "cpu") if self.is_simulated else replace(self, backend=backend)

    @property
    def kind(self) -> TargetName:
        """Without the index: findings belong to a kind of device, not to one card."""
        return TargetName(self.backend, self.device_type)

    def __str__(self) -> str:
        return self.device if self.backend == INDUCTOR else f"{self.backend}:{self.device}"
