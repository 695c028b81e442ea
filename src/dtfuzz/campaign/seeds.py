"""The seed corpus: the case files that ship with dtfuzz, as programs."""

from __future__ import annotations

from dataclasses import dataclass

from dtfuzz.program.graph import Program


@dataclass(frozen=True)
class Seed:
    program: Program
    origin: str
    report: str | None  # the upstream report that it was written after


def load_seeds() -> list[Seed]:
    from dtfuzz.campaign.importing import import_cases, seed_files

    imported = import_cases(seed_files())
    return [Seed(i.program, f"seed:{i.path.stem}", i.report) for i in imported if i.program]
