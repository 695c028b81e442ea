"""One-op programs for the ATen calls inside a composite op, to find the part that is wrong."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.oracle.compare import DTYPES
from dtfuzz.program.graph import Literal, Node, Operand, Program, Ref, Tensor

_OPERANDS = spec.Lead | spec.Other | spec.Num


def parts(calls: Iterable[tuple[str, tuple[Any, ...]]]) -> tuple[Program, ...]:
    """The calls that a catalogue entry of the same name can make with the same arguments."""
    found = (_program(name, args) for name, args in calls if name in CATALOGUE)
    return tuple(dict.fromkeys(program for program in found if program))


def _program(name: str, args: tuple[Any, ...]) -> Program | None:
    slots = CATALOGUE[name].slots
    if len(slots) != len(args) or not all(isinstance(slot, _OPERANDS) for slot in slots):
        return None
    inputs: list[Tensor] = []
    operands: list[Operand] = []
    for arg in args:
        if isinstance(arg, torch.Tensor) and arg.dtype in DTYPES:
            values = tuple(arg.flatten().tolist())
            inputs.append(Tensor(f"x{len(inputs)}", DTYPES[arg.dtype], tuple(arg.shape), values))
            operands.append(Ref(inputs[-1].name))
        elif isinstance(arg, int | float):
            operands.append(Literal(arg))
        else:
            return None
    return Program(tuple(inputs), (Node("t0", name, tuple(operands)),), ("t0",)) if inputs else None
