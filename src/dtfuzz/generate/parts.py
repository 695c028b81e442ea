"""One-op programs for the ATen calls inside a composite op, to find the part that is wrong."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from dtfuzz.inputs.dtypes import DTYPES
from dtfuzz.ops import CATALOGUE, spec
from dtfuzz.oracle.tape import kernel_of
from dtfuzz.program.graph import Literal, Node, Operand, Program, Ref, Tensor

_OPERANDS = spec.Lead | spec.Other | spec.Num


def parts(calls: Iterable[tuple[str, tuple[Any, ...], dict[str, Any]]]) -> tuple[Program, ...]:
    """The calls that a catalogue entry can make with the same arguments."""
    found: list[Program | None] = []
    for op, args, options in calls:
        if any(isinstance(arg, torch.Tensor) and arg.is_meta for arg in args):
            continue  # it only works out a shape
        if (name := kernel_of(op, options)) in CATALOGUE:
            found += (_program(name, args), *_reductions(name, args))
        # An op with several results has an entry for each.
        picks = (e for e in CATALOGUE.values() if e.template.startswith(f"torch.{op}({{0}})."))
        found += (_program(entry.name, args) for entry in picks)
    return tuple(dict.fromkeys(program for program in found if program))


def _reductions(name: str, args: tuple[Any, ...]) -> Iterator[Program]:
    """ATen spells a reduction's options its own way, so each of the entry's is tried."""
    match CATALOGUE[name].slots, args:
        case (spec.Lead(), spec.Dim(), spec.Choice(options)), (torch.Tensor() as tensor, *rest):
            match rest:
                case [int(dim) | [int(dim)], *_] if tensor.dim():
                    pass
                case _:
                    tensor, dim = tensor.flatten(), 0
            for option in options if tensor.dtype in DTYPES else ():
                node = Node("t0", name, (Ref("x0"), Literal(dim), Literal(option)))
                yield Program((_input("x0", tensor),), (node,), ("t0",))


def _input(name: str, tensor: torch.Tensor) -> Tensor:
    return Tensor(name, DTYPES[tensor.dtype], tuple(tensor.shape), tuple(tensor.flatten().tolist()))


def _program(name: str, args: tuple[Any, ...]) -> Program | None:
    slots = CATALOGUE[name].slots
    if len(slots) != len(args) or not all(isinstance(slot, _OPERANDS) for slot in slots):
        return None
    inputs: list[Tensor] = []
    operands: list[Operand] = []
    for arg in args:
        if isinstance(arg, torch.Tensor) and arg.dtype in DTYPES:
            inputs.append(_input(f"x{len(inputs)}", arg))
            operands.append(Ref(inputs[-1].name))
        elif isinstance(arg, int | float):
            operands.append(Literal(arg))
        else:
            return None
    return Program(tuple(inputs), (Node("t0", name, tuple(operands)),), ("t0",)) if inputs else None
