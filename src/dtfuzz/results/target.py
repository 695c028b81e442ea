"""The name of a target: `[BACKEND:]DEVICE[:INDEX]`."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dtfuzz.errors import UserError

INDUCTOR = "inductor"
_SYNTAX = re.compile(r"(?:([A-Za-z_][\w-]*):)?([a-z_][a-z0-9_]*)(?::([0-9]{1,3}))?", re.ASCII)


@dataclass(frozen=True)
class TargetName:
    backend: str
    device_type: str
    index: int | None = None

    @classmethod
    def parse(cls, text: str) -> TargetName:
        match = _SYNTAX.fullmatch(text)
        if not match:
            raise UserError(
                f"{text!r:.80} is not a target: write [BACKEND:]DEVICE[:INDEX], "
                "such as cpu, cuda:1 or aoti:cpu"
            )
        return cls(match[1] or INDUCTOR, match[2], None if match[3] is None else int(match[3]))

    @property
    def device(self) -> str:
        return self.device_type if self.index is None else f"{self.device_type}:{self.index}"

    @property
    def runs_on_cpu(self) -> bool:
        return self.device_type == "cpu" or self.backend == "metal-lint"

    @property
    def kind(self) -> TargetName:
        """Without the index: findings belong to a kind of device, not to one card."""
        return TargetName(self.backend, self.device_type)

    def __str__(self) -> str:
        return self.device if self.backend == INDUCTOR else f"{self.backend}:{self.device}"
