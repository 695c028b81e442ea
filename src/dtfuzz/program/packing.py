"""Join programs side by side, so that one compilation serves them all."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from dtfuzz.program import edit
from dtfuzz.program.graph import Program

_NAMES = 1000  # that each program may use


def packed(programs: Sequence[Program]) -> Program:
    """Each keeps its own inputs, and they and the outputs keep their order.

    The programs must make one call, and have the same modes and settings.
    """
    parts = [_apart(program, k) for k, program in enumerate(programs)]
    return replace(
        parts[0],
        inputs=tuple(item for part in parts for item in part.inputs),
        nodes=tuple(node for part in parts for node in part.nodes),
        outputs=tuple(name for part in parts for name in part.outputs),
    )


def renamed(name: str, position: int) -> str:
    """What a value is called once its program has this position in a pack."""
    return f"{name[0]}{position * _NAMES + int(name[1:])}"


def _apart(program: Program, position: int) -> Program:
    names = [item.name for item in program.inputs]
    names += [name for node in program.nodes for name in (node.name, *node.results)]
    return edit.rename(program, {name: renamed(name, position) for name in names})
