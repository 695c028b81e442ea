"""A request for one program. It needs no torch, so the coordinator can make it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass

from dtfuzz.program.graph import Program


def graph_seed(seed: int, index: int) -> int:
    """Each graph has its own seed, so it does not depend on which worker makes it."""
    return int.from_bytes(hashlib.sha256(f"{seed}/{index}".encode()).digest()[:7])


@dataclass(frozen=True)
class Order:
    """One graph to try: a new one, or `parent` as it is, mutated, or spliced with `donor`."""

    seed: int
    parent: Program | None = None
    donor: Program | None = None
    verbatim: bool = False
